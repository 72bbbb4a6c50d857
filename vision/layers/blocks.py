"""Encoder and decoder blocks, pre-norm or post-norm."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision.layers.attention import MultiHeadAttention
from vision.layers.feed_forward import FeedForward
from vision.layers.norm import LayerNorm


class Residual(nn.Module):
    """What surrounds a sublayer: norm, dropout, layer scale, stochastic depth and the skip connection.

    Args:
        width: The width of the tokens.
        pre_norm: Normalise each sublayer's input. Otherwise its sum with the skip connection is normalised.
        dropout: The dropout rate on each sublayer's output.
        drop_path: The probability that training skips a sublayer for a sample.
        layer_scale: The first value of a learned scale on each sublayer's output, or None for no scale.
        eps: Of the layer norm.
    """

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
        self.norm = LayerNorm(width, eps)
        self.scale = None if layer_scale is None else nn.Parameter(torch.full((width,), layer_scale))

    def forward(self, x: Tensor, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply `sublayer`, which must keep the shape, to `x` [B, ..., width]."""
        update = sublayer(self.norm(x) if self.pre_norm else x)
        update = F.dropout(update, self.dropout, self.training)
        if self.scale is not None:
            update = update * self.scale.to(update.dtype)
        if self.training and self.drop_path:
            one_per_sample = (len(x),) + (1,) * (x.ndim - 1)
            update = update * F.dropout(update.new_ones(one_per_sample), self.drop_path)
        return x + update if self.pre_norm else self.norm(x + update)


def with_positions(x: Tensor, positions: Tensor | None) -> Tensor:
    """`x` plus `positions`, if there are any."""
    return x if positions is None else x + positions


class EncoderBlock(nn.Module):
    """Self-attention, then feed-forward.

    Args:
        width: The width of the tokens.
        heads: The number of attention heads. It must divide `width`.
        hidden: The width inside the feed-forward layer; by default 4 * `width`.
        pre_norm: Normalise each sublayer's input. Otherwise its sum with the skip connection is normalised.
        activation: The class of the feed-forward layer's activation.
        dropout: The dropout rate on each sublayer's output.
        drop_path: The probability that training skips a sublayer for a sample.
        layer_scale: The first value of a learned scale on each sublayer's output, or None for no scale.
        eps: Of the layer norms.
    """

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
        """Update the tokens.

        Args:
            x: [B, N, width].
            positions: [N, width] or [B, N, width], added to queries and keys but not to values, as in DETR.
            padding: [B, N], True where a token is hidden.
            causal: Hide from each token those after it.

        Returns:
            [B, N, width].
        """

        def attend(x: Tensor) -> Tensor:
            return self.attention(with_positions(x, positions), value=x, padding=padding, causal=causal)

        return self.around_feed_forward(self.around_attention(x, attend), self.feed_forward)


class DecoderBlock(nn.Module):
    """Self-attention, cross-attention to `memory`, then feed-forward.

    Args:
        width: The width of the tokens.
        heads: The number of attention heads. It must divide `width`.
        hidden: The width inside the feed-forward layer; by default 4 * `width`.
        pre_norm: Normalise each sublayer's input. Otherwise its sum with the skip connection is normalised.
        activation: The class of the feed-forward layer's activation.
        dropout: The dropout rate on each sublayer's output.
    """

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
        """Update the queries.

        Args:
            x: [B, N, width].
            memory: [B, S, width], the encoder's tokens.
            positions: [N, width] or [B, N, width], added to queries and keys but not to values, as in DETR.
            memory_positions: [S, width] or [B, S, width], added to the keys of `memory`.
            padding: [B, N], True where a token is hidden.
            memory_padding: [B, S], likewise.
            causal: Hide from each token those after it.

        Returns:
            [B, N, width].
        """

        def attend(x: Tensor) -> Tensor:
            return self.attention(with_positions(x, positions), value=x, padding=padding, causal=causal)

        def cross_attend(x: Tensor) -> Tensor:
            keys = with_positions(memory, memory_positions)
            return self.cross_attention(with_positions(x, positions), keys, memory, padding=memory_padding)

        x = self.around_cross_attention(self.around_attention(x, attend), cross_attend)
        return self.around_feed_forward(x, self.feed_forward)
