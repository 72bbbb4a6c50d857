"""Detections on a whole split, in flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Results:
    images: np.ndarray  # [N] indices into the split
    labels: np.ndarray  # [N] indices into the dataset's categories
    boxes: np.ndarray  # [N, 4] x1, y1, x2, y2 in pixels
    scores: np.ndarray  # [N]

    @classmethod
    def joined(cls, parts: Sequence["Results"]) -> "Results":
        """In the order of the images, however the parts were shared out."""
        empty = cls(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 4)), np.zeros(0))
        whole = cls(*map(np.concatenate, zip(*(vars(part).values() for part in (empty, *parts)), strict=True)))
        return whole[whole.images.argsort(kind="stable")]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray) -> "Results":
        return Results(self.images[rows], self.labels[rows], self.boxes[rows], self.scores[rows])

    def finite(self) -> "Results":
        if np.isfinite(self.boxes).all() and np.isfinite(self.scores).all():  # far quicker than row by row
            return self
        return self[np.isfinite(self.boxes).all(1) & np.isfinite(self.scores)]

    def best_first(self) -> "Results":
        return self[np.lexsort((self.images, -self.scores))]

    def on_images(self, chosen: np.ndarray) -> "Results":
        """Those on the images of a mask, numbered as in `Split.subset`."""
        kept = self[chosen[self.images]]
        return Results((chosen.cumsum() - 1)[kept.images], kept.labels, kept.boxes, kept.scores)


def corners_to_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1)
