"""The first stage of the deformable head: every cell proposes a box, and the best become queries."""

import math

import torch
from torch import Tensor, nn

from vision.layers import MLP
from vision.layers.deformable import Levels
from vision.layers.feed_forward import Float32Linear, start_constant
from vision.layers.norm import LayerNorm
from vision.ops.boxes import move
from vision.structures import Predictions

RARE = -math.log(99)  # the logit of 1%: nearly everything is background
_DENSE_ANCHOR_CELLS = 4.0
_SPARSE_ANCHOR_SIDE = 0.05  # of the image, doubling with each level
_SPARSE_MARGIN = 0.01


class Proposer(nn.Module):
    """Scores every cell, and moves an anchor on it to a box.

    Args:
        width: The width of the tokens.
        classes: The number of classes.
        dense: All proposals are trained, several to an object. Otherwise only the chosen ones are, as in RF-
            DETR.
    """

    def __init__(self, width: int, classes: int, dense: bool) -> None:
        super().__init__()
        self.dense = dense
        self.project = nn.Linear(width, width)
        self.norm = LayerNorm(width)
        self.classify = Float32Linear(width, classes)
        self.locate = MLP(width, width, width, 4)
        nn.init.constant_(self.classify.bias, RARE)
        start_constant(self.locate.out)

    def forward(self, memory: Levels, count: int) -> tuple[Tensor, Predictions, Predictions]:
        """The best cells' features [B, count, width] and proposals, best first; then the proposals to train."""
        features = self.norm(self.project(memory.tokens))
        logits, anchors = self.classify(features), self._anchors(memory)
        scores = logits.detach().amax(-1)
        if not self.dense:
            at_edge = ((anchors <= _SPARSE_MARGIN) | (anchors >= 1 - _SPARSE_MARGIN)).any(-1)
            scores = scores.masked_fill(at_edge, -torch.inf)
        best = scores.topk(min(count, scores.shape[1])).indices

        def chosen(values: Tensor) -> Tensor:
            return values.gather(1, best[..., None].expand(-1, -1, values.shape[2]))

        if self.dense and self.training:
            every = Predictions(logits, move(anchors, self.locate(features)))
            return chosen(features), Predictions(chosen(logits), chosen(every.boxes)), every
        features = chosen(features)
        proposals = Predictions(chosen(logits), move(anchors[best], self.locate(features)))
        return features, proposals, proposals

    def _anchors(self, memory: Levels) -> Tensor:
        anchors = memory.cells()
        for level, cells in enumerate(anchors):
            if self.dense:
                cells[:, 2:] = cells[:, 2:] * _DENSE_ANCHOR_CELLS
            else:
                cells[:, 2:] = _SPARSE_ANCHOR_SIDE * 2**level
        return torch.cat(anchors)
