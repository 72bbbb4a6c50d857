"""The records of a run, and the callbacks that get them."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from vision.errors import UserError

Record = dict[str, Any]  # a line of log.jsonl
Callback = Callable[[Record], Any]  # it returns True to stop the run

STEPS_PER_RECORD = 20


def notify(callbacks: Iterable[Callback], record: Record) -> bool:
    """Give each callback its own copy of `record`. Returns whether any asks to stop."""
    answers = [callback(copy.deepcopy(record)) for callback in callbacks]
    return any(answer is True or answer is np.True_ for answer in answers)  # file.write's count is no answer


def combined(callbacks: Iterable[Callback]) -> Callback:
    """One callback for all of a user's."""
    if not isinstance(callbacks, Iterable):
        raise UserError("`callbacks` must be a list, such as [print].")
    callbacks = list(callbacks)
    for callback in callbacks:
        if not callable(callback):
            raise UserError(f"The callback {callback!r} cannot be called. Give a function that takes a record.")
    return partial(notify, callbacks)


@dataclass
class History:
    """What has been logged. The resume state holds it."""

    records: list[Record] = field(default_factory=list)
    recent_losses: list[dict[str, float]] = field(default_factory=list)  # of the latest steps, by term
    skipped: int = 0  # steps since the last validation

    def add_losses(self, losses: dict[str, float]) -> None:
        """A step that was skipped has none."""
        if losses:
            self.recent_losses = [*self.recent_losses, losses][-STEPS_PER_RECORD:]
        else:
            self.skipped += 1

    def loss(self) -> float:
        """The mean over the latest steps."""
        return sum(self.terms().values()) if self.recent_losses else math.nan

    def terms(self) -> dict[str, float]:
        recent = self.recent_losses
        return {f"loss_{name}": sum(losses[name] for losses in recent) / len(recent) for name in recent[0]}
