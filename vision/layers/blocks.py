"""Encoder and decoder blocks, pre-norm or post-norm."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision.layers.attention import MultiHeadAttention
from vision.layers.feed_forward import FeedForward


class Residual(nn.Module):
    """What surrounds a sublayer: norm, dropout, layer scale, stochastic depth and the skip connection."""

    def __init__(
        self,
        width: int,
        pre_norm: bool = True,
        dropout: float = 0.0,
        drop_path: float = 0.0,
        layer_scale: float | None = None,
        eps: float = 1e-5,
    ) -> None:
        super().__init__()
        self.pre_norm, self.dropout, self.drop_path = pre_norm, dropout, drop_path
        self.norm = nn.LayerNorm(width, eps)
        self.scale = None if layer_scale is None else nn.Parameter(torch.full((width,), layer_scale))

    def forward(self, x: Tensor, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        update = F.dropout(sublayer(self.norm(x) if self.pre_norm else x), self.dropout, self.training)
        if self.scale is not None:
            update = update * self.scale.to(update.dtype)
        if self.training and self.drop_path:
            update = update * F.dropout(update.new_ones(len(x), *[1] * (x.ndim - 1)), self.drop_path)
        return x + update if self.pre_norm else self.norm(x + update)


def placed(x: Tensor, positions: Tensor | None) -> Tensor:
    return x if positions is None else x + positions


class EncoderBlock(nn.Module):
    """Self-attention, then feed-forward. `positions` are added to queries and keys but not to values, as in DETR."""

    def __init__(
        self,
        width: int,
        heads: int,
        hidden: int | None = None,
        *,
        pre_norm: bool = True,
        activation: type[nn.Module] = nn.GELU,
        dropout: float = 0.0,
        drop_path: float = 0.0,
        layer_scale: float | None = None,
        eps: float = 1e-5,
    ) -> None:
        super().__init__()
        self.attention = MultiHeadAttention(width, heads)
        self.around_attention = Residual(width, pre_norm, dropout, drop_path, layer_scale, eps)
        self.feed_forward = FeedForward(width, hidden or 4 * width, activation)
        self.around_feed_forward = Residual(width, pre_norm, dropout, drop_path, layer_scale, eps)

    def forward(
        self, x: Tensor, *, positions: Tensor | None = None, padding: Tensor | None = None, causal: bool = False
    ) -> Tensor:
        def attend(x: Tensor) -> Tensor:
            return self.attention(placed(x, positions), value=x, padding=padding, causal=causal)

        return self.around_feed_forward(self.around_attention(x, attend), self.feed_forward)


class DecoderBlock(nn.Module):
    """Self-attention, cross-attention to `memory`, then feed-forward."""

    def __init__(
        self,
        width: int,
        heads: int,
        hidden: int | None = None,
        *,
        pre_norm: bool = True,
        activation: type[nn.Module] = nn.GELU,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.attention = MultiHeadAttention(width, heads)
        self.around_attention = Residual(width, pre_norm, dropout)
        self.cross_attention = MultiHeadAttention(width, heads)
        self.around_cross_attention = Residual(width, pre_norm, dropout)
        self.feed_forward = FeedForward(width, hidden or 4 * width, activation)
        self.around_feed_forward = Residual(width, pre_norm, dropout)

    def forward(
        self,
        x: Tensor,
        memory: Tensor,
        *,
        positions: Tensor | None = None,
        memory_positions: Tensor | None = None,
        padding: Tensor | None = None,
        memory_padding: Tensor | None = None,
        causal: bool = False,
    ) -> Tensor:
        def attend(x: Tensor) -> Tensor:
            return self.attention(placed(x, positions), value=x, padding=padding, causal=causal)

        def consult(x: Tensor) -> Tensor:
            keys = placed(memory, memory_positions)
            return self.cross_attention(placed(x, positions), keys, memory, padding=memory_padding)

        x = self.around_cross_attention(self.around_attention(x, attend), consult)
        return self.around_feed_forward(x, self.feed_forward)
