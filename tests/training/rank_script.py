"""What the ranks of test_distributed.py run under torchrun: `rank_script.py JOB`, with the job in JSON."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import torch

import vision
from tests.helpers import new_detector, train_step
from vision.config import load_config
from vision.data.dataset import open_dataset
from vision.data.loader import BatchSpec
from vision.runtime.device import Hardware
from vision.runtime.distributed import Distributed, init_distributed
from vision.training.batches import training_batches


def set_up(settings, data, world):
    config = load_config("detr_swin", settings)
    torch.manual_seed(0)
    detector = new_detector(config.model, 2)
    for parameter in detector.parameters():  # or the layers that start at zero would hide all that lies before them
        parameter.data += 0.02 * torch.randn_like(parameter)
    split = open_dataset(data, splits=["train"], cameras=config.cameras()).splits["train"]
    batches = training_batches(config, split, world.rank, world.size)
    return train_step(detector, config.train, Hardware.choose("cpu", "fp32"), world), batches


def gradients(settings, data, world):
    """Of the second call, which must not add to the first. Its first two images have no objects."""
    trainer, batches = set_up(settings, data, world)
    for _ in range(2):
        parts = batches[BatchSpec(range(trainer.config.batch_size), 64, 0)]
        for part in parts:
            emptied = max(0, 2 - part.position)
            part.targets.valid[:emptied] = False
        trainer.accumulate_gradients(parts)
    return {name: one.grad.clone() for name, one in trainer.network.detector.named_parameters() if one.requires_grad}


def with_nan_on_the_last_rank(settings, data, world):
    trainer, batches = set_up(settings, data, world)
    before = [parameter.clone() for parameter in trainer.network.detector.parameters()]
    (part,) = batches[BatchSpec(range(4), 64, 0)]
    spoiled = replace(part, images=part.images * torch.nan) if world.rank == world.size - 1 else part
    skipped = trainer([spoiled]) == [{}] and all(map(torch.equal, before, trainer.network.detector.parameters()))
    recovered = all(trainer([part]))
    try:
        while True:
            trainer([spoiled])
    except vision.UserError as error:
        return world.all_gather(
            {"skipped": skipped, "recovered": recovered, "message": str(error), "names": part.names}
        )


def metrics(model, data, world):
    return vision.evaluate(vision.load(model, "cpu", "fp32"), data, world=world)


def run_all(tasks, world=None):
    return {
        name: globals()[function](*arguments, world or Distributed()) for name, (function, *arguments) in tasks.items()
    }


if __name__ == "__main__":
    job, world = Path(sys.argv[1]), init_distributed()
    outcomes = run_all(json.loads(job.read_text()), world)
    world.finish()
    if world.is_main:
        torch.save(outcomes, job.with_suffix(".pt"))
