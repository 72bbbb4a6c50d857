"""Everything that changes over a run is a function of its progress, from 0 to 1, so it fits a run of any length."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from vision.config import Config
from vision.data.loader import BatchSpec
from vision.structures import CELL

_WRAP_UP_SECONDS = 6.0  # saving, the report and exit
_VALIDATION_SHARE = 0.2  # validation images for each training image
_VALIDATION_TIME_SHARE = 0.05  # at most, in a timed run
_LEAST_VALIDATIONS = 5
_MOST_SECONDS_UNSEEN = 600
_GROWN_AT, _GROWTH_STEPS = 0.7, 3


@dataclass
class TrainState:
    """Where a run stands. Times are seconds of the run, on a clock that all ranks share and a resumed run continues."""

    step: int = 0
    now: float = 0.0
    time_done: float = 0.0  # the share of the minutes that is used up
    step_end: float = 0.0
    validation_is_due: bool = False
    validation_end: float = 0.0  # 0 before the first
    validation_seconds: float = 0.0
    saved: float = 0.0
    best_ap: float = 0.0
    stale_validations: int = 0  # those since the best
    warmup_start: float = 0.0  # the progress at which the run was last given a new length

    @classmethod
    def of(cls, saved: dict[str, Any]) -> "TrainState":
        """From a resume state. Earlier ones have a field that is no longer needed."""
        return cls(**{name: value for name, value in saved.items() if name != "first_step_end"})


def growing_sizes(config: Config) -> list[int]:
    """The input sizes that training goes through. They are few, since each has to warm up the kernels' caches."""
    size, start = config.sizing().size, 1 if config.augment.start_size == "auto" else config.augment.start_size
    shortfalls = (size * (1 - start) * (1 - stage / _GROWTH_STEPS) for stage in range(_GROWTH_STEPS + 1))
    return [max(size - CELL * round(shortfall / CELL), CELL) for shortfall in shortfalls]


class Schedule:
    def __init__(self, config: Config, train_images: int, val_images: int, state: TrainState | None = None) -> None:
        self.config, self.train_images, self.val_images = config, train_images, val_images
        self.state, train = state or TrainState(), config.train
        self.batch_size = int(train.batch_size)
        epochs = train.most_epochs()
        self.steps = math.ceil(epochs * train_images / self.batch_size)
        self._stopped = False
        self._budget = 60 * (train.minutes or math.inf)
        cheap_enough = math.ceil(val_images / train_images / _VALIDATION_SHARE)
        self._validate_every = train.validate_every or max(1, min(cheap_enough, epochs // _LEAST_VALIDATIONS))

    @property
    def done(self) -> float:
        """The share of the steps or of the minutes that is used up, whichever is larger."""
        return max(self.state.step / self.steps, self.state.time_done)

    @property
    def epoch(self) -> float:
        return self.state.step * self.batch_size / self.train_images

    @property
    def is_out_of_patience(self) -> bool:
        return self.state.stale_validations == self.config.train.patience

    @property
    def finished(self) -> bool:
        has_ended = self.done >= 1 or self._stopped
        return self.is_out_of_patience or (has_ended and not self.state.validation_is_due)

    def advance(self, now: float) -> None:
        """Count a finished step."""
        state = self.state
        state.step, state.now = state.step + 1, now
        if state.step == 1:  # it compiles kernels and fills caches, so it says nothing about the others
            state.step_end = now
        spent, left = now - state.step_end, self._seconds_left()
        state.step_end = now
        # The step used up its share of the time that was left, so progress ends at 1 however the pace changes.
        state.time_done = 1 - (1 - state.time_done) * (1 - spent / (spent + left)) if left > 0 else 1
        state.validation_is_due = self._wants_validation()

    def _wants_validation(self) -> bool:
        if self.done >= 1:
            return True
        if self._seconds_left() < 3 * self.state.validation_seconds:  # the last one is near
            return False
        train, period = self.config.train, self._validate_every * self.train_images
        crossed = self.state.step * self.batch_size % period < self.batch_size
        if not train.minutes:
            return crossed
        unseen = self.state.now - self.state.validation_end
        is_cheap = self.state.validation_seconds < _VALIDATION_TIME_SHARE * unseen
        return (crossed and (is_cheap or bool(train.validate_every))) or (is_cheap and unseen > _MOST_SECONDS_UNSEEN)

    @property
    def needs_trial_validation(self) -> bool:
        """A timed run must know how long its last validation will take."""
        return bool(self.config.train.minutes) and not self.state.validation_seconds

    def note_trial_validation(self, now: float, seconds: float) -> None:
        """Call it with the `seconds` that a whole validation is expected to take."""
        self.state.now = self.state.step_end = now
        self.state.validation_seconds = min(seconds, self._budget / 2)

    def note_validation(self, now: float, ap: float) -> None:
        """Call it when the validation after the latest step has ended."""
        state = self.state
        state.now, state.validation_end, state.validation_seconds = now, now, now - state.step_end
        state.validation_is_due = False
        # While AP is still 0, patience does not run out.
        improved = ap > state.best_ap or state.best_ap == 0
        state.stale_validations = 0 if improved else state.stale_validations + 1
        state.best_ap = max(ap, state.best_ap)

    def stop(self, validate_first: bool) -> None:
        """End the run early. A resumed one goes on."""
        self._stopped, self.state.validation_is_due = True, validate_first

    def change_length(self) -> None:
        """Take up the config's length in mid-run. The rates may have reached zero, so they warm up again."""
        state = self.state
        left = self._seconds_left()
        state.time_done = state.now / (state.now + left) if left > 0 else 1
        state.warmup_start, state.stale_validations, state.step_end = self.done, 0, state.now

    def save_is_due(self) -> bool:
        return self.finished or self.state.now - self.state.saved >= 60 * self.config.train.save_minutes

    def rate(self) -> float:
        """The next step's factor on every learning rate: up, level, then straight down to zero."""
        train = self.config.train
        middle = self.done + 0.5 / self.steps  # of the step, so that neither the first nor the last has rate zero
        rising = (middle - self.state.warmup_start) / train.warmup if train.warmup else 1
        falling = (1 - middle) / train.decay
        return max(min(rising, 1, falling), 0)

    def batch_specs(self) -> Iterator[BatchSpec]:
        """What to load for each step. Workers ask a few steps ahead."""
        augment, sizes, batch = self.config.augment, growing_sizes(self.config), self.batch_size
        for step in range(self.state.step, self.steps):
            done = max(step / self.steps, self.state.time_done)
            size = sizes[min(math.floor(done / _GROWN_AT * _GROWTH_STEPS), _GROWTH_STEPS)]
            mosaic = augment.mosaic if done < augment.mosaic_until else 0
            yield BatchSpec(range(step * batch, (step + 1) * batch), size, mosaic)

    def _seconds_left(self) -> float:
        """For training, with the last validation set aside."""
        return self._budget - _WRAP_UP_SECONDS - self.state.validation_seconds - self.state.now
