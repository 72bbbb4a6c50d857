"""Multi-scale deformable attention, and the blocks built on it."""

import math
from dataclasses import dataclass

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from vision.layers.attention import MultiHeadAttention, head_width
from vision.layers.blocks import Residual
from vision.layers.feed_forward import FeedForward, start_constant
from vision.ops import deformable_attention


@dataclass
class Levels:
    """Feature maps flattened into one sequence.

    Args:
        tokens: [B, S, width], level after level and row after row.
        shapes: The height and width of each level.
    """

    tokens: Tensor  # [B, S, width]
    shapes: list[tuple[int, int]]

    @classmethod
    def of(cls, maps: list[Tensor]) -> "Levels":
        """From maps [B, width, H, W]."""
        tokens = torch.cat([rearrange(level, "b c h w -> b (h w) c") for level in maps], 1)
        return cls(tokens, [(level.shape[2], level.shape[3]) for level in maps])

    def cells(self) -> list[Tensor]:
        """For each level, its cells as [h * w, 4] boxes: cx, cy, w, h in 0..1."""
        boxes = []
        for height, width in self.shapes:
            rows, columns = ((torch.arange(n, device=self.tokens.device) + 0.5) / n for n in (height, width))
            y, x = torch.cartesian_prod(rows, columns).unbind(-1)
            boxes.append(torch.stack([x, y, torch.full_like(x, 1 / width), torch.full_like(y, 1 / height)], -1))
        return boxes


class DeformableAttention(nn.Module):
    """Each query reads a few points on every level, placed relative to its box.

    Args:
        width: The width of the tokens.
        heads: The number of attention heads. It must divide `width`.
        levels: The number of feature levels.
        points: The points that each head reads on each level.
    """

    def __init__(self, width: int, heads: int, levels: int, points: int) -> None:
        super().__init__()
        self.depth, self.layout = head_width(width, heads), (heads, levels, points)
        self.offsets = nn.Linear(width, heads * levels * points * 2)
        self.weights = nn.Linear(width, heads * levels * points)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)

        # At first each head looks along its own ray, with its points spread from the centre to the box's edge.
        angles = torch.arange(heads) * (2 * math.pi / heads)
        rays = torch.stack([angles.cos(), angles.sin()], -1)
        rays = rays / rays.abs().amax(-1, keepdim=True)
        spread = rays[:, None, None] * torch.arange(1, points + 1)[:, None]
        start_constant(self.weights)
        nn.init.zeros_(self.offsets.weight)
        self.offsets.bias = nn.Parameter(spread.repeat(1, levels, 1, 1).flatten())

    def forward(self, queries: Tensor, boxes: Tensor, memory: Levels) -> Tensor:
        """Read `memory` around the boxes.

        Args:
            queries: [B, Q, width].
            boxes: [B or 1, Q, levels or 1, 4]: cx, cy, w, h in 0..1.
            memory: The levels to read.

        Returns:
            [B, Q, width].
        """
        value = self.value(memory.tokens).unflatten(-1, (-1, self.depth))
        return self.out(deformable_attention(value, memory.shapes, *self.samples(queries, boxes)))

    def samples(self, queries: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """The locations [B, Q, heads, levels, points, 2] that the queries read, and their weights."""
        heads, levels, points = self.layout
        # Both are arranged to give the arithmetic a long last axis: a CPU is several times slower on a short one.
        weights = self.weights(queries).view(-1, levels * points).T.float().softmax(0).T
        centres, sizes = (
            repeat(part.expand(-1, -1, levels, -1), "b q l xy -> b q 1 (l p xy)", p=points)
            for part in boxes.chunk(2, -1)
        )
        offsets = self.offsets(queries).unflatten(-1, (heads, -1)).float()
        locations = torch.addcmul(centres, offsets, sizes / (2 * points))

        layout = *queries.shape[:2], *self.layout
        return locations.view(*layout, 2), weights.reshape(layout)


class DeformableEncoderBlock(nn.Module):
    """Post-norm deformable self-attention among the cells of all levels, then feed-forward.

    Args:
        width: The width of the tokens.
        heads: The number of attention heads. It must divide `width`.
        hidden: The width inside the feed-forward layer.
        levels: The number of feature levels.
        points: The points that each head reads on each level.
    """

    def __init__(self, width: int, heads: int, hidden: int, levels: int, points: int) -> None:
        super().__init__()
        self.attention = DeformableAttention(width, heads, levels, points)
        self.around_attention = Residual(width, pre_norm=False)
        self.feed_forward = FeedForward(width, hidden, nn.ReLU)
        self.around_feed_forward = Residual(width, pre_norm=False)

    def forward(self, memory: Levels, positions: Tensor, boxes: Tensor) -> Levels:
        """Update the tokens [B, S, width], given their `positions` [S, width] and `boxes` [1, S, levels, 4]."""
        x = self.around_attention(memory.tokens, lambda x: self.attention(x + positions, boxes, memory))
        return Levels(self.around_feed_forward(x, self.feed_forward), memory.shapes)


class DeformableDecoderBlock(nn.Module):
    """Post-norm self-attention, deformable cross-attention around each query's box, then feed-forward.

    Args:
        width: The width of the tokens.
        heads: The heads of self-attention.
        cross_heads: The heads of deformable cross-attention.
        hidden: The width inside the feed-forward layer.
        levels: The number of feature levels.
        points: The points that each head reads on each level.
        dropout: The dropout rate on each sublayer's output.
    """

    def __init__(
        self, width: int, heads: int, cross_heads: int, hidden: int, levels: int, points: int, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.attention = MultiHeadAttention(width, heads)
        self.around_attention = Residual(width, False, dropout)
        self.cross_attention = DeformableAttention(width, cross_heads, levels, points)
        self.around_cross_attention = Residual(width, False, dropout)
        self.feed_forward = FeedForward(width, hidden, nn.ReLU)
        self.around_feed_forward = Residual(width, False, dropout)

    def forward(
        self, x: Tensor, positions: Tensor, boxes: Tensor, memory: Levels, groups: int = 1, mask: Tensor | None = None
    ) -> Tensor:
        """Update the queries.

        Args:
            x: [B, Q, width].
            positions: [B, Q, width], added to queries and keys.
            boxes: [B, Q, 4]: cx, cy, w, h in 0..1.
            memory: The levels to read.
            groups: The queries are so many equal runs that do not see each other.
            mask: True where a key is hidden within a run, as for `MultiHeadAttention`.

        Returns:
            [B, Q, width].
        """

        def attend(x: Tensor) -> Tensor:
            keys, values = (rearrange(t, "b (g n) c -> (b g) n c", g=groups) for t in (x + positions, x))
            return rearrange(self.attention(keys, value=values, mask=mask), "(b g) n c -> b (g n) c", g=groups)

        x = self.around_attention(x, attend)
        x = self.around_cross_attention(x, lambda x: self.cross_attention(x + positions, boxes[:, :, None], memory))
        return self.around_feed_forward(x, self.feed_forward)
