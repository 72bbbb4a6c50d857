"""The record of a run: console lines, log.jsonl and TensorBoard."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensorboard.summary import Writer

from vision.atomic import write_atomically
from vision.console import clock, say
from vision.evaluation.coco import Metrics
from vision.evaluation.summary import figure
from vision.training.schedule import Schedule

_STEPS_PER_RECORD = 20


@dataclass
class Pages:
    records: list[dict[str, Any]] = field(default_factory=list)
    recent: list[dict[str, float]] = field(default_factory=list)  # the latest steps' losses
    skipped: int = 0  # steps since the last validation


class Journal:
    """With no `folder`, it writes nothing. A resumed run's log loses the lines that came after its saved `pages`."""

    def __init__(self, folder: Path | None, schedule: Schedule, pages: Pages) -> None:
        self.folder, self.schedule, self.pages = folder, schedule, pages
        if folder:
            write_atomically(folder / "log.jsonl", "".join(json.dumps(one) + "\n" for one in pages.records).encode())
            self._board = Writer(str(folder / "tensorboard"))

    def add_step(self, losses: dict[str, float], lr: float) -> None:
        step, recent = self.schedule.at.step, self.pages.recent
        if losses:
            recent[:] = [*recent[1 - _STEPS_PER_RECORD :], losses]
        else:
            self.pages.skipped += 1
        if recent and (step == 1 or step % _STEPS_PER_RECORD == 0):
            terms = {f"loss_{name}": sum(one[name] for one in recent) / len(recent) for name in recent[0]}
            self._record("train", {"loss": self.recent_loss(), **terms, "lr": lr})

    def recent_loss(self) -> float:
        recent = self.pages.recent
        return sum(sum(losses.values()) for losses in recent) / len(recent) if recent else math.nan

    def add_validation(self, metrics: Metrics, best: bool) -> None:
        epoch, elapsed = self.schedule.epoch, clock(self.schedule.at.now)
        self._record("val", {"epoch": epoch, **{k: v for k, v in metrics.items() if k != "per_class"}})
        scores = "  ".join(f"{name} {figure(metrics[name])}" for name in ("AP", "AP50", "AP75"))
        say(f"epoch {epoch:5.1f}  {elapsed:>7}  loss {self.recent_loss():5.2f}  {scores}{'  best' if best else ''}")
        if self.pages.skipped:
            say(f"{self.pages.skipped} steps were skipped because their gradients were not finite.")
            self.pages.skipped = 0

    def close(self) -> None:
        if self.folder:
            self._board.close()

    def _record(self, kind: str, values: dict[str, Any]) -> None:
        at = self.schedule.at
        self.pages.records.append({"kind": kind, "step": at.step, "seconds": round(at.now, 1), **values})
        if not self.folder:
            return
        with (self.folder / "log.jsonl").open("a") as log:
            log.write(json.dumps(self.pages.records[-1]) + "\n")
        for name, value in values.items():
            if value is not None:
                self._board.add_scalar(f"{kind}/{name}", float(value), at.step)
