"""The two-stage deformable head."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision.layers import MLP
from vision.layers.deformable import DeformableDecoderBlock, Levels
from vision.layers.feed_forward import Float32Linear, start_constant
from vision.layers.norm import LayerNorm
from vision.layers.positions import sinusoidal_boxes
from vision.models.heads.denoising import Denoiser
from vision.models.heads.overlap import OverlapEmbedding
from vision.models.heads.proposals import RARE, Proposer
from vision.ops.boxes import move
from vision.structures import DenoisingQueries, Output, Predictions
from vision.utils.registry import register

_CELLS_PER_TRAINING_QUERY, _LEAST_TRAINING_QUERIES = 6, 300


@register("head", "deformable")
class DeformableHead(nn.Module):
    """Cells propose boxes, and a deformable decoder improves and rescores the best of them.

    Args:
        classes: The number of classes.
        levels: The number of feature levels.
        width: The width of the tokens.
        queries: The number of queries, and so the most objects in an image.
        layers: The number of decoder blocks.
        heads: The heads of self-attention.
        cross_heads: The heads of deformable cross-attention.
        hidden: The width inside the feed-forward layer.
        points: The points that each head reads on each level.
        dropout: The dropout rate on each sublayer's output.
        dense: A query is its cell's feature and the decoder adds to its cell's scores, so an untrained decoder
            passes the proposals on. Otherwise queries are learned and scored afresh, as in DINO and RF-DETR.
        refine: Each layer starts from the last one's boxes.
        groups: The sets of learned queries in training, each matched alone, as in Group DETR.
        denoising: The number of denoising queries in training.
    """

    def __init__(
        self,
        classes: int,
        levels: int,
        width: int,
        *,
        queries: int = 300,
        layers: int = 3,
        heads: int = 4,
        cross_heads: int = 8,
        hidden: int = 512,
        points: int = 4,
        dropout: float = 0.0,
        dense: bool = True,
        refine: bool = True,
        groups: int = 1,
        denoising: int = 0,
    ) -> None:
        super().__init__()
        self.width, self.queries, self.dense, self.refine = width, queries, dense, refine
        self.proposers = nn.ModuleList(Proposer(width, classes, dense) for _ in range(groups))
        self.place = MLP(2 * width, width, width)
        self.blocks = nn.ModuleList(
            DeformableDecoderBlock(width, heads, cross_heads, hidden, levels, points, dropout) for _ in range(layers)
        )
        self.norm = LayerNorm(width)
        self.classify = Float32Linear(width, classes)
        self.locate = MLP(width, width, width, 4)
        self.denoiser = Denoiser(width, classes, denoising) if denoising else None
        start_constant(self.locate.out)
        if dense:
            self.overlap = OverlapEmbedding(width)
            start_constant(self.classify)
        else:
            self.query_content = nn.Parameter(torch.randn(groups, queries, width))
            self.query_moves = nn.Parameter(torch.zeros(groups, queries, 4))
            nn.init.constant_(self.classify.bias, RARE)

    def forward(self, memory: Levels, denoising: DenoisingQueries | None = None) -> Output:
        """Propose and decode.

        Args:
            memory: The encoded levels, with tokens [B, S, width].
            denoising: What `denoiser.draw` made of the targets, in training.

        Returns:
            Logits [B, Q, classes] and boxes [B, Q, 4], as cx, cy, w, h in 0..1. In training, Q covers all groups.
        """
        groups = len(self.proposers) if self.training else 1
        x, start, proposals = self._select(memory, groups)
        count, mask = x.shape[1], None
        if self.denoiser and denoising:
            content, mask = self.denoiser(denoising, count)
            x = torch.cat([x, content.to(x.dtype)], 1)
            # These queries have no proposal whose scores the decoder could add to, so they start from the prior.
            prior = start.logits.new_full((*denoising.objects.shape, start.logits.shape[2]), RARE)
            start = _joined([start, Predictions(prior, denoising.boxes)])

        layers, latest, boxes = [], start, start.boxes
        for index, block in enumerate(self.blocks):
            if self.refine or index == 0:
                positions = self.place(sinusoidal_boxes(boxes, self.width)).to(x.dtype)
            if self.dense:
                overlaps = self.overlap(_part(latest, slice(count))).to(x.dtype)
                x = x + F.pad(overlaps, (0, 0, 0, x.shape[1] - count))
            x = block(x, positions, boxes, memory, groups, mask)
            features = self.norm(x)
            logits = self.classify(features)
            if self.dense:
                logits = logits + start.logits
            latest = Predictions(logits, move(boxes, self.locate(features)))
            layers.append(latest)
            if self.refine:
                boxes = latest.boxes.detach()

        *earlier, last = (_part(layer, slice(count)) for layer in layers)
        output = Output(last.logits, last.boxes, groups=groups)
        if self.training and self.dense:
            output.auxiliary, output.dense, output.shapes = earlier, proposals, memory.shapes
        elif self.training:
            output.auxiliary = [proposals, *earlier]
        if denoising:
            output.denoised = [_part(layer, slice(count, None)) for layer in layers]
            output.denoised_objects = denoising.objects
        return output

    def _select(self, memory: Levels, groups: int) -> tuple[Tensor, Predictions, Predictions]:
        """The queries' content, the boxes and logits that they start from, and the proposals to train."""
        count = self.queries
        if self.dense and self.training:  # a crop needs fewer queries than the whole image does
            count = min(count, max(memory.tokens.shape[1] // _CELLS_PER_TRAINING_QUERY, _LEAST_TRAINING_QUERIES))
        by_group = [propose(memory, count) for propose in self.proposers[:groups]]
        features, chosen, trained = zip(*by_group, strict=True)
        start = _joined(chosen)
        start = Predictions(start.logits.detach(), start.boxes.detach())
        if self.dense:
            return features[0], start, trained[0]
        batch, count, _ = features[0].shape
        content, moves = (table[:groups, :count].flatten(0, 1) for table in (self.query_content, self.query_moves))
        content = content.to(features[0].dtype).expand(batch, -1, -1)
        return content, Predictions(start.logits, move(start.boxes, moves)), _joined(trained)


def _joined(sets: Sequence[Predictions]) -> Predictions:
    return Predictions(torch.cat([one.logits for one in sets], 1), torch.cat([one.boxes for one in sets], 1))


def _part(whole: Predictions, queries: slice) -> Predictions:
    return Predictions(whole.logits[:, queries], whole.boxes[:, queries])
