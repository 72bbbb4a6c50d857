"""Position encodings, always computed in fp32."""

import math

import torch
from torch import Tensor, nn


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """[...] -> [..., width]: sine and cosine in turn, at wavelengths from 2 pi to 20,000 pi."""
    if width % 2:
        raise ValueError(f"Sinusoidal positions need an even width for each axis, not {width}.")
    angles = positions.float()[..., None] / 10000 ** (torch.arange(0, width, 2, device=positions.device) / width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)


def sinusoidal_1d(length: int, width: int, device: torch.device | None = None) -> Tensor:
    """[length, width] on `device`: the `sinusoids` of the positions 0, 1, ... of a sequence."""
    return sinusoids(torch.arange(length, device=device), width)


def sinusoidal_2d(rows: int, columns: int, width: int, device: torch.device | None = None) -> Tensor:
    """DETR's encoding [rows * columns, width] on `device`: y in the first half, then x, each scaled to 2 pi."""
    y, x = (torch.arange(1, n + 1, device=device) * (2 * math.pi / n) for n in (rows, columns))
    return sinusoids(torch.cartesian_prod(y, x), width // 2).flatten(-2)


def sinusoidal_boxes(boxes: Tensor, width: int) -> Tensor:
    """[..., 4] cx, cy, w, h in 0..1 -> [..., 2 * width], in the order y, x, w, h."""
    yxwh = torch.cat([boxes[..., :2].flip(-1), boxes[..., 2:]], -1)
    return sinusoids(yxwh * (2 * math.pi), width // 2).flatten(-2)


class LearnedPositions(nn.Module):
    """Adds a trained vector to each position of a sequence [B, N, width].

    Args:
        length: The longest N.
        width: The width of the tokens.
    """

    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(length, width) * 0.02)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] > len(self.table):
            raise ValueError(f"A sequence of {x.shape[1]} is longer than the {len(self.table)} learned positions.")
        return x + self.table[: x.shape[1]]
