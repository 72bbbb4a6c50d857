"""Keeps a run's best model and its resume state on disk. Only the leader writes."""

import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import yaml

from vision.atomic import write_atomically
from vision.evaluation.coco import Metrics
from vision.evaluation.results import Results
from vision.evaluation.summary import About, write_metrics
from vision.folders import BEST, RESUME, existing
from vision.training.journal import Journal, Pages
from vision.training.plan import Plan
from vision.training.schedule import Schedule
from vision.training.step import Trainer
from vision.weights.checkpoint import Checkpoint


@dataclass(frozen=True)
class Validation:
    results: Results
    metrics: Metrics
    threshold: float | None


class Keeper:
    def __init__(self, folder: Path, plan: Plan, trainer: Trainer, schedule: Schedule) -> None:
        self.folder, self.plan, self.trainer, self.schedule = folder, plan, trainer, schedule
        self.best, self.threshold = plan.best, plan.start.threshold  # the latter is of the latest validation
        self.best_threshold = Checkpoint.read(folder / BEST).threshold if plan.best and trainer.team.leads else None
        self.best_results: Results | None = None
        self.writes, pages = trainer.team.leads, Pages(**plan.start.training.get("pages", {}))
        if self.writes:
            # First, so that a run that fails from here on can be resumed, with the settings that it has now.
            if plan.origin != plan.start.training.get("origin"):
                self._state(pages).write(folder / RESUME)
            settings = yaml.safe_dump(plan.config.model_dump(mode="json"), sort_keys=False)
            write_atomically(folder / "config.yaml", settings.encode())
            _write_split(folder / "split.json", plan)
            if self.best:
                write_metrics(folder, self.best, self.about())
        self.journal = Journal(folder if self.writes else None, schedule, pages)

    def keep_if_best(self, validation: Validation) -> bool:
        self.threshold = validation.threshold
        # Where AP cannot tell two models apart, the one trained longer is the better bet.
        if (validation.metrics["AP"] or 0) < (self.best.get("AP") or 0):
            return False
        self.best, self.best_results, self.best_threshold = validation.metrics, validation.results, validation.threshold
        if self.writes:
            replace(self._averaged(), metrics=self.best).write(self.folder / BEST)
            write_metrics(self.folder, self.best, self.about())
        return True

    def about(self) -> About:
        """What the best metrics are of."""
        return About(
            model=str((self.folder / BEST).absolute()),
            data=str(existing(str(self.plan.config.data.path))),
            split="val",
            images=len(self.plan.val),
            cap=self.plan.cap,
            threshold=self.best_threshold,
            precision=self.trainer.hardware.precision,
        )

    def save_state(self) -> None:
        self.schedule.at.saved = self.schedule.at.now
        if self.writes:
            self._state(self.journal.pages).write(self.folder / RESUME)

    def _averaged(self) -> Checkpoint:
        tensors = self.trainer.average.detector.state_dict()
        return replace(self.plan.start, tensors=tensors, threshold=self.threshold, training={}, training_tensors={})

    def _state(self, pages: Pages) -> Checkpoint:
        numbers, tensors = self.trainer.state()
        training = {
            "origin": self.plan.origin,
            "trainer": numbers,
            "position": asdict(self.schedule.at),
            "pages": asdict(pages),
        }
        return replace(self._averaged(), training=training, training_tensors=tensors)


def _write_split(path: Path, plan: Plan) -> None:
    names = {
        name: [Path(os.path.relpath(split.path(index), plan.root)).as_posix() for index in range(len(split))]
        for name, split in (("train", plan.train), ("val", plan.val))
    }
    write_atomically(path, json.dumps(names, indent=2).encode())
