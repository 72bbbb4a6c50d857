"""Our backbones inside other libraries' detectors. The adapters get them as any user does, from `vision`."""

from vision.backbones.adapters.for_timm import register_with_timm
from vision.backbones.adapters.for_torchvision import faster_rcnn, fcos, retinanet
from vision.backbones.adapters.for_transformers import transformers_detector

__all__ = ["faster_rcnn", "fcos", "register_with_timm", "retinanet", "transformers_detector"]
