"""The encoder-decoder of the original DETR (Carion et al., 2020)."""

from typing import Any

import torch
from torch import nn

from vision.layers import MLP, DecoderBlock, EncoderBlock, sinusoidal_2d
from vision.layers.deformable import Levels
from vision.layers.feed_forward import Float32Linear
from vision.layers.norm import LayerNorm
from vision.structures import Output, Predictions
from vision.utils.registry import register


@register("head", "classic")
class ClassicHead(nn.Module):
    """Learned queries attend to every cell. The last logit means 'no object'.

    Args:
        classes: The number of classes.
        levels: The number of feature levels. Every head is given it; this one takes any.
        width: The width of the tokens.
        queries: The number of queries, and so the most objects in an image.
        encoder_layers: The number of encoder blocks.
        layers: The number of decoder blocks.
        heads: The number of attention heads. It must divide `width`.
        hidden: The width inside the feed-forward layer.
        dropout: The dropout rate on each sublayer's output.
    """

    def __init__(
        self,
        classes: int,
        levels: int,
        width: int,
        *,
        queries: int = 300,
        encoder_layers: int = 2,
        layers: int = 2,
        heads: int = 4,
        hidden: int = 512,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        style: dict[str, Any] = {"pre_norm": False, "activation": nn.ReLU, "dropout": dropout}
        self.encoder = nn.ModuleList(EncoderBlock(width, heads, hidden, **style) for _ in range(encoder_layers))
        self.decoder = nn.ModuleList(DecoderBlock(width, heads, hidden, **style) for _ in range(layers))
        self.query_positions = nn.Parameter(torch.randn(queries, width))
        self.norm = LayerNorm(width)
        self.classify = Float32Linear(width, classes + 1)
        self.locate = MLP(width, width, width, 4)

    def forward(self, memory: Levels) -> Output:
        """From `memory.tokens` [B, S, width], logits [B, queries, classes + 1] and boxes [B, queries, 4]."""
        cells = memory.tokens
        batch, _, width = cells.shape
        positions = torch.cat([sinusoidal_2d(*shape, width, cells.device) for shape in memory.shapes]).to(cells.dtype)
        for block in self.encoder:
            cells = block(cells, positions=positions)

        x = self.query_positions.new_zeros(batch, *self.query_positions.shape)
        layers = []
        for block in self.decoder:
            x = block(x, cells, positions=self.query_positions, memory_positions=positions)
            if self.training or block is self.decoder[-1]:
                features = self.norm(x)
                layers.append(Predictions(self.classify(features), self.locate(features).sigmoid()))
        return Output(layers[-1].logits, layers[-1].boxes, auxiliary=layers[:-1], softmax=True)
