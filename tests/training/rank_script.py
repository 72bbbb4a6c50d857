"""What the ranks of test_distributed.py run under torchrun: `rank_script.py JOB`, with the job in JSON."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import torch

import vision
from vision.build import build_detector
from vision.config import load_config
from vision.data.dataset import open_dataset
from vision.data.loader import Order
from vision.hardware import Hardware
from vision.team import Team, join_team
from vision.training.batches import training_batches
from vision.training.step import Trainer


def set_up(settings, data, team):
    config = load_config("detr_swin", settings)
    torch.manual_seed(0)
    detector = build_detector(config.model, 2)
    for parameter in detector.parameters():  # or the layers that start at zero would hide all that lies before them
        parameter.data += 0.02 * torch.randn_like(parameter)
    split = open_dataset(data, splits=["train"], cameras=config.cameras()).splits["train"]
    batches = training_batches(config, split, team.rank, team.size)
    return Trainer(detector, config.train, Hardware.choose("cpu", "fp32"), team), batches


def gradients(settings, data, team):
    """Of the second step, since DDP finds unused parameters only then. Its first two images have no objects."""
    trainer, batches = set_up(settings, data, team)
    for _ in range(2):
        trainer.detector.zero_grad()
        parts = batches[Order(range(trainer.config.batch_size), 64, 0)]
        for part in parts:
            emptied = max(0, 2 - part.position)
            part.targets.valid[:emptied] = False
            part.targets.counts = part.targets.valid.sum(1).tolist()
        trainer.accumulate_gradients(parts)
    return {name: one.grad.clone() for name, one in trainer.detector.named_parameters() if one.requires_grad}


def with_nan_on_the_last_rank(settings, data, team):
    trainer, batches = set_up(settings, data, team)
    before = [parameter.clone() for parameter in trainer.detector.parameters()]
    (part,) = batches[Order(range(4), 64, 0)]
    spoiled = replace(part, images=part.images * torch.nan) if team.rank == team.size - 1 else part
    skipped = not trainer.train_step([spoiled]) and all(map(torch.equal, before, trainer.detector.parameters()))
    recovered = bool(trainer.train_step([part]))
    try:
        while True:
            trainer.train_step([spoiled])
    except vision.UserError as error:
        return team.gathered({"skipped": skipped, "recovered": recovered, "message": str(error), "names": part.names})


def metrics(model, data, team):
    return vision.evaluate(vision.load(model, "cpu", "fp32"), data, team=team)


def run_all(tasks, team=None):
    return {name: globals()[function](*arguments, team or Team()) for name, (function, *arguments) in tasks.items()}


if __name__ == "__main__":
    job, team = Path(sys.argv[1]), join_team()
    outcomes = run_all(json.loads(job.read_text()), team)
    team.finish()
    if team.leads:
        torch.save(outcomes, job.with_suffix(".pt"))
