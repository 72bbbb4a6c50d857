"""Box geometry. Overlaps take x1, y1, x2, y2 as NumPy arrays or as tensors, and need no torch.

Every function broadcasts, so `a[:, None]` against `b[None]` gives all pairs.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

Array = Any  # [..., 4], of NumPy or of torch

_EPS = 1e-12  # keeps empty boxes finite
_MAX_LOG_GROWTH = 10.0  # keeps exp finite


def iou(a: Array, b: Array) -> Array:
    """Intersection over union."""
    intersection, union = _intersection_and_union(_edges(a), _edges(b))
    return intersection / union


def share_inside(a: Array, b: Array) -> Array:
    """The share of the area of `a` that lies in `b`, which is COCO's overlap with a crowd."""
    a, b = _edges(a), _edges(b)
    return _intersection(a, b) / _area(a).clip(min=_EPS)


def generalized_iou(a: Array, b: Array) -> Array:
    """IoU less the empty share of the enclosing box: from -1 to 1, with a gradient even for boxes that are apart."""
    a, b = _edges(a), _edges(b)
    intersection, union = _intersection_and_union(a, b)
    hull = _area([a[0].clip(max=b[0]), a[1].clip(max=b[1]), a[2].clip(min=b[2]), a[3].clip(min=b[3])])
    return intersection / union + union / hull.clip(min=_EPS) - 1


def to_corners(boxes: Tensor) -> Tensor:
    """cx, cy, w, h -> x1, y1, x2, y2."""
    centre, size = boxes[..., :2], boxes[..., 2:]
    return _joined(centre - size / 2, centre + size / 2)


def to_centres(boxes: Tensor) -> Tensor:
    """x1, y1, x2, y2 -> cx, cy, w, h."""
    low, high = boxes[..., :2], boxes[..., 2:]
    return _joined((low + high) / 2, high - low)


def move(boxes: Tensor, deltas: Tensor) -> Tensor:
    """Shift cx, cy, w, h boxes by fractions of their own size, and scale them by exp."""
    centre, size = boxes[..., :2], boxes[..., 2:]
    return _joined(centre + deltas[..., :2] * size, size * deltas[..., 2:].clamp(max=_MAX_LOG_GROWTH).exp())


def _joined(first: Tensor, second: Tensor) -> Tensor:
    import torch

    return torch.cat([first, second], -1)


def _edges(boxes: Array) -> list[Array]:
    """The product copies each edge into contiguous memory, so that the pairwise arithmetic vectorises."""
    return [1 * boxes[..., edge] for edge in range(4)]


def _area(edges: list[Array]) -> Array:
    return (edges[2] - edges[0]) * (edges[3] - edges[1])


def _intersection(a: list[Array], b: list[Array]) -> Array:
    width = a[2].clip(max=b[2]) - a[0].clip(min=b[0])
    height = a[3].clip(max=b[3]) - a[1].clip(min=b[1])
    return width.clip(min=0) * height.clip(min=0)


def _intersection_and_union(a: list[Array], b: list[Array]) -> tuple[Array, Array]:
    intersection = _intersection(a, b)
    return intersection, (_area(a) + _area(b) - intersection).clip(min=_EPS)
