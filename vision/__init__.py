"""Viper-DETR: train, evaluate and ship transformer detectors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vision.errors import UserError
from vision.structures import Detections

if TYPE_CHECKING:
    from vision.backbones import create_backbone
    from vision.evaluation.scoring import evaluate_results
    from vision.inference.evaluate import evaluate
    from vision.inference.export import export
    from vision.inference.model import Model, load
    from vision.training import train
    from vision.training.check import check_data

__all__ = [
    "Detections",
    "Model",
    "UserError",
    "check_data",
    "create_backbone",
    "evaluate",
    "evaluate_results",
    "export",
    "load",
    "train",
]

_LAZY = {  # so that `import vision` does not import torch
    "Model": "vision.inference.model",
    "check_data": "vision.training.check",
    "create_backbone": "vision.backbones",
    "evaluate": "vision.inference.evaluate",
    "evaluate_results": "vision.evaluation.scoring",
    "export": "vision.inference.export",
    "load": "vision.inference.model",
    "train": "vision.training",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'vision' has no attribute '{name}'")
    return getattr(import_module(_LAZY[name]), name)
