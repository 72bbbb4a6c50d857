"""transformers' DETR family on a backbone of ours."""

import copy
import re
from pathlib import Path
from typing import Any

import vision
from vision.backbones.adapters.for_timm import TimmFeatures, register_with_timm


def transformers_detector(config: Any, backbone: str | Path, pretrained: bool = True) -> Any:
    """A fresh detector of `config`'s kind, such as `DeformableDetrConfig(num_labels=3)`, on the named backbone.

    With `pretrained`, the backbone's weights are loaded.
    transformers reaches it through timm, so call this or `register_with_timm` before loading a saved copy.
    """
    from transformers import AutoModelForObjectDetection, TimmBackboneConfig  # not a dependency of ours

    name = "viper_" + re.sub(r"\W", "_", str(backbone))
    register_with_timm(**{name: backbone})
    config = copy.deepcopy(config)
    levels = min(getattr(config, "num_feature_levels", 1), 3)  # it makes any further levels itself
    config.backbone_config = TimmBackboneConfig(backbone=name, out_indices=list(range(-levels, 0)))
    model = AutoModelForObjectDetection.from_config(config)

    # transformers initialises every layer anew, so ours go in afterwards.
    features = next(module for module in model.modules() if isinstance(module, TimmFeatures))
    features.backbone = vision.create_backbone(backbone, pretrained, strides=features.backbone.strides)
    return model
