"""Affine warps [B, 2, 3], from the reference camera's image to the other's. Both run from -1 to 1 each way."""

import torch
from torch import Tensor

from vision.ops import deformable_attention


def grid(rows: int, columns: int, device: torch.device | None = None) -> Tensor:
    """The x, y of each cell's centre, [rows * columns, 2]."""
    y, x = ((2 * torch.arange(n, device=device) + 1) / n - 1 for n in (rows, columns))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).flatten(0, 1)


def warped(points: Tensor, warps: Tensor) -> Tensor:
    """[N, 2] or [B, N, 2] -> [B, N, 2]. It is written out because autocast would round a matrix product."""
    along_x, along_y, shift = warps[:, None].unbind(-1)
    return points[..., :1] * along_x + points[..., 1:] * along_y + shift


def sampled(features: Tensor, points: Tensor) -> Tensor:
    """Bilinear samples [B, N, C] of a map [B, H, W, C] at points [B, N, 2]. They are zero outside it."""
    locations = ((points + 1) / 2)[:, :, None, None, None]
    shape = features.shape[1], features.shape[2]
    return deformable_attention(
        features.flatten(1, 2)[:, :, None], [shape], locations, torch.ones_like(locations[..., 0])
    )
