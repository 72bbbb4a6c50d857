"""Tell each query how far a stronger one already covers its box.

Under one-to-one matching a decoder must learn to silence duplicates. From attention alone that takes tens of thousands
of steps; given these overlaps as an input, it takes hundreds. No box is removed and there is no threshold.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision.boxes import iou
from vision.layers import MLP
from vision.structures import Predictions


class RivalEmbedding(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = MLP(4, width, width)

    def forward(self, queries: Predictions) -> Tensor:
        """[B, Q, width]."""
        with torch.no_grad(), torch.autocast(queries.boxes.device.type, enabled=False):
            chances = queries.logits.sigmoid()
            score, kind = chances.amax(-1), F.normalize(chances, dim=-1)
            stronger = score[:, None] > score[:, :, None]  # [B, query, rival]
            overlap = iou(queries.boxes[:, :, None], queries.boxes[:, None]) * stronger
            alike = overlap * (kind @ kind.mT)
            clues = torch.stack([overlap.amax(-1), alike.amax(-1), (alike * score[:, None]).amax(-1), score], -1)
        return self.embed(8 * clues - 4)
