"""One-to-many matching of decoder queries to objects, for the box loss alone.

Several queries lie on each object, and only one of them wins it. The others must learn a low score, but they are as
good examples of how to tighten a box.
"""

import torch
from torch import Tensor

from vision.ops.boxes import iou, to_corners
from vision.structures import Predictions, Targets

RUNNERS_UP = 4  # for each object

_LEAST_OVERLAP = 0.4


@torch.no_grad()
def match_runners_up(sets: Predictions, targets: Targets, matches: Tensor) -> Tensor:
    """For predictions [layers, B, Q, ...] and their one-to-one `matches`, the object of each runner-up, or else -1."""
    overlaps = iou(to_corners(sets.boxes)[..., None, :], to_corners(targets.boxes)[:, None])  # [layers, B, Q, G]
    overlap, objects = overlaps.nan_to_num().masked_fill(~targets.valid[:, None], 0).max(-1)
    is_candidate = (matches < 0) & (overlap > _LEAST_OVERLAP)
    score = (overlap * sets.logits.amax(-1).sigmoid() ** 0.25).where(is_candidate, 0)

    by_object = torch.zeros_like(overlaps).scatter(-1, objects[..., None], score[..., None])
    least = by_object.topk(min(RUNNERS_UP, score.shape[2]), 2).values[:, :, -1]  # [layers, B, G]
    return objects.where(is_candidate & (score >= least.gather(2, objects)), -1)
