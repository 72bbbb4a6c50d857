"""The first weights of a model: a backbone's with the rest fresh, or those of a whole detector."""

from dataclasses import dataclass

import torch

from vision.backbones import Backbone
from vision.checkpoint.backbones import configured_backbones
from vision.checkpoint.checkpoint import Checkpoint
from vision.checkpoint.sources import open_checkpoint
from vision.checkpoint.transfer import inherit_settings, transfer
from vision.config import Config, changed
from vision.config.build import build_detector, rebuilt_backbone
from vision.structures import Category
from vision.utils.console import say


@dataclass(frozen=True)
class Start:
    """All that can be loaded before the classes are known, so that a fault shows before the slow check of the data."""

    config: Config  # with what follows from the weights filled in
    backbones: list[Backbone]  # a second one if the thermal camera has weights of its own
    init: Checkpoint | None

    @classmethod
    def of(cls, config: Config) -> "Start":
        init = open_checkpoint(config.init) if config.init else None
        torch.manual_seed(config.seed)
        if init:
            config = inherit_settings(config, init)
            return cls(config, [rebuilt_backbone(config.model, init.backbone)], init)
        backbones = configured_backbones(config.model)
        if not (config.model.backbone.pretrained and backbones[0].stages()):
            say("The backbone starts from random weights, so all its layers train, and at one rate.")
            config = changed(config, {"model.backbone.freeze": 0, "train.layer_decay": 1})
        return cls(config, backbones, None)

    def checkpoint(self, categories: list[Category]) -> Checkpoint:
        config, spec = self.config, self.backbones[0].spec
        detector = build_detector(config.model, len(categories), *self.backbones)
        if self.init:
            say("\n".join(transfer(self.init, detector, config, categories)))
        return Checkpoint(config.model, spec, categories, config.sizing(), detector.state_dict(), config.cameras())
