"""Networks that turn images into feature maps."""

from vision.backbones.base import Backbone
from vision.backbones.create import PRESETS, build_backbone, create_backbone
from vision.backbones.pyramid import SimplePyramid
from vision.backbones.swin import Swin
from vision.backbones.vit import ViT

__all__ = ["PRESETS", "Backbone", "SimplePyramid", "Swin", "ViT", "build_backbone", "create_backbone"]
