"""The typed config."""

from vision.config.files import ConfigSource, changed, is_config, load_config, load_data_config, validated
from vision.config.schema import ClassicHeadConfig, Config, DeformableHeadConfig, ModelConfig, TrainConfig

__all__ = [
    "ClassicHeadConfig",
    "Config",
    "ConfigSource",
    "DeformableHeadConfig",
    "ModelConfig",
    "TrainConfig",
    "changed",
    "is_config",
    "load_config",
    "load_data_config",
    "validated",
]
