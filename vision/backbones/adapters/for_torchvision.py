"""torchvision's detectors on a backbone of ours. Further keywords go to the detector's own constructor."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection import FCOS, FasterRCNN, MaskRCNN, RetinaNet
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool, LastLevelP6P7

import vision
from vision.backbones import Backbone
from vision.errors import UserError
from vision.layers.norm import ChannelNorm

_WIDTH = 256
_RATIOS = (0.5, 1.0, 2.0)
_TWO_STAGE_STRIDES, _ONE_STAGE_STRIDES = [4, 8, 16, 32], [8, 16, 32]  # that torchvision's default anchors are made for
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # its detectors' defaults


def torchvision_backbone(backbone: Backbone | str | Path, one_stage: bool = False) -> nn.Module:
    """The `backbone` argument of any torchvision detector, whose anchors, pooling and normalisation stay the defaults.

    Args:
        backbone: A backbone, or anything that `vision.create_backbone` takes.
        one_stage: True for RetinaNet and FCOS, whose anchors expect strides 8 to 128. The R-CNNs' expect 4 to 64.
    """
    strides = _ONE_STAGE_STRIDES if one_stage else _TWO_STAGE_STRIDES
    body = _body(backbone, strides)
    if not set(strides) <= set(body.strides):
        raise UserError(
            f"The detector's default anchors need maps at strides {strides}, and this backbone has {body.strides}. "
            f"Create it with strides={strides}, or pass one_stage=True for RetinaNet and FCOS."
        )
    features = _WithPyramid(body, one_stage, strides)
    features.renormalise = _FromImageNet(body.mean, body.std)
    return features


def faster_rcnn(backbone: Backbone | str | Path, num_classes: int, **options: Any) -> FasterRCNN:
    """torchvision's Faster R-CNN, with an FPN on one of our backbones.

    Args:
        backbone: A `Backbone`, or a name or file that `create_backbone` takes.
        num_classes: As in torchvision, it counts the background, which is label 0.
        options: Further keywords for torchvision's `FasterRCNN`.
    """
    features = _WithPyramid(_body(backbone), one_stage=False)
    return FasterRCNN(features, num_classes, **_rcnn_options(features) | options)


def mask_rcnn(backbone: Backbone | str | Path, num_classes: int, **options: Any) -> MaskRCNN:
    """Mask R-CNN. Its targets also hold `masks`.

    Args:
        backbone: A backbone, or anything that `vision.create_backbone` takes.
        num_classes: With the background, which is label 0.
        options: Further keywords of torchvision's `MaskRCNN`.
    """
    features = _WithPyramid(_body(backbone), one_stage=False)
    defaults = _rcnn_options(features) | {"mask_roi_pool": features.roi_pool(14)}
    return MaskRCNN(features, num_classes, **defaults | options)


def retinanet(backbone: Backbone | str | Path, num_classes: int, **options: Any) -> RetinaNet:
    """torchvision's RetinaNet, with `backbone`, `num_classes` and `options` as for `faster_rcnn`."""
    features = _WithPyramid(_body(backbone, _ONE_STAGE_STRIDES), one_stage=True)
    anchors = features.anchors([4 * 2 ** (third / 3) for third in range(3)], _RATIOS)
    return RetinaNet(features, num_classes, **features.normalisation() | {"anchor_generator": anchors} | options)


def fcos(backbone: Backbone | str | Path, num_classes: int, **options: Any) -> FCOS:
    """torchvision's FCOS, with `backbone`, `num_classes` and `options` as for `faster_rcnn`."""
    features = _WithPyramid(_body(backbone, _ONE_STAGE_STRIDES), one_stage=True)
    anchors = features.anchors([1], [1.0])
    return FCOS(features, num_classes, **features.normalisation() | {"anchor_generator": anchors} | options)


def _body(backbone: Backbone | str | Path, strides: list[int] | None = None) -> Backbone:
    return backbone if isinstance(backbone, Backbone) else vision.create_backbone(backbone, strides=strides)


def _rcnn_options(features: "_WithPyramid") -> dict[str, Any]:
    parts = {"rpn_anchor_generator": features.anchors([8], _RATIOS), "box_roi_pool": features.roi_pool(7)}
    return features.normalisation() | parts


class _FromImageNet(nn.Module):
    """Turns pixels that are normalised with ImageNet's mean and std into ones normalised with these."""

    scale: Tensor
    shift: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        scale = torch.tensor(_IMAGENET_STD) / torch.tensor(std)
        shift = (torch.tensor(_IMAGENET_MEAN) - torch.tensor(mean)) / torch.tensor(std)
        self.register_buffer("scale", scale[:, None, None], persistent=False)
        self.register_buffer("shift", shift[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return images * self.scale + self.shift


class _WithPyramid(nn.Module):
    """A pyramid on the maps of `body` at `strides`, by default all. Its levels are "0", "1", ..., as in torchvision."""

    out_channels = _WIDTH

    def __init__(self, body: Backbone, one_stage: bool, strides: list[int] | None = None) -> None:
        super().__init__()
        strides = strides or body.strides
        self.picks = [body.strides.index(stride) for stride in strides]
        channels = [body.channels[pick] for pick in self.picks]
        if one_stage:
            extra, self.strides = LastLevelP6P7(_WIDTH, _WIDTH), [*strides, 2 * strides[-1], 4 * strides[-1]]
        else:
            extra, self.strides = LastLevelMaxPool(), [*strides, 2 * strides[-1]]
        self.renormalise: nn.Module = nn.Identity()
        self.body = body
        self.norms = nn.ModuleList(map(ChannelNorm, channels))  # a transformer's maps differ widely in scale
        self.fpn = FeaturePyramidNetwork(channels, _WIDTH, extra)

    def anchors(self, sides: Sequence[float], ratios: Sequence[float]) -> AnchorGenerator:
        """`sides` are in cells of each level."""
        sizes = tuple(tuple(int(side * stride) for side in sides) for stride in self.strides)
        return AnchorGenerator(sizes, (tuple(ratios),) * len(sizes))

    def roi_pool(self, side: int) -> MultiScaleRoIAlign:
        return MultiScaleRoIAlign([str(level) for level in range(len(self.picks))], side, sampling_ratio=2)

    def normalisation(self) -> dict[str, Any]:
        return {"image_mean": list(self.body.mean), "image_std": list(self.body.std)}

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.body(self.renormalise(images))
        return self.fpn({str(level): self.norms[level](maps[pick]) for level, pick in enumerate(self.picks)})
