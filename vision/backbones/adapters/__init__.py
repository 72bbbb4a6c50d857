"""Our backbones inside other libraries' detectors. The adapters get them as any user does, from `vision`."""

from vision.backbones.adapters.for_timm import register_with_timm
from vision.backbones.adapters.for_torchvision import faster_rcnn, fcos, mask_rcnn, retinanet, torchvision_backbone
from vision.backbones.adapters.for_transformers import transformers_detector

__all__ = [
    "faster_rcnn",
    "fcos",
    "mask_rcnn",
    "register_with_timm",
    "retinanet",
    "torchvision_backbone",
    "transformers_detector",
]
