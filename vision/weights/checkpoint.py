"""Everything that restores a detector, and our own file for it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from vision.build import build_detector, configured_backbone
from vision.config import ModelConfig
from vision.detr.detector import Detector
from vision.model_format import read_model_file, write_model_file
from vision.state_dicts import StateDict, load_exactly
from vision.structures import Category, Sizing


@dataclass(frozen=True)
class Checkpoint:
    config: ModelConfig
    backbone: dict[str, Any]  # its spec
    categories: list[Category]
    sizing: Sizing
    tensors: StateDict

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        description, tensors = read_model_file(path)
        return cls(
            ModelConfig.model_validate(description["model"]),
            description["backbone"],
            [Category(**category) for category in description["categories"]],
            Sizing(**description["sizing"]),
            tensors,
        )

    def write(self, path: Path) -> None:
        description = {
            "model": self.config.model_dump(mode="json"),
            "backbone": self.backbone,
            "categories": [asdict(category) for category in self.categories],
            "sizing": asdict(self.sizing),
        }
        write_model_file(path, description, self.tensors)

    def detector(self, source: object) -> Detector:
        with torch.random.fork_rng([]):  # loading a model should not move the caller's random state
            detector = build_detector(
                self.config, len(self.categories), configured_backbone(self.config, self.backbone)
            )
        load_exactly(detector, self.tensors, source)
        return detector
