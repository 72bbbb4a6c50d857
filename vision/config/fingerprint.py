"""What the rules of auto.py know of a run: its images and objects, and the work that it has time for."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vision.config.schema import USUAL_SIZE, Config
from vision.data.records import Dataset, Split
from vision.structures import Sizing


@dataclass(frozen=True)
class Fingerprint:
    """A side is the square root of an area. Work is counted in pixels of training crops."""

    split: Split  # the images to train on; some have objects
    val_images: int
    work_in_minutes: float  # infinite without `train.minutes`
    work: float  # also within `train.epochs`, if that is given

    @classmethod
    def of(cls, config: Config, dataset: Dataset, split: Split, pixels_per_second: float) -> "Fingerprint | None":
        """None if `split`, the one to train on, has no objects. The pace matters only with `train.minutes`."""
        train = config.train
        if not split.with_objects().any():
            return None
        val = dataset.splits.get("val", split)
        val_images = math.ceil(config.data.holdout * len(split)) if val is split else len(val)
        in_minutes = 60 * train.minutes * pixels_per_second if train.minutes else math.inf
        in_epochs = train.epochs * len(split) * USUAL_SIZE**2 if isinstance(train.epochs, int) else math.inf
        return cls(split, val_images, in_minutes, min(in_minutes, in_epochs))

    @cached_property
    def image_side(self) -> float:
        """Of the larger images: three quarters are no larger."""
        return float(np.percentile(np.sqrt(self.split.sizes.prod(1)), 75))

    @property
    def typical_size(self) -> tuple[int, int]:
        """The width and height of an image of median elongation."""
        sizes = self.split.sizes
        return self.split.size(int(np.argsort(sizes.max(1) / sizes.min(1))[len(sizes) // 2]))

    def thin_side(self, sizing: Sizing) -> float:
        """The median of the objects' shorter edges, at the input."""
        return float(np.median(self.split.object_sizes(sizing).min(1)))

    def small_object(self, sizing: Sizing) -> float:
        """The side at the input that a quarter of the objects stay under."""
        return self._object_side(sizing, 25)

    def large_object(self, sizing: Sizing) -> float:
        """The side at the input that all but one object in twenty stay under."""
        return self._object_side(sizing, 95)

    def aspects(self, tile: int | None) -> np.ndarray:
        """[N] the width over the height of each image, or of its tiles."""
        width, height = self.split.sizes.clip(max=tile or np.inf).T
        return width / height

    def _object_side(self, sizing: Sizing, percentile: float) -> float:
        return float(np.percentile(np.sqrt(self.split.object_sizes(sizing).prod(1)), percentile))
