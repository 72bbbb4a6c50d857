"""The simple feature pyramid of ViTDet (Li et al., 2022): all strides from one plain transformer's last map."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from vision.backbones.base import STRIDES, Backbone, chosen_strides
from vision.layers.norm import ChannelNorm

_BODY_STRIDE = 16


class SimplePyramid(Backbone):
    """Maps at several strides from a plain transformer's last map.

    Images are resized so that one patch of `body` covers 16 pixels, whatever its own patch size. The strides are then
    powers of two, which other detectors assume when they place anchors and pool regions.

    Args:
        body: The transformer.
        strides: Some of 4, 8, 16 and 32; by default all.
    """

    def __init__(self, body: Backbone, strides: Sequence[int] | None = None) -> None:
        super().__init__()
        self.body, self.strides = body, chosen_strides(strides, STRIDES)
        self.mean, self.std = body.mean, body.std
        width = body.channels[-1]
        self.channels = [width * min(stride, _BODY_STRIDE) // _BODY_STRIDE for stride in self.strides]
        self.levels = nn.ModuleDict({str(stride): _resampler(width, stride) for stride in self.strides})

    def stages(self) -> list[list[nn.Module]]:
        return self.body.stages()

    def set_checkpointing(self, enabled: bool) -> None:
        self.body.set_checkpointing(enabled)

    def cls_embedding(self, images: Tensor) -> Tensor:
        """The ViT's own embedding of the images as given, [B, width]."""
        return self.body.cls_embedding(images)  # type: ignore[operator]

    def forward(self, images: Tensor) -> list[Tensor]:
        size = tuple(-(-side // _BODY_STRIDE) * self.body.strides[-1] for side in images.shape[2:])
        if size != images.shape[2:]:
            images = F.interpolate(images, size, mode="bilinear")
        last = self.body(images)[-1]
        return [level(last) for level in self.levels.values()]


def _resampler(width: int, stride: int) -> nn.Module:
    if stride > _BODY_STRIDE:
        return nn.MaxPool2d(2, ceil_mode=True)
    if stride == _BODY_STRIDE:
        return nn.Identity()
    double = nn.ConvTranspose2d(width, width // 2, 2, stride=2)
    if stride == 8:
        return double
    return nn.Sequential(double, ChannelNorm(width // 2), nn.GELU(), nn.ConvTranspose2d(width // 2, width // 4, 2, 2))
