"""Swin Transformer (Liu et al., 2021) for inputs of any size. Maps are [B, H, W, C] inside."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from vision.backbones.base import Backbone, chosen_strides, drop_path_rates
from vision.layers import FeedForward, Residual
from vision.layers.attention import head_width
from vision.layers.norm import LayerNorm
from vision.ops.windows import window_attention
from vision.utils.registry import register


class WindowAttention(nn.Module):
    """Self-attention inside square windows, which `shifted` moves by half their side."""

    def __init__(self, width: int, heads: int, window: int, shifted: bool) -> None:
        super().__init__()
        head_width(width, heads)
        self.window = window
        self.shift = window // 2 if shifted else 0
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.relative_bias = nn.Parameter(torch.randn((2 * window - 1) ** 2, heads) * 0.02)

    def forward(self, x: Tensor) -> Tensor:
        # A cell past the edge holds zeros, so its query, key and value are the layer's bias.
        return self.out(window_attention(self.qkv(x), self.qkv.bias, self._position_bias(), self.window, self.shift))

    def _position_bias(self) -> Tensor:
        """[heads, N, N] for the N cells of a window."""
        steps, span = torch.arange(self.window, device=self.relative_bias.device), 2 * self.window - 1
        cells = (steps[:, None] * span + steps).flatten()  # numbered so that a difference names an offset
        pairs = cells[:, None] - cells + span**2 // 2
        return self.relative_bias.index_select(0, pairs.flatten()).T.unflatten(1, pairs.shape)


class SwinBlock(nn.Module):
    """Window attention, then feed-forward, on [B, H, W, width]."""

    def __init__(self, width: int, heads: int, window: int, shifted: bool, drop_path: float) -> None:
        super().__init__()
        self.attention = WindowAttention(width, heads, window, shifted)
        self.around_attention = Residual(width, drop_path=drop_path)
        self.feed_forward = FeedForward(width, 4 * width)
        self.around_feed_forward = Residual(width, drop_path=drop_path)

    def forward(self, x: Tensor) -> Tensor:
        return self.around_feed_forward(self.around_attention(x, self.attention), self.feed_forward)


class PatchEmbedding(nn.Module):
    """Images [B, 3, H, W] -> [B, H / 4, W / 4, width]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(3, width, 4, stride=4)
        self.norm = LayerNorm(width)

    def forward(self, images: Tensor) -> Tensor:
        return self.norm(self.project(images).permute(0, 2, 3, 1))


class PatchMerging(nn.Module):
    """Halves height and width, and doubles the channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = LayerNorm(4 * width)
        self.project = nn.Linear(4 * width, 2 * width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] % 2 or x.shape[2] % 2:
            x = F.pad(x, (0, 0, 0, x.shape[2] % 2, 0, x.shape[1] % 2))
        return self.project(self.norm(rearrange(x, "b (h y) (w x) c -> b h w (x y c)", y=2, x=2)))


@register("backbone", "swin")
class Swin(Backbone):
    """A Swin Transformer. It returns the stages' outputs as they are, with no final norm.

    Args:
        width: The channels of the first stage. Each later one doubles them.
        depths: The number of blocks in each stage.
        heads: The number of attention heads in each stage.
        window: The side of an attention window, in cells.
        strides: The strides of the maps to return; by default all. Stages past the last one are not built.
        drop_path: The rate of stochastic depth in the last block.
    """

    def __init__(
        self,
        width: int,
        depths: Sequence[int],
        heads: Sequence[int],
        window: int = 7,
        strides: Sequence[int] | None = None,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        self.strides = chosen_strides(strides, [4 * 2**stage for stage in range(len(depths))])
        self.channels = [width * stride // 4 for stride in self.strides]
        rates = iter(drop_path_rates(drop_path, sum(depths)))
        self.layers = nn.ModuleList()
        for stage, depth in enumerate(depths):
            if 4 * 2**stage > self.strides[-1]:
                break
            channels = width * 2**stage
            entry = PatchMerging(channels // 2) if stage else PatchEmbedding(channels)
            blocks = [SwinBlock(channels, heads[stage], window, index % 2 == 1, next(rates)) for index in range(depth)]
            self.layers.append(nn.Sequential(entry, *blocks))

    def stages(self) -> list[list[nn.Module]]:
        return [list(stage.children()) for stage in self.layers]

    def forward(self, images: Tensor) -> list[Tensor]:
        x, maps = images, []
        for stage, layers in enumerate(self.stages()):
            for layer in layers:
                x = self.run(layer, x)
            if 4 * 2**stage in self.strides:
                maps.append(x.permute(0, 3, 1, 2))
        return maps
