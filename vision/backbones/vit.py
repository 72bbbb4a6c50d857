"""Vision Transformer (Dosovitskiy et al., 2021) for inputs of any size, with the additions of DINOv2 and RF-DETR."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn

from vision.backbones.base import Backbone, drop_path_rates
from vision.layers import EncoderBlock
from vision.layers.norm import LayerNorm
from vision.utils.registry import register

_STAGES = 4


class ViTEmbedding(nn.Module):
    """Projects patches and adds their positions. It also holds the CLS and register tokens."""

    def __init__(self, width: int, patch: int, grid: int, registers: int, antialias: bool) -> None:
        super().__init__()
        self.patch, self.grid, self.antialias = patch, grid, antialias
        self.project = nn.Linear(3 * patch**2, width)
        self.positions = nn.Parameter(torch.randn(grid**2, width) * 0.02)
        self.prefix = nn.Parameter(torch.randn(1 + registers, width) * 0.02)  # CLS, then the registers

    def forward(self, images: Tensor) -> Tensor:
        """[B, rows, columns, width]. Pixels past the last whole patch are left out."""
        rows, columns = (side // self.patch for side in images.shape[2:])
        images = images[..., : rows * self.patch, : columns * self.patch]
        x = self.project(rearrange(images, "b c (h y) (w x) -> b h w (c y x)", h=rows, w=columns))
        positions: Tensor = rearrange(self.positions, "(h w) c -> 1 c h w", h=self.grid)
        if (rows, columns) != (self.grid, self.grid):
            positions = F.interpolate(positions, (rows, columns), mode="bicubic", antialias=self.antialias)
        return x + positions.permute(0, 2, 3, 1).to(x.dtype)


@register("backbone", "vit")
class ViT(Backbone):
    """A Vision Transformer. It returns patch tokens, through the final norm, as maps at the patch's stride.

    Args:
        width: The width of the tokens.
        depth: The number of blocks.
        heads: The number of attention heads. It must divide `width`.
        patch: A patch's side, in pixels.
        grid: The side of the learned positions, in patches.
        hidden: The width inside the feed-forward layer; by default 4 * `width`.
        registers: The number of register tokens.
        layer_scale: The first value of a learned scale on each sublayer's output, or None for no scale.
        eps: Of the layer norms.
        antialias: Whether the weights' authors antialias when they resample the positions.
        windows: The map is cut into so many windows each way, each with its own CLS token.
        global_blocks: The blocks that attend across windows; by default every third.
        outputs: The blocks after which a map is returned; by default the last.
        drop_path: The rate of stochastic depth in the last block.
    """

    def __init__(
        self,
        width: int,
        depth: int,
        heads: int,
        patch: int = 16,
        grid: int = 14,
        hidden: int | None = None,
        registers: int = 0,
        layer_scale: float | None = None,
        eps: float = 1e-6,
        antialias: bool = True,
        windows: int = 1,
        global_blocks: Sequence[int] | None = None,
        outputs: Sequence[int] | None = None,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        self.plain, self.windows = outputs is None, windows
        self.global_blocks = set(range(2, depth, 3) if global_blocks is None else global_blocks)
        self.outputs = list(outputs or [depth - 1])
        self.channels, self.strides = [width] * len(self.outputs), [patch] * len(self.outputs)
        self.embedding = ViTEmbedding(width, patch, grid, registers, antialias)
        self.blocks = nn.ModuleList(
            EncoderBlock(width, heads, hidden, drop_path=rate, layer_scale=layer_scale, eps=eps)
            for rate in drop_path_rates(drop_path, depth)
        )
        self.norm = LayerNorm(width, eps)

    def stages(self) -> list[list[nn.Module]]:
        cuts = [len(self.blocks) * stage // _STAGES for stage in range(_STAGES + 1)]
        stages = [list(self.blocks[cuts[stage] : cuts[stage + 1]]) for stage in range(_STAGES)]
        return [[self.embedding, *stages[0]], *stages[1:-1], [*stages[-1], self.norm]]

    def forward(self, images: Tensor) -> list[Tensor]:
        patch = self.embedding.patch
        if not self.plain and any(side % patch for side in images.shape[2:]):  # a head expects maps of the whole image
            images = F.interpolate(images, [side + -side % patch for side in images.shape[2:]], mode="bilinear")
        return self._encode(images)[1]

    def cls_embedding(self, images: Tensor) -> Tensor:
        """[B, width] after the final norm; with windows, the mean of their CLS tokens."""
        return self._encode(images)[0]

    def _encode(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        x = self.embedding(images)
        batch, rows, columns, _ = x.shape
        n = self.windows
        if rows % n or columns % n:
            x = F.pad(x, (0, 0, 0, -columns % n, 0, -rows % n))
        window_rows, prefix = x.shape[1] // n, self.embedding.prefix.to(x.dtype)
        x = rearrange(x, "b (i h) (j w) c -> (b i j) (h w) c", i=n, j=n)
        x = torch.cat([repeat(prefix, "p c -> b p c", b=len(x)), x], 1)  # [B * windows, prefix + patches, width]

        maps = []
        for index, block in enumerate(self.blocks):
            tokens = x.reshape(batch, -1, x.shape[2]) if index in self.global_blocks else x
            x = self.run(block, tokens).reshape(x.shape)
            if index in self.outputs:
                patches = self.norm(x[:, len(prefix) :])
                patches = rearrange(patches, "(b i j) (h w) c -> b (i h) (j w) c", i=n, j=n, h=window_rows)
                maps.append(patches[:, :rows, :columns].permute(0, 3, 1, 2))
        return self.norm(x[:, 0]).unflatten(0, (batch, -1)).mean(1), maps
