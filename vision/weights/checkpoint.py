"""Everything that restores a detector, and our own file for it."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from vision.build import build_detector, configured_backbone
from vision.config import ModelConfig
from vision.detr.detector import Detector
from vision.model_format import read_model_file, write_model_file
from vision.state_dicts import StateDict, load_exactly, under
from vision.structures import Cameras, Category, Sizing

_TRAINING = "training/"


@dataclass(frozen=True)
class Checkpoint:
    config: ModelConfig
    backbone: dict[str, Any]  # its spec
    categories: list[Category]
    sizing: Sizing
    tensors: StateDict
    cameras: Cameras = field(default_factory=Cameras)
    threshold: float | None = None  # the score with the best F1 in validation
    metrics: dict[str, Any] = field(default_factory=dict)  # of that validation
    training: dict[str, Any] = field(default_factory=dict)  # in a resume state: where the run stands
    training_tensors: StateDict = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        description, tensors = read_model_file(path)
        cameras: dict[str, Any] = {
            key: tuple(one) if isinstance(one, list) else one for key, one in description["cameras"].items()
        }
        return cls(
            ModelConfig.model_validate(description["model"]),
            description["backbone"],
            [Category(**category) for category in description["categories"]],
            Sizing(**description["sizing"]),
            {key: tensor for key, tensor in tensors.items() if not key.startswith(_TRAINING)},
            Cameras(**cameras),
            description["threshold"],
            description["metrics"],
            description["training"],
            under(_TRAINING, tensors),
        )

    def write(self, path: Path) -> None:
        description = {
            "model": self.config.model_dump(mode="json"),
            "backbone": self.backbone,
            "categories": [asdict(category) for category in self.categories],
            "sizing": asdict(self.sizing),
            "cameras": asdict(self.cameras),
            "threshold": self.threshold,
            "metrics": self.metrics,
            "training": self.training,
        }
        write_model_file(
            path, description, self.tensors | {_TRAINING + key: t for key, t in self.training_tensors.items()}
        )

    def detector(self, source: object) -> Detector:
        with torch.random.fork_rng([]):  # loading a model should not move the caller's random state
            detector = build_detector(
                self.config, len(self.categories), configured_backbone(self.config, self.backbone)
            )
        load_exactly(detector, self.tensors, source)
        return detector
