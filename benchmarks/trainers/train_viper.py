"""One of our configs, from the checkout on PYTHONPATH. It uses only calls that every release has."""

import time
from pathlib import Path

import numpy as np
from job import Job

import vision
import vision.training.run  # before the clock starts, like a peer's imports
from vision.config import load_config


def main(job: Job) -> None:
    settings = {"train.minutes": job.minutes, "train.device": job.device, "seed": job.seed} | job.settings
    started = time.monotonic()
    run = vision.train(job.model, job.data, Path(job.folder, "run"), overrides=settings)
    seconds = time.monotonic() - started  # the run's last validation was its prediction; the one below repeats it

    config = load_config(job.model, settings)
    model, found = vision.load(run.best, job.device, config.train.precision), []
    for one in model.detect(model.read, job.val_images, 0, all_labels=True):
        found.append(np.column_stack([one.boxes, one.scores, [job.classes.index(name) for name in one.names]]))
    backbone = config.model.backbone
    start = f"pretrained {backbone.name} backbone" if backbone.pretrained else "random weights"
    job.answer(found, str(config.init or start), seconds)


if __name__ == "__main__":
    main(Job.from_command_line())
