"""Necks: from a backbone's maps to maps of the head's width."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision.layers import sinusoidal_2d
from vision.layers.deformable import DeformableEncoderBlock, Levels
from vision.layers.norm import ChannelNorm
from vision.utils.registry import register


class ConvNormAct(nn.Module):
    """A convolution that keeps the map's size, a `ChannelNorm` and SiLU."""

    def __init__(self, in_channels: int, out_channels: int, kernel: int, eps: float) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel, padding=kernel // 2, bias=False)
        self.norm = ChannelNorm(out_channels, eps)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.norm(self.conv(x)))


@register("neck", "linear")
class LinearNeck(nn.Module):
    """Only projects each level, as in DETR.

    Args:
        channels: Of each of the backbone's maps, from fine to coarse.
        width: The channels of the maps that come out.
    """

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.levels = len(channels)
        self.project = nn.ModuleList(nn.Conv2d(in_channels, width, 1) for in_channels in channels)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """For each of `maps`, [B, channels, H, W] -> [B, width, H, W]."""
        return [project(level) for project, level in zip(self.project, maps, strict=True)]


@register("neck", "pyramid")
class PyramidNeck(nn.Module):
    """Projects each level, adds the coarser one to it, and mixes neighbouring cells.

    Args:
        channels: Of each of the backbone's maps, from fine to coarse.
        width: The channels of the maps that come out.
        blocks: The `ConvNormAct` layers that mix each level.
        eps: Of the norms after the convolutions.
    """

    def __init__(self, channels: Sequence[int], width: int, blocks: int = 1, eps: float = 1e-5) -> None:
        super().__init__()
        self.levels = len(channels)
        self.project = nn.ModuleList(
            nn.Sequential(ChannelNorm(in_channels), nn.Conv2d(in_channels, width, 1)) for in_channels in channels
        )
        self.mix = nn.ModuleList(
            nn.Sequential(
                *(ConvNormAct(width, width, 3, eps) for _ in range(blocks)), nn.Conv2d(width, width, 3, padding=1)
            )
            for _ in channels
        )
        self.norm = nn.ModuleList(ChannelNorm(width) for _ in channels)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """For each of `maps`, [B, channels, H, W] -> [B, width, H, W]."""
        mixed: list[Tensor] = []
        for level in reversed(range(self.levels)):
            x = self.project[level](maps[level])
            if mixed:
                x = x + F.interpolate(mixed[0], x.shape[2:]).to(x.dtype)
            mixed.insert(0, self.norm[level](x + self.mix[level](x)))
        return mixed


@register("neck", "c2f")
class C2fNeck(nn.Module):
    """RF-DETR's projector: joins all maps, at the size of the first, into a single level.

    Args:
        channels: Of each of the backbone's maps, from fine to coarse.
        width: The channels of the maps that come out.
        blocks: The number of bottlenecks, of two convolutions each.
        eps: Of the norms after the convolutions.
    """

    levels = 1

    def __init__(self, channels: Sequence[int], width: int, blocks: int = 3, eps: float = 1e-6) -> None:
        super().__init__()
        half = width // 2
        self.enter = ConvNormAct(sum(channels), 2 * half, 1, eps)
        self.blocks = nn.ModuleList(
            nn.Sequential(ConvNormAct(half, half, 3, eps), ConvNormAct(half, half, 3, eps)) for _ in range(blocks)
        )
        self.leave = ConvNormAct((2 + blocks) * half, width, 1, eps)
        self.norm = ChannelNorm(width, 1e-6)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """All `maps` -> one map [B, width, H, W], in a list."""
        size = maps[0].shape[2:]
        joined = torch.cat([level if level.shape[2:] == size else F.interpolate(level, size) for level in maps], 1)
        parts = list(self.enter(joined).chunk(2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        return [self.norm(self.leave(torch.cat(parts, 1)))]


class DeformableEncoder(nn.Module):
    """Deformable DETR's encoder, which lets every cell read from all levels.

    Args:
        width: The width of the tokens.
        levels: The number of feature levels.
        layers: The number of blocks.
        heads: The number of attention heads. It must divide `width`.
        hidden: The width inside the feed-forward layer.
        points: The points that each head reads on each level.
    """

    def __init__(self, width: int, levels: int, layers: int, heads: int, hidden: int, points: int) -> None:
        super().__init__()
        self.points = points
        self.level_embedding = nn.Parameter(torch.randn(levels, width))
        self.blocks = nn.ModuleList(DeformableEncoderBlock(width, heads, hidden, levels, points) for _ in range(layers))

    def forward(self, memory: Levels) -> Levels:
        """The levels of `memory`, with new tokens [B, S, width]."""
        tokens, cells = memory.tokens, memory.cells()
        positions = torch.cat(
            [
                sinusoidal_2d(*shape, tokens.shape[2], tokens.device) + embedding
                for shape, embedding in zip(memory.shapes, self.level_embedding, strict=True)
            ]
        ).to(tokens.dtype)
        # Boxes of this size make an offset of 1 one cell of the level that is read.
        sizes = torch.stack([level[0, 2:] for level in cells]) * (2 * self.points)  # [levels, 2]
        boxes = torch.cat(torch.broadcast_tensors(torch.cat(cells)[:, None, :2], sizes), -1)  # [S, levels, 4]
        for block in self.blocks:
            memory = block(memory, positions, boxes[None])
        return memory
