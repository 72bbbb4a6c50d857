"""Flips and turns, for images that have no up or down."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import cv2
import numpy as np
from pydantic import Field

from vision.data.transforms.misalign import resampled, similarity
from vision.data.transforms.sample import BACKGROUND, Sample, areas, enough_in_view
from vision.utils.registry import register

Chance = Annotated[float, Field(ge=0, le=1)]

_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
_OUTLINES = {  # of an object whose box is the unit square
    "box": np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]]),
    "ellipse": (1 + np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1)) / 2,
}


@register("transform", "vertical_flip")
@dataclass(frozen=True)
class VerticalFlip:
    """Swap top and bottom, with the chance `p`."""

    p: Chance = 0.5

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        if rng.random() >= self.p:
            return sample
        height = len(sample.pixels)
        return sample.moved(
            sample.pixels[::-1], lambda boxes: boxes[:, [0, 3, 2, 1]] * [1, -1, 1, -1] + [0, height] * 2
        )


@register("transform", "quarter_turns")
@dataclass(frozen=True)
class QuarterTurns:
    """Turn by 0, 90, 180 or 270 degrees, each as often."""

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        for _ in range(rng.integers(4)):
            sample = _turned_left(sample)
        return sample


@register("transform", "rotate")
@dataclass(frozen=True)
class Rotate:
    """Turn about the centre. The image keeps its size, so its corners are cut off and others are grey.

    Args:
        degrees: The largest angle, either way.
        p: The chance of turning at all.
        outline: The shape that an object is taken to have in its box. The new box encloses that shape.
    """

    degrees: Annotated[float, Field(gt=0, le=180)]
    p: Chance = 1.0
    outline: Literal["box", "ellipse"] = "box"

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        if rng.random() >= self.p:
            return sample
        height, width = sample.pixels.shape[:2]
        size = (width, height)
        warp = similarity(size, np.zeros(2), degrees=rng.uniform(-self.degrees, self.degrees))
        pixels = resampled(sample.pixels, np.linalg.inv(warp), size, cv2.BORDER_CONSTANT, BACKGROUND)

        boxes, shares = _warped(sample.boxes, _OUTLINES[self.outline], warp, size)
        whole = areas(sample.boxes)
        kept = enough_in_view(shares * whole, whole, width * height)
        regions, _ = _warped(sample.regions, _OUTLINES["box"], warp, size)
        return replace(sample, pixels=pixels, boxes=boxes[kept], labels=sample.labels[kept], regions=regions)


def _turned_left(sample: Sample) -> Sample:
    """The point (x, y) goes to (y, width - x)."""
    width = sample.pixels.shape[1]
    return sample.moved(np.rot90(sample.pixels), lambda boxes: boxes[:, [1, 2, 3, 0]] * [1, -1, 1, -1] + [0, width] * 2)


def _warped(
    boxes: np.ndarray, outline: np.ndarray, warp: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The boxes [N, 4] around what stays in view of each warped outline, and that part's share [N] of its area."""
    points = boxes[:, None, :2] + outline * (boxes[:, None, 2:] - boxes[:, None, :2])  # [N, P, 2]
    points = points @ warp[:2, :2].T + warp[:2, 2]
    result, shares = np.concatenate([points.min(1), points.max(1)], 1), np.ones(len(boxes))

    # Clipping the box instead of the outline would leave it too wide along the edge.
    frame = (_OUTLINES["box"] * size).astype(np.float32)
    for row in np.flatnonzero(((points < 0) | (points > size)).any((1, 2))):
        polygon = points[row].astype(np.float32)
        area, inside = cv2.intersectConvexConvex(polygon, frame)
        if area > 0:
            result[row] = *inside.min((0, 1)), *inside.max((0, 1))
            shares[row] = area / max(cv2.contourArea(polygon), area)
        else:
            result[row], shares[row] = 0, 0
    return result, shares
