"""Layers that treat each token alone."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class FeedForward(nn.Module):
    """A transformer's two linear layers: [..., width] -> [..., width].

    Args:
        width: The width of the tokens.
        hidden: The width between the layers.
        activation: The class of the activation between them.
        dropout: The dropout rate after the activation.
    """

    def __init__(self, width: int, hidden: int, activation: type[nn.Module] = nn.GELU, dropout: float = 0.0) -> None:
        super().__init__()
        self.up = nn.Linear(width, hidden)
        self.activation = activation()
        self.dropout = nn.Dropout(dropout)
        self.down = nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.dropout(self.activation(self.up(x))))


class Float32Linear(nn.Linear):
    """A linear layer that mixed precision leaves alone, for scores and coordinates."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.to(self.weight.dtype))


class MLP(nn.Module):
    """Linear layers through the given widths, with ReLU between. The last one computes in fp32.

    Args:
        *widths: Of the input, of each hidden layer, and of the output.
    """

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(widths[:-1]))
        self.out = Float32Linear(widths[-2], widths[-1])

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.hidden:
            x = layer(x).relu()
        return self.out(x)


def start_constant(layer: nn.Linear, value: float = 0.0) -> None:
    """Make a layer give `value` for any input, until it is trained."""
    nn.init.zeros_(layer.weight)
    nn.init.constant_(layer.bias, value)
