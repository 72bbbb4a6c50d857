"""One-to-one matching of queries to objects."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from vision.ops.assignment import linear_assignment
from vision.ops.boxes import generalized_iou, to_corners
from vision.structures import Predictions, Targets

_FOCAL_ALPHA = 0.25


@dataclass(frozen=True)
class HungarianMatcher:
    """Finds the assignment of least total cost.

    Args:
        class_cost: The weight of the class cost; by default 2 for the focal cost, and 1 for a softmax head's.
        l1_cost: Of the L1 distance between cx, cy, w, h boxes.
        giou_cost: Of their negative GIoU.
    """

    class_cost: float | None = None
    l1_cost: float = 5.0
    giou_cost: float = 2.0

    @torch.no_grad()
    def __call__(self, sets: Predictions, targets: Targets, groups: int = 1, softmax: bool = False) -> Tensor:
        """For predictions [layers, B, Q, ...], the object of each query [layers, B, Q], or -1 for background.

        Each layer, image and group of queries is matched alone. Of more objects than queries, some stay unmatched.
        """
        boxes, target = sets.boxes[..., None, :], targets.boxes[:, None]  # broadcast to [layers, B, Q, G]
        distance = sum((boxes[..., axis] - target[..., axis]).abs() for axis in range(4))
        giou = generalized_iou(to_corners(boxes), to_corners(target))
        cost = self._class_costs(sets.logits, targets.labels, softmax) + self.l1_cost * distance - self.giou_cost * giou
        problems = cost.unflatten(2, (groups, -1))  # [layers, B, groups, Q / groups, G]
        counts = targets.valid.sum(1)[:, None].expand(problems.shape[:3])
        return linear_assignment(problems.flatten(0, 2), counts.flatten()).view(cost.shape[:3])

    def _class_costs(self, logits: Tensor, labels: Tensor, softmax: bool) -> Tensor:
        usual = 1.0 if softmax else 2.0
        weight = usual if self.class_cost is None else self.class_cost
        columns = labels[:, None].expand(*logits.shape[:-1], -1)
        if softmax:
            return -weight * logits.softmax(-1).gather(-1, columns)
        # What the focal loss would gain by calling this query the object rather than background.
        logits = logits.gather(-1, columns)
        probs = logits.sigmoid()
        as_object = _FOCAL_ALPHA * (1 - probs) ** 2 * F.softplus(-logits)
        as_background = (1 - _FOCAL_ALPHA) * probs**2 * F.softplus(logits)
        return weight * (as_object - as_background)
