"""The training loop."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import torch

from vision.config import TrainConfig
from vision.console import progress, say
from vision.data.loader import Batch
from vision.detr.criterion import detection_loss
from vision.detr.detector import Detector
from vision.errors import UserError, listing
from vision.evaluation.coco import Metrics
from vision.hardware import Hardware
from vision.training.ema import MovingAverage
from vision.training.journal import Journal
from vision.training.optimisers import build_optimisers, scale_rates
from vision.training.schedule import Schedule

_MOST_SKIPS_IN_A_ROW = 20  # fp16 may skip this many while its loss scale settles


class Trainer:
    def __init__(self, detector: Detector, config: TrainConfig, hardware: Hardware) -> None:
        self.detector, self.config, self.hardware = detector.to(hardware.device).train(), config, hardware
        self.average = MovingAverage(detector, config.ema)
        self.optimisers = build_optimisers(detector, config, hardware.precision)
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
        self.step = self._skips = 0

    def fit(
        self,
        batches: Iterable[list[Batch]],
        schedule: Schedule,
        validate: Callable[[], Metrics],
        save: Callable[[Metrics], None],
        journal: Journal,
    ) -> Metrics:
        """Train to the end of the schedule, saving each new best. Returns the best metrics."""
        best: Metrics = {}
        stale = 0
        with progress("Training") as update:
            for parts in batches:
                rate = schedule.rate()
                losses = self.train_step(parts, rate)
                schedule.advance()
                journal.add_step(self.step, losses, rate * self.config.lr)
                update(schedule.done, f"epoch {schedule.epoch:.1f}  loss {journal.recent_loss():.2f}")
                if not schedule.validation_is_due():
                    continue

                metrics = validate()
                ap, record = metrics["AP"] or 0, best.get("AP") or 0
                if ap >= record:  # where AP cannot tell two models apart, the one trained longer is the better bet
                    best = metrics
                    save(metrics)
                stale = 0 if ap > record or record == 0 else stale + 1
                journal.add_validation(self.step, schedule.epoch, metrics, best is metrics)
                schedule.note_validation()

                if stale == self.config.patience:
                    say(f"Stopping early: AP has not risen in {stale} validations (train.patience).")
                if stale == self.config.patience or schedule.done >= 1:
                    break
        return best

    def train_step(self, parts: list[Batch], rate: float = 1.0) -> dict[str, float]:
        """One optimiser step on a batch that comes in parts. A step whose gradients are not finite is skipped."""
        self.step += 1
        losses = self.accumulate_gradients(parts)
        for optimiser in self.optimisers:
            self.scaler.unscale_(optimiser)
        norm = torch.nn.utils.clip_grad_norm_(self.detector.parameters(), self.config.clip or torch.inf, foreach=True)
        self._skips = 0 if norm.isfinite() else self._skips + 1
        if not self._skips:
            for optimiser in self.optimisers:
                scale_rates(optimiser, rate)
                self.scaler.step(optimiser)
            self.average.update(self.step)
        elif self._skips == _MOST_SKIPS_IN_A_ROW:
            raise UserError(
                f"The gradients were not finite for {self._skips} steps in a row, up to step {self.step} on "
                f"{listing(name for part in parts for name in part.names)}. "
                "Lower train.lr, or set train.precision=fp32."
            )
        self.scaler.update()
        self.detector.zero_grad()
        return {} if self._skips else losses

    def accumulate_gradients(self, parts: list[Batch]) -> dict[str, float]:
        counts = [count for part in parts for count in part.targets.counts]
        totals: dict[str, float] = defaultdict(float)
        for part in parts:
            images, targets = part.images.to(self.hardware.device), part.targets.to(self.hardware.device)
            with self.hardware.autocast():
                output = self.detector(images, targets)
            losses = detection_loss(output, targets, (len(counts), sum(counts)))
            self.scaler.scale(torch.stack(list(losses.values())).sum()).backward()
            for name, loss in losses.items():
                totals[name] += loss.item()
        return totals
