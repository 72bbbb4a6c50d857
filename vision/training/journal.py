"""The record of a run: console lines, log.jsonl, TensorBoard and curves."""

import json
import math
import time
from collections import deque
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from tensorboard.summary import Writer

from vision.console import clock, say
from vision.evaluation.coco import Metrics
from vision.evaluation.summary import figure

_STEPS_PER_RECORD = 20


class Journal:
    def __init__(self, folder: Path, started: float) -> None:
        self.folder, self.started = folder, started
        self.records: list[dict[str, Any]] = []
        self._recent: deque[dict[str, float]] = deque(maxlen=_STEPS_PER_RECORD)
        self._skipped = 0
        self._board = Writer(str(folder / "tensorboard"))

    def add_step(self, step: int, losses: dict[str, float], lr: float) -> None:
        if losses:
            self._recent.append(losses)
        else:
            self._skipped += 1
        if self._recent and (step == 1 or step % _STEPS_PER_RECORD == 0):
            terms = {
                f"loss_{name}": sum(one[name] for one in self._recent) / len(self._recent) for name in self._recent[0]
            }
            self._record("train", step, {"loss": self.recent_loss(), **terms, "lr": lr})

    def recent_loss(self) -> float:
        return sum(sum(losses.values()) for losses in self._recent) / len(self._recent) if self._recent else math.nan

    def add_validation(self, step: int, epoch: float, metrics: Metrics, best: bool) -> None:
        self._record("val", step, {"epoch": epoch, **{k: v for k, v in metrics.items() if k != "per_class"}})
        scores = "  ".join(f"{name} {figure(metrics[name])}" for name in ("AP", "AP50", "AP75"))
        elapsed = clock(time.monotonic() - self.started)
        say(f"epoch {epoch:5.1f}  {elapsed:>7}  loss {self.recent_loss():5.2f}  {scores}{'  best' if best else ''}")
        if self._skipped:
            say(f"{self._skipped} steps were skipped because their gradients were not finite.")
            self._skipped = 0

    def close(self) -> None:
        self._board.close()
        curves = Figure(figsize=(11, 4), layout="constrained")
        panels = ("train", ["loss", "loss_class", "loss_box"], "Training loss"), ("val", ["AP", "AP50"], "Validation")
        for axes, (kind, names, title) in zip(curves.subplots(1, 2), panels, strict=True):
            records = [record for record in self.records if record["kind"] == kind]
            for name in names:
                axes.plot([r["step"] for r in records], [r[name] for r in records], ".-", label=name)
            axes.set(title=title, xlabel="step", ylim=(0, None))
            axes.grid(alpha=0.3)
            axes.legend()
        curves.savefig(self.folder / "curves.png")

    def _record(self, kind: str, step: int, values: dict[str, Any]) -> None:
        self.records.append(
            {"kind": kind, "step": step, "seconds": round(time.monotonic() - self.started, 1), **values}
        )
        with (self.folder / "log.jsonl").open("a") as log:
            log.write(json.dumps(self.records[-1]) + "\n")
        for name, value in values.items():
            if value is not None:
                self._board.add_scalar(f"{kind}/{name}", float(value), step)
