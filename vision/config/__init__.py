"""The typed config."""

from vision.config.files import changed, is_config, load_config, validated
from vision.config.schema import ClassicHeadConfig, Config, DeformableHeadConfig, ModelConfig, TrainConfig

__all__ = [
    "ClassicHeadConfig",
    "Config",
    "DeformableHeadConfig",
    "ModelConfig",
    "TrainConfig",
    "changed",
    "is_config",
    "load_config",
    "validated",
]
