"""Box geometry. Every function broadcasts, so `a[:, None]` against `b[None]` gives all pairs."""

import torch
from torch import Tensor

_EPS = 1e-12  # keeps empty boxes finite
_MAX_LOG_GROWTH = 10.0  # keeps exp finite


def to_corners(boxes: Tensor) -> Tensor:
    """cx, cy, w, h -> x1, y1, x2, y2."""
    centre, size = boxes[..., :2], boxes[..., 2:]
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def to_centres(boxes: Tensor) -> Tensor:
    """x1, y1, x2, y2 -> cx, cy, w, h."""
    low, high = boxes[..., :2], boxes[..., 2:]
    return torch.cat([(low + high) / 2, high - low], -1)


def move(boxes: Tensor, deltas: Tensor) -> Tensor:
    """Shift cx, cy, w, h boxes by fractions of their own size, and scale them by exp."""
    centre, size = boxes[..., :2], boxes[..., 2:]
    return torch.cat([centre + deltas[..., :2] * size, size * deltas[..., 2:].clamp(max=_MAX_LOG_GROWTH).exp()], -1)


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union of cx, cy, w, h boxes."""
    shared, union = _shared_and_union(_edges(a), _edges(b))
    return shared / union


def share_inside(a: Tensor, b: Tensor) -> Tensor:
    """The share of the area of the cx, cy, w, h boxes `a` that lies in `b`."""
    shared, _ = _shared_and_union(_edges(a), _edges(b))
    return shared / (a[..., 2] * a[..., 3]).clamp(min=_EPS)


def generalized_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU less the empty share of the enclosing box: from -1 to 1, with a gradient even for boxes that are apart."""
    p, q = _edges(a), _edges(b)
    shared, union = _shared_and_union(p, q)
    hull = (p[2].maximum(q[2]) - p[0].minimum(q[0])) * (p[3].maximum(q[3]) - p[1].minimum(q[1]))
    return shared / union + union / hull.clamp(min=_EPS) - 1


def _edges(boxes: Tensor) -> Tensor:
    """[4, ...] with each edge contiguous, so that the pairwise arithmetic vectorises."""
    return to_corners(boxes).movedim(-1, 0).contiguous()


def _shared_and_union(p: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    width = (p[2].minimum(q[2]) - p[0].maximum(q[0])).relu()
    height = (p[3].minimum(q[3]) - p[1].maximum(q[1])).relu()
    shared = width * height
    union = (p[2] - p[0]) * (p[3] - p[1]) + (q[2] - q[0]) * (q[3] - q[1]) - shared
    return shared, union.clamp(min=_EPS)
