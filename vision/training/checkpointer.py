"""Keeps a run's best model and its resume state on disk."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import nn

from vision.checkpoint.checkpoint import Checkpoint
from vision.checkpoint.state_dicts import StateDict
from vision.evaluation.coco import Metrics
from vision.evaluation.results import Results
from vision.evaluation.summary import About, write_metrics
from vision.utils.folders import BEST, RESUME


@dataclass
class Checkpointer:
    folder: Path
    checkpoint: Checkpoint  # it describes the model; its threshold is that of the latest validation
    averaged: nn.Module  # the weights to keep
    setup: dict[str, Any]  # what the run was started with
    about: About  # what the best metrics are of
    writes: bool  # only on the main rank
    best: Metrics = field(default_factory=dict)
    best_results: Results | None = None  # None if the best model is from before the run was resumed

    def keep_if_best(self, results: Results, metrics: Metrics, threshold: float | None) -> bool:
        """Call it after each validation. Returns whether the model is the best so far."""
        self.checkpoint = replace(self.checkpoint, threshold=threshold)
        # Where AP cannot tell two models apart, the one trained longer is the better bet.
        if (metrics["AP"] or 0) < (self.best.get("AP") or 0):
            return False
        self.best, self.best_results, self.about = metrics, results, replace(self.about, threshold=threshold)
        if self.writes:
            self._write(BEST, metrics=metrics, training={}, training_tensors={})
            write_metrics(self.folder, metrics, self.about)
        return True

    def save_resume_state(self, training: dict[str, Any], tensors: StateDict) -> None:
        if self.writes:
            self._write(RESUME, training=training | {"setup": self.setup}, training_tensors=tensors)

    def _write(self, name: str, **fields: Any) -> None:
        replace(self.checkpoint, tensors=self.averaged.state_dict(), **fields).write(self.folder / name)
