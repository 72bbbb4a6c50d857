"""A box loss for tiny objects, whose IoU falls to zero when a box is only a few pixels off.

viper-detr train detr_swin --data DATA --plugin examples/wasserstein_loss.py criterion.name=wasserstein

The model that results needs no plugin, since a criterion is no part of it.
"""

import torch
from torch import Tensor

import vision
from vision.losses import SetCriterion


@vision.register("criterion", "wasserstein")
class WassersteinCriterion(SetCriterion):
    """Adds the normalised Wasserstein distance (NWD) between boxes, each seen as a Gaussian, to every box loss.

    Args:
        nwd_weight: The weight of the new term.
        object_size: The side of a typical object, as a share of the image's.
        options: Those of the usual criterion, such as `giou_weight`.
    """

    def __init__(self, nwd_weight: float = 2.0, object_size: float = 0.03, **options) -> None:
        super().__init__(**options)
        self.nwd_weight = nwd_weight
        self.object_size = object_size

    def box_loss(self, boxes: Tensor, target: Tensor) -> Tensor:
        """The loss [...] of each pair of boxes [..., 4], which are cx, cy, w, h from 0 to 1."""
        centres, sides = (boxes - target).chunk(2, dim=-1)
        # A box's Gaussian has its centre as the mean, and half of its sides as the standard deviations.
        distance = torch.cat([centres, sides / 2], dim=-1).norm(dim=-1)
        similarity = torch.exp(-distance / self.object_size)
        return super().box_loss(boxes, target) + self.nwd_weight * (1 - similarity)
