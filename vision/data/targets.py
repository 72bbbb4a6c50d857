"""Pad the objects of several images into the tensors of one batch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vision.ops.boxes import to_centres
from vision.structures import Targets

Objects = tuple[np.ndarray | Tensor, np.ndarray | Tensor]  # of one image: labels [N], and corners [N, 4] from 0 to 1


def padded_targets(objects: Sequence[Objects], regions: Sequence[Objects]) -> Targets:
    """From each image's objects and ignore regions."""
    labels, boxes, valid = _padded(objects, fill=0.5)
    targets = Targets(labels, boxes, valid, valid.sum(1).tolist())
    if any(len(labels) for labels, _ in regions):
        targets.region_labels, targets.regions, _ = _padded(regions, fill=0.0)
    return targets


def _padded(images: Sequence[Objects], fill: float) -> tuple[Tensor, Tensor, Tensor]:
    """Labels [B, G], boxes [B, G, 4] and the mask of the real ones."""
    counts = [len(labels) for labels, _ in images]
    valid = torch.arange(max(1, *counts)) < torch.tensor(counts)[:, None]
    labels, boxes = torch.zeros(valid.shape, dtype=torch.long), torch.full((*valid.shape, 4), fill)
    labels[valid] = torch.cat([torch.as_tensor(own).long() for own, _ in images])
    boxes[valid] = to_centres(torch.cat([torch.as_tensor(corners) for _, corners in images])).float()
    return labels, boxes, valid
