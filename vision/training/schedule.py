"""Everything that changes over a run is a function of its progress, from 0 to 1, so it fits a run of any length."""

import math
import time
from collections.abc import Iterator

from vision.config import Config
from vision.data.loader import Order

_WRAP_UP_SECONDS = 4.0  # saving, plots and exit
_VALIDATION_SHARE = 0.2  # validation images for each training image
_LEAST_VALIDATIONS = 5
_MOST_SECONDS_UNSAVED = 600
_GROWN_AT, _GROWTH_STEPS = 0.7, 3


class Schedule:
    """`done` is the share of the steps or of the minutes that is used up, whichever is larger."""

    def __init__(self, config: Config, train_images: int, val_images: int, started: float) -> None:
        self.config, self.train_images, self.val_images = config, train_images, val_images
        train = config.train
        self.steps = math.ceil(train.epochs * train_images / train.batch_size)
        self.step, self.done = 0, 0.0
        self._budget = 60 * (train.minutes or math.inf)
        self._deadline, self._time_done = started + self._budget - _WRAP_UP_SECONDS, 0.0
        self._first_step_end = self._step_end = self._validation_end = started
        self._validation_seconds = 0.0
        self._validation_is_timed = False
        cheap_enough = math.ceil(val_images / train_images / _VALIDATION_SHARE)
        self._validate_every = train.validate_every or max(1, min(cheap_enough, train.epochs // _LEAST_VALIDATIONS))

    @property
    def epoch(self) -> float:
        return self.step * self.config.train.batch_size / self.train_images

    def advance(self) -> None:
        """Count a finished step."""
        self.step, now = self.step + 1, time.monotonic()
        if self.step == 1:  # it compiles kernels and fills caches, so it says nothing about the others
            self._first_step_end = self._step_end = now
        elif not self._validation_is_timed:  # guess that a validation image costs half of a training image
            per_image = (now - self._first_step_end) / ((self.step - 1) * self.config.train.batch_size)
            self._validation_seconds = min(per_image * self.val_images, self._budget) / 2
        spent, left, self._step_end = now - self._step_end, self._seconds_left(), now
        self._time_done = 1 - (1 - self._time_done) * (1 - spent / (spent + left)) if left > 0 else 1
        self.done = max(self.step / self.steps, self._time_done)

    def validation_is_due(self) -> bool:
        if self.done >= 1:
            return True
        if self._seconds_left() < 3 * self._validation_seconds:  # the last one is near
            return False
        unsaved = time.monotonic() - self._validation_end if self.config.train.minutes else 0
        period, batch_size = self._validate_every * self.train_images, self.config.train.batch_size
        crossed = self.step * batch_size % period < batch_size
        return crossed or unsaved > max(_MOST_SECONDS_UNSAVED, 10 * self._validation_seconds)

    def note_validation(self) -> None:
        """Call it when the validation after the latest step has ended."""
        self._validation_end, self._validation_is_timed = time.monotonic(), True
        self._validation_seconds = self._validation_end - self._step_end

    def rate(self) -> float:
        """The next step's factor on every learning rate: up, level, then straight down to zero."""
        train = self.config.train
        middle = self.done + 0.5 / self.steps  # of the step, so that neither the first nor the last has rate zero
        return max(min(middle / train.warmup if train.warmup else 1, 1, (1 - middle) / train.decay), 0)

    def orders(self) -> Iterator[Order]:
        """What to load for each step. Workers ask a few steps ahead."""
        augment, size, batch = self.config.augment, self.config.data.size, self.config.train.batch_size
        for step in range(self.steps):
            done = max(step / self.steps, self._time_done)
            # Sizes grow in few steps, since each new one has to warm up the kernels' caches.
            to_grow = 1 - min(math.floor(done / _GROWN_AT * _GROWTH_STEPS) / _GROWTH_STEPS, 1)
            side = size - 32 * round(size * (1 - augment.start_size) * to_grow / 32)
            mosaic = augment.mosaic if done < augment.mosaic_until else 0
            yield Order(range(step * batch, (step + 1) * batch), max(side, 32), mosaic)

    def _seconds_left(self) -> float:
        """For training, with the last validation set aside."""
        return self._deadline - self._validation_seconds - time.monotonic()
