"""One-to-one matching of queries to objects."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from vision.boxes import generalized_iou
from vision.structures import Predictions, Targets

_FOCAL_ALPHA = 0.25
_WORST = 1e6  # stands in for costs that are not finite, which scipy refuses


@torch.no_grad()
def hungarian_match(sets: Predictions, targets: Targets, groups: int = 1, softmax: bool = False) -> Tensor:
    """For predictions [layers, B, Q, ...], the object of each query [layers, B, Q], or -1 for background.

    Each layer, image and group of queries gets the assignment of least total cost. Objects past the number of queries
    stay unmatched.
    """
    boxes, wanted = sets.boxes[..., None, :], targets.boxes[:, None]  # broadcast to [layers, B, Q, G]
    distance = sum((boxes[..., axis] - wanted[..., axis]).abs() for axis in range(4))
    cost = _class_cost(sets.logits, targets.labels, softmax) + 5 * distance - 2 * generalized_iou(boxes, wanted)
    costs = cost.nan_to_num(_WORST, _WORST, _WORST).unflatten(2, (groups, -1)).cpu().numpy()

    matches = np.full(costs.shape[:-1], -1)
    for layer, image, group in np.ndindex(costs.shape[:3]):
        queries, objects = linear_sum_assignment(costs[layer, image, group, :, : targets.counts[image]])
        matches[layer, image, group, queries] = objects
    return torch.from_numpy(matches).flatten(2).to(cost.device, non_blocking=True)


def _class_cost(logits: Tensor, labels: Tensor, softmax: bool) -> Tensor:
    columns = labels[:, None].expand(*logits.shape[:-1], -1)
    if softmax:
        return -logits.softmax(-1).gather(-1, columns)
    # What the focal loss would gain by calling this query the object rather than background.
    logits = logits.gather(-1, columns)
    chance = logits.sigmoid()
    as_object = _FOCAL_ALPHA * (1 - chance) ** 2 * F.softplus(-logits)
    as_background = (1 - _FOCAL_ALPHA) * chance**2 * F.softplus(logits)
    return 2 * (as_object - as_background)
