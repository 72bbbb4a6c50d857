"""Train one model on one dataset in a process of its own, and score the detections that it hands back."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.trainers.job import Job
from benchmarks.yolo_copy import write_yolo_copy
from vision.data.dataset import open_dataset
from vision.evaluation.coco import Metrics, coco_metrics, detection_cap
from vision.evaluation.results import Results
from vision.runtime.device import Hardware

ROOT = Path(__file__).parent.parent
PEERS = ("rfdetr", "ultralytics")


@dataclass(frozen=True)
class Entrant:
    title: str
    trainer: str  # names a script in trainers/
    model: str
    settings: dict[str, Any] = field(default_factory=dict)
    checkout: Path = ROOT
    python: str = sys.executable
    weights: str | None = None

    @property
    def is_ours(self) -> bool:
        return self.trainer == "viper"


@dataclass(frozen=True)
class Score:
    metrics: Metrics
    start: str  # the weights that training began with
    seconds: float


class Contest:
    """What is the same for every entrant."""

    def __init__(self, data: Path, minutes: float, size: int, hardware: Hardware) -> None:
        self.data, self.minutes, self.size, self.hardware = data, minutes, size, hardware
        self.dataset = open_dataset(data, splits=["train", "val"])
        if not {"train", "val"} <= self.dataset.splits.keys():
            raise SystemExit(f"{data} needs a training and a validation split, so that all models get the same ones.")

    def run(self, entrant: Entrant, seed: int) -> Score | None:
        """None if its trainer failed."""
        with tempfile.TemporaryDirectory() as folder:
            job = self._job(entrant, seed, folder)
            script = Path(__file__).parent / "trainers" / f"train_{entrant.trainer}.py"
            if subprocess.run([entrant.python, script, job.write()], env=_environment(entrant, folder)).returncode:
                return None
            with np.load(job.answer_file) as answer:
                rows = answer["rows"].astype(float)
                results = Results(answer["images"], rows[:, 5].astype(np.int64), rows[:, :4], rows[:, 4])
                metrics = coco_metrics(self.dataset.splits["val"], self.dataset.categories, results)
                return Score(metrics, str(answer["start"]), float(answer["seconds"]))

    def _job(self, entrant: Entrant, seed: int, folder: str) -> Job:
        data, train, val = self.data, self.dataset.splits["train"], self.dataset.splits["val"]
        if entrant.trainer in PEERS:  # a new one each time, as they leave caches in it
            data = Path(folder, "data")
            write_yolo_copy(self.dataset, data)
        return Job(
            folder=folder,
            model=entrant.model,
            data=str(data),
            classes=[category.name for category in self.dataset.categories],
            train_images=len(train),
            val_images=[str(val.path(index)) for index in range(len(val))],
            most_objects=int(train.objects_in_view(None).max()),
            most_detections=detection_cap(val) * len(self.dataset.categories),
            size=self.size,
            minutes=self.minutes,
            seed=seed,
            device=str(self.hardware.device),
            precision=self.hardware.precision,
            threads=torch.get_num_threads(),
            weights=entrant.weights,
            settings=entrant.settings,
        )


def _environment(entrant: Entrant, folder: str) -> dict[str, str]:
    variables = os.environ | {"NO_ALBUMENTATIONS_UPDATE": "1"}
    if entrant.trainer not in PEERS:
        variables["PYTHONPATH"] = str(entrant.checkout)
    if not entrant.is_ours:  # the setting of the allocator that our trainer makes for itself
        variables |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
    if entrant.trainer == "ultralytics":
        variables |= {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": folder, "YOLO_VERBOSE": "false"}
    return variables
