"""What benchmarks.accuracy and the scripts in this folder pass to each other.

The scripts run in other environments, so this imports nothing of ours.
"""

import json
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

PREDICTION_COST = 1 / 3  # of training on an image


@dataclass(frozen=True)
class Job:
    folder: str  # temporary
    model: str
    data: str
    classes: list[str]
    train_images: int
    val_images: list[str]
    most_objects: int  # in one training image
    most_detections: int  # in one image; enough for only the scorer's cap to bind
    size: int  # of a peer's input
    minutes: float
    seed: int
    device: str
    precision: str
    threads: int
    weights: str | None
    settings: dict[str, Any]

    def write(self) -> Path:
        file = Path(self.folder, "job.json")
        file.write_text(json.dumps(asdict(self)))
        return file

    @classmethod
    def from_command_line(cls) -> "Job":
        return cls(**json.loads(Path(sys.argv[1]).read_text()))

    @property
    def answer_file(self) -> Path:
        return Path(self.folder, "answer.npz")

    def answer(self, found: list[np.ndarray], start: str, seconds: float) -> None:
        """`found` has, for each validation image, rows of x1, y1, x2, y2 in pixels, score and class index."""
        assert len(found) == len(self.val_images)
        images = np.repeat(np.arange(len(found)), [len(rows) for rows in found])
        np.savez(self.answer_file, images=images, rows=np.concatenate(found), start=start, seconds=seconds)


class Budget:
    """A peer's minutes, which run from the moment that this is made."""

    def __init__(self, job: Job) -> None:
        self.job, self.started = job, time.monotonic()
        self.set_up, self.trained_images, self.per_image = 0.0, 0, 0.0

    def seconds(self) -> float:
        return time.monotonic() - self.started

    def start_training(self) -> None:
        self.set_up = self.seconds()

    def count(self, images: int) -> None:
        self.trained_images += images
        self.per_image = (self.seconds() - self.set_up) / self.trained_images

    def training_seconds(self) -> float:
        """What the set-up and the final prediction leave. At least a moment, so that there is a model to score."""
        prediction = PREDICTION_COST * self.per_image * len(self.job.val_images)
        return max(60 * self.job.minutes - self.set_up - prediction, 1)

    def done(self) -> float:
        """The share of the training seconds that is used up."""
        return (self.seconds() - self.set_up) / self.training_seconds() if self.trained_images else 0

    def __str__(self) -> str:
        epochs = self.trained_images / self.job.train_images
        return f"{self.job.model}: {self.set_up:.0f} s of set-up, {epochs:.1f} epochs, {self.seconds():.0f} s so far"
