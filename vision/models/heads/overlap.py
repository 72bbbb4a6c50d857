"""Tell each query how far a stronger one already covers its box.

Under one-to-one matching a decoder must learn to silence duplicates. From attention alone that takes tens of thousands
of steps; given these overlaps as an input, it takes hundreds. No box is removed and there is no threshold.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision.layers import MLP
from vision.ops.boxes import iou, to_corners
from vision.structures import Predictions


class OverlapEmbedding(nn.Module):
    """Embeds a query's score and its largest IoUs with stronger queries.

    Args:
        width: The width of the tokens.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = MLP(4, width, width)

    def forward(self, queries: Predictions) -> Tensor:
        """From logits [B, Q, classes] and boxes [B, Q, 4], a vector [B, Q, width] to add to each query."""
        with torch.no_grad(), torch.autocast(queries.boxes.device.type, enabled=False):
            probs, corners = queries.logits.sigmoid(), to_corners(queries.boxes)
            score, direction = probs.amax(-1), F.normalize(probs, dim=-1)
            is_stronger = score[:, None] > score[:, :, None]  # [B, query, other query]
            overlap = iou(corners[:, :, None], corners[:, None]) * is_stronger
            same_class = overlap * (direction @ direction.mT)  # weighed by the cosine of the class scores
            confident = same_class * score[:, None]
            features = torch.stack([overlap.amax(-1), same_class.amax(-1), confident.amax(-1), score], -1)
        return self.embed(8 * features - 4)  # from 0..1 to -4..4, so that a fresh layer responds to them
