"""Deformable attention in plain PyTorch: the specification, and the path for export and devices with no kernel."""

from collections.abc import Sequence

import torch.nn.functional as F
from einops import rearrange
from torch import Tensor


def deformable_attention_reference(
    value: Tensor, shapes: Sequence[tuple[int, int]], locations: Tensor, weights: Tensor
) -> Tensor:
    """`deformable_attention` in plain PyTorch, with the same `value`, `shapes`, `locations` and `weights`."""
    # grid_sample wants -1..1, and is undefined on NaN and on huge values: move those just outside.
    grids = locations.nan_to_num(-2.0).clamp(-2, 3) * 2 - 1
    grids = rearrange(grids, "b q heads l p xy -> l (b heads) q p xy")
    weights = rearrange(weights, "b q heads l p -> l (b heads) 1 q p")
    levels = value.split([height * width for height, width in shapes], dim=1)
    total = value.new_zeros(())
    for level, (height, _), grid, weight in zip(levels, shapes, grids, weights, strict=True):
        image = rearrange(level, "b (h w) heads d -> (b heads) d h w", h=height)
        total = total + (F.grid_sample(image, grid, align_corners=False) * weight).sum(-1)
    return rearrange(total, "(b heads) d q -> b q (heads d)", heads=value.shape[2])
