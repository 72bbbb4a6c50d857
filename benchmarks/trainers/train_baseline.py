"""A detector of benchmarks.peers in a plain loop, with our loader and our schedule. Flips are the only augmentation."""

import time

import numpy as np
import torch
from job import PREDICTION_COST, Job

import vision
from benchmarks import peers
from vision.config import load_config
from vision.data.dataset import open_dataset
from vision.data.loader import BatchSpec, TrainingBatches
from vision.data.transforms.augment import Augmentation
from vision.inference.evaluate import detect_split
from vision.runtime.device import Hardware
from vision.structures import Sizing
from vision.training.schedule import Schedule

_BATCH, _SETTLED_STEP = 2, 5
_MODELS = {
    "rtdetr": (peers.RTDetr, "pretrained swin_tiny backbone"),
    "detr": (peers.Detr, "COCO (facebook/detr-resnet-50)"),
    "faster_rcnn": (peers.FasterRCNN, "pretrained swin_tiny backbone"),
}


def main(job: Job) -> None:
    started, hardware = time.monotonic(), Hardware.choose(job.device)
    config = load_config("detr_swin", {"train.minutes": job.minutes, "train.batch_size": _BATCH})
    dataset = open_dataset(job.data, splits=["train", "val"])
    train, val = dataset.splits["train"], dataset.splits["val"]
    torch.manual_seed(job.seed)
    build, start = _MODELS[job.model]
    peer = build(len(job.classes)).to(hardware.device).train()
    peer.freeze_early_layers()
    optimiser, sizing, schedule = peer.optimiser(), Sizing(peer.size), Schedule(config, len(train), len(val))
    batches = TrainingBatches(train, Augmentation(sizing, flip=0.5, scale=(1, 1), crop=1, colour=0), job.seed)
    while schedule.done < 1:
        for group in optimiser.param_groups:
            group["lr"] = group["peak_lr"] * schedule.rate()
        positions = range(schedule.state.step * _BATCH, (schedule.state.step + 1) * _BATCH)
        (batch,) = batches[BatchSpec(positions, peer.size, mosaic=0)]
        targets = batch.targets.map(lambda tensor: tensor.to(hardware.device))
        peer.step(optimiser, hardware.autocast(), batch.images.to(hardware.device), targets)
        before, now = schedule.state.now, time.monotonic() - started
        schedule.advance(now)
        if schedule.state.step == _SETTLED_STEP:
            schedule.note_trial_validation(now, PREDICTION_COST * (now - before) / _BATCH * len(val))
    print(f"{job.model}: {schedule.epoch:.1f} epochs")

    results = detect_split(vision.Model(peer, dataset.categories, sizing, hardware), val, dataset.categories)
    rows = np.column_stack([results.boxes, results.scores, results.labels])
    job.answer([rows[results.images == index] for index in range(len(val))], start, time.monotonic() - started)


if __name__ == "__main__":
    main(Job.from_command_line())
