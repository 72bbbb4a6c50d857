"""Everything that changes over a run is a function of its progress, from 0 to 1, so it fits a run of any length."""

import math
import time
from collections.abc import Iterator

from vision.config import Config
from vision.data.loader import Order

_WRAP_UP_SECONDS = 4.0  # saving, plots and exit
_VALIDATION_SHARE = 0.2  # validation images for each training image
_LEAST_VALIDATIONS = 5
_GROWN_AT, _GROWTH_STEPS = 0.7, 3


class Schedule:
    """Progress is the share of the steps or of the minutes that is used up, whichever is larger."""

    def __init__(self, config: Config, train_images: int, val_images: int, started: float) -> None:
        self.config, self.train_images, self.val_images = config, train_images, val_images
        train = config.train
        self.steps = math.ceil(train.epochs * train_images / train.batch_size)
        self.deadline = started + 60 * (train.minutes or math.inf)
        self.validation_seconds: float | None = None
        self._first_step_at: float | None = None
        cheap_enough = math.ceil(val_images / train_images / _VALIDATION_SHARE)
        self._validate_every = train.validate_every or max(1, min(cheap_enough, train.epochs // _LEAST_VALIDATIONS))

    def progress(self, step: int) -> float:
        """After `step` steps."""
        now = time.monotonic()
        if step == 0 or self._first_step_at is None:
            self._first_step_at = self._first_step_at or now
            return step / self.steps
        used = now - self._first_step_at
        # Until one has been timed, take a validation image to cost half of what a training image does.
        validation = self.validation_seconds or used / (step * self.config.train.batch_size) * self.val_images / 2
        left = max(self.deadline - now - validation - _WRAP_UP_SECONDS, 0)
        return min(max(step / self.steps, used / (used + left)), 1)

    def epoch(self, step: int) -> float:
        return step * self.config.train.batch_size / self.train_images

    def validates_after(self, step: int) -> bool:
        return self.epoch(step) // self._validate_every > self.epoch(step - 1) // self._validate_every

    def rate(self, progress: float) -> float:
        """The factor on every learning rate: up, level, then straight down to zero."""
        train = self.config.train
        middle = progress + 0.5 / self.steps  # of the step, so that neither the first nor the last has rate zero
        return max(min(middle / train.warmup if train.warmup else 1, 1, (1 - middle) / train.decay), 0)

    def orders(self) -> Iterator[Order]:
        augment, size, batch = self.config.augment, self.config.data.size, self.config.train.batch_size
        for step in range(self.steps):
            progress = self.progress(step)
            # Sizes grow in few steps, since each new one has to warm up the kernels' caches.
            to_grow = 1 - min(math.floor(progress / _GROWN_AT * _GROWTH_STEPS) / _GROWTH_STEPS, 1)
            side = size - 32 * round(size * (1 - augment.start_size) * to_grow / 32)
            mosaic = augment.mosaic if progress < augment.mosaic_until else 0
            yield Order(range(step * batch, (step + 1) * batch), max(side, 32), mosaic)
