"""The training loop. Every rank runs it and takes the same turns, since each follows from numbers that they share."""

import math
import time
from collections import deque
from collections.abc import Generator
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from vision.data.loader import Batch
from vision.data.records import Split
from vision.errors import UserError
from vision.evaluation.coco import coco_metrics
from vision.evaluation.matching import Matches
from vision.evaluation.summary import figure
from vision.inference.evaluate import detect_split
from vision.inference.model import Model
from vision.inference.tiles import count_passes
from vision.runtime.clock import Clock
from vision.runtime.distributed import Distributed
from vision.training.callbacks import STEPS_PER_RECORD, Callback, History, notify
from vision.training.checkpointer import Checkpointer
from vision.training.schedule import Schedule
from vision.training.step import Losses, TrainStep
from vision.utils.console import clock, progress, say

_TRIAL_SHARE, _MOST_TRIAL_IMAGES = 0.04, 64


@dataclass
class Trainer:
    """Its parts are handed in: run.py builds them from a config."""

    step: TrainStep
    batches: Generator[list[Batch], None, None]  # each in the parts that are accumulated
    model: Model  # with the averaged weights
    val: Split
    schedule: Schedule
    checkpointer: Checkpointer
    callbacks: list[Callback]
    history: History
    clock: Clock
    world: Distributed
    _timings: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=STEPS_PER_RECORD))

    def fit(self) -> None:
        """Train until the schedule ends, a callback stops it or a signal comes."""
        schedule = self.schedule
        with progress("Training", schedule.done) as update:
            while not (schedule.finished or self.clock.signal):
                if schedule.state.validation_is_due:
                    self.validate()
                elif schedule.needs_trial_validation:
                    self.time_validation()
                else:
                    self.train_step()
                    update(
                        schedule.done,
                        f"epoch {schedule.epoch:.1f}  loss {self.history.loss():.2f}  {self._pace_in_words()}",
                    )
                if self.clock.signal or schedule.save_is_due():
                    self.save()
        if schedule.is_out_of_patience and schedule.done < 1:
            say(f"Stopping early: AP has not risen in {schedule.state.stale_validations} validations (train.patience).")

    def train_step(self) -> None:
        asked = time.monotonic()
        try:
            parts = next(self.batches)
        except UserError as error:
            self.save()
            raise UserError(f"{error}\nThen run the same command with --resume, to go on from the last save.") from None
        loaded, rate = time.monotonic(), self.schedule.rate()
        self.note_losses(self.step(parts, rate))
        if self.step.step == 1:
            self.note_losses(self.step.finish())
        self.schedule.advance(self.clock.read())
        self._timings.append((loaded - asked, time.monotonic() - asked))

        step = self.schedule.state.step
        if self.history.recent_losses and (step == 1 or step % STEPS_PER_RECORD == 0):
            lr = rate * self.schedule.config.train.lr
            self.log("train", {"loss": self.history.loss(), **self.history.terms(), "lr": lr, **self.pace()})

    def note_losses(self, steps: list[Losses]) -> None:
        """On a GPU, they come some steps late."""
        for losses in steps:
            self.history.add_losses(losses)

    def pace(self) -> dict[str, float]:
        """Over the latest steps: the images a second of all ranks, and the seconds that a step waited for its data."""
        waited, taken = np.mean(self._timings, 0).tolist()
        return {"images_per_second": round(self.schedule.batch_size / taken, 1), "data_wait": round(waited, 4)}

    def time_validation(self) -> None:
        """Predict a few of the validation images, to learn how long all will take."""
        val, model = self.val, self.model
        passes = np.array([count_passes(val.size(index), model.sizing.tile) for index in range(len(val))])
        count = self.world.size * math.ceil(min(_TRIAL_SHARE * len(val) / self.world.size, _MOST_TRIAL_IMAGES))
        chosen = val.spread(count)
        # The first pass compiles kernels. A GPU then records a graph for this batch size, and checks it.
        warm_ups = [chosen] * 3 if model.batch_size > 1 else [chosen[: self.world.size]]
        for images in warm_ups:
            detect_split(model, val.subset(images), model.categories, self.world)
        started = self.clock.read()
        detect_split(model, val.subset(chosen), model.categories, self.world)
        now = self.clock.read()
        self.schedule.note_trial_validation(now, (now - started) * float(passes.sum() / passes[chosen].sum()))

    def validate(self) -> None:
        self.note_losses(self.step.finish())
        categories, cap = self.model.categories, self.checkpointer.about.cap
        results = detect_split(self.model, self.val, categories, self.world)
        metrics = coco_metrics(self.val, categories, results, cap)
        threshold = Matches.of(self.val, results, cap).best_threshold()
        is_best = self.checkpointer.keep_if_best(results, metrics, threshold)
        self.schedule.note_validation(self.clock.read(), metrics["AP"] or 0)

        epoch, elapsed = self.schedule.epoch, clock(self.schedule.state.now)
        scores = "  ".join(f"{name} {figure(metrics[name])}" for name in ("AP", "AP50", "AP75"))
        line = f"epoch {epoch:5.1f}  {elapsed:>7}  loss {self.history.loss():5.2f}  {self._pace_in_words()}  {scores}"
        say(f"{line}  best" if is_best else line)
        if self.history.skipped:
            say(f"{self.history.skipped} steps were skipped because their gradients were not finite.")
            self.history.skipped = 0
        self.log("val", {"epoch": epoch, **{name: value for name, value in metrics.items() if name != "per_class"}})

    def log(self, kind: str, values: dict[str, Any]) -> None:
        state = self.schedule.state
        record = {"kind": kind, "step": state.step, "seconds": round(state.now, 1), **values}
        self.history.records.append(record)
        try:
            asks_to_stop = notify(self.callbacks, record)
        except Exception:
            self.save()
            raise
        if self.world.all_gather_numbers(asks_to_stop).any():
            say(f"A callback stops the run after step {state.step}.")
            self.schedule.stop(validate_first=kind != "val")

    def save(self) -> None:
        self.note_losses(self.step.finish())
        self.schedule.state.saved = self.schedule.state.now
        numbers, tensors = self.step.state()
        training = {"step": numbers, "state": asdict(self.schedule.state), "history": asdict(self.history)}
        self.checkpointer.save_resume_state(training, tensors)

    def _pace_in_words(self) -> str:
        if not self._timings:
            return ""
        return "{images_per_second:g} images/s  data wait {data_wait:.3f} s".format(**self.pace())
