"""Pad the objects of several images into the tensors of one batch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vision.ops.boxes import to_centres
from vision.structures import Targets

Objects = tuple[np.ndarray | Tensor, np.ndarray | Tensor]  # of one image: labels [N], and corners [N, 4] from 0 to 1

_LEAST_SLOTS, _SLOT_GROWTH = 32, 4


def padded_targets(objects: Sequence[Objects], regions: Sequence[Objects] | None, fixed: bool = False) -> Targets:
    """From each image's objects and ignore regions. With `fixed`, their counts are padded to 32, 128, 512, ..."""
    targets = Targets(*_padded(objects, 0.5, fixed))
    if regions is not None:
        targets.region_labels, targets.regions, _ = _padded(regions, 0.0, fixed)
    return targets


def _padded(images: Sequence[Objects], fill: float, fixed: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Labels [B, G], boxes [B, G, 4] and the mask of the real ones."""
    counts = [len(labels) for labels, _ in images]
    slots = _LEAST_SLOTS if fixed else max(1, *counts)
    while slots < max(counts):
        slots *= _SLOT_GROWTH
    valid = torch.arange(slots) < torch.tensor(counts)[:, None]
    labels, boxes = torch.zeros(valid.shape, dtype=torch.long), torch.full((*valid.shape, 4), fill)
    labels[valid] = torch.cat([torch.as_tensor(own).long() for own, _ in images])
    boxes[valid] = to_centres(torch.cat([torch.as_tensor(corners) for _, corners in images])).float()
    return labels, boxes, valid
