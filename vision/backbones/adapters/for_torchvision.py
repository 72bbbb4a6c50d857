"""torchvision's detectors on a backbone of ours. Further keywords go to the detector's own constructor."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torchvision.models.detection import FCOS, FasterRCNN, RetinaNet
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import ExtraFPNBlock, LastLevelMaxPool, LastLevelP6P7

import vision
from vision.backbones import Backbone
from vision.layers.norm import ChannelNorm

_WIDTH = 256
_RATIOS = (0.5, 1.0, 2.0)


def faster_rcnn(backbone: Backbone | str | Path, num_classes: int, **options: Any) -> FasterRCNN:
    """As in torchvision, `num_classes` counts the background, which is label 0."""
    features = _WithPyramid(backbone, LastLevelMaxPool(), extra_levels=1)
    levels = [str(stride) for stride in features.body.strides]
    parts = {"rpn_anchor_generator": features.anchors([8], _RATIOS), "box_roi_pool": MultiScaleRoIAlign(levels, 7, 2)}
    return FasterRCNN(features, num_classes, **features.normalisation() | parts | options)


def retinanet(backbone: Backbone | str | Path, num_classes: int, **options: Any) -> RetinaNet:
    features = _WithPyramid(backbone, LastLevelP6P7(_WIDTH, _WIDTH), extra_levels=2, strides=[8, 16, 32])
    anchors = features.anchors([4 * 2 ** (third / 3) for third in range(3)], _RATIOS)
    return RetinaNet(features, num_classes, **features.normalisation() | {"anchor_generator": anchors} | options)


def fcos(backbone: Backbone | str | Path, num_classes: int, **options: Any) -> FCOS:
    features = _WithPyramid(backbone, LastLevelP6P7(_WIDTH, _WIDTH), extra_levels=2, strides=[8, 16, 32])
    anchors = features.anchors([1], [1.0])
    return FCOS(features, num_classes, **features.normalisation() | {"anchor_generator": anchors} | options)


class _WithPyramid(nn.Module):
    out_channels = _WIDTH

    def __init__(
        self, body: Backbone | str | Path, extra: ExtraFPNBlock, extra_levels: int, strides: list[int] | None = None
    ) -> None:
        super().__init__()
        self.body = body if isinstance(body, Backbone) else vision.create_backbone(body, strides=strides)
        self.strides = self.body.strides + [self.body.strides[-1] << level for level in range(1, extra_levels + 1)]
        self.norms = nn.ModuleList(map(ChannelNorm, self.body.channels))  # a transformer's maps differ widely in scale
        self.fpn = FeaturePyramidNetwork(self.body.channels, _WIDTH, extra)

    def anchors(self, sides: Sequence[float], ratios: Sequence[float]) -> AnchorGenerator:
        """`sides` are in cells of each level."""
        sizes = tuple(tuple(int(side * stride) for side in sides) for stride in self.strides)
        return AnchorGenerator(sizes, (tuple(ratios),) * len(sizes))

    def normalisation(self) -> dict[str, Any]:
        return {"image_mean": list(self.body.mean), "image_std": list(self.body.std)}

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        levels = zip(self.body.strides, self.norms, self.body(images), strict=True)
        return self.fpn({str(stride): norm(level) for stride, norm, level in levels})
