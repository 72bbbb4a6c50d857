"""Swin Transformer (Liu et al., 2021) for inputs of any size. Maps are [B, H, W, C] inside."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from vision.backbones.base import Backbone, chosen_strides, drop_path_rates
from vision.layers import FeedForward, Residual
from vision.layers.attention import head_width
from vision.ops.windows import window_attention
from vision.utils.registry import register


class WindowAttention(nn.Module):
    """Self-attention inside square windows, which `shifted` moves by half their side."""

    def __init__(self, width: int, heads: int, window: int, shifted: bool) -> None:
        super().__init__()
        head_width(width, heads)
        self.window, self.shift = window, window // 2 if shifted else 0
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
    def __init__(self, width: int, heads: int, window: int, shifted: bool, drop_path: float) -> None:
        super().__init__()
        self.attention = WindowAttention(width, heads, window, shifted)
        self.around_attention = Residual(width, drop_path=drop_path)
        self.feed_forward = FeedForward(width, 4 * width)
        self.around_feed_forward = Residual(width, drop_path=drop_path)

    def forward(self, x: Tensor) -> Tensor:
        return self.around_feed_forward(self.around_attention(x, self.attention), self.feed_forward)


class PatchEmbedding(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(3, width, 4, stride=4)
        self.norm = nn.LayerNorm(width)

    def forward(self, images: Tensor) -> Tensor:
        return self.norm(self.project(images).permute(0, 2, 3, 1))


class PatchMerging(nn.Module):
    """Halves height and width, and doubles the channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * width)
        self.project = nn.Linear(4 * width, 2 * width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] % 2 or x.shape[2] % 2:
            x = F.pad(x, (0, 0, 0, x.shape[2] % 2, 0, x.shape[1] % 2))
        return self.project(self.norm(rearrange(x, "b (h y) (w x) c -> b h w (x y c)", y=2, x=2)))


@register("backbone", "swin")
class Swin(Backbone):
    """Returns the stages' outputs as they are, with no final norm. Stages past the last stride are not built."""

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
        self.strides = chosen_strides(strides, [4 << stage for stage in range(len(depths))])
        self.channels = [width * stride // 4 for stride in self.strides]
        rates = iter(drop_path_rates(drop_path, sum(depths)))
        self.layers = nn.ModuleList()
        for stage, depth in enumerate(depths):
            if 4 << stage <= self.strides[-1]:
                entry = PatchMerging(width << (stage - 1)) if stage else PatchEmbedding(width)
                blocks = [
                    SwinBlock(width << stage, heads[stage], window, i % 2 == 1, next(rates)) for i in range(depth)
                ]
                self.layers.append(nn.Sequential(entry, *blocks))

    def stages(self) -> list[list[nn.Module]]:
        return [list(stage.children()) for stage in self.layers]

    def forward(self, images: Tensor) -> list[Tensor]:
        x, maps = images, []
        for stage, layers in enumerate(self.stages()):
            for layer in layers:
                x = self.run(layer, x)
            if 4 << stage in self.strides:
                maps.append(x.permute(0, 3, 1, 2))
        return maps
