"""Networks that turn images into feature maps. Importing them registers them."""

from vision.backbones.base import Backbone
from vision.backbones.build import PRESETS, build_backbone, for_new_run
from vision.backbones.pyramid import SimplePyramid
from vision.backbones.swin import Swin
from vision.backbones.timm_model import TimmBackbone
from vision.backbones.vit import ViT

__all__ = ["PRESETS", "Backbone", "SimplePyramid", "Swin", "TimmBackbone", "ViT", "build_backbone", "for_new_run"]
