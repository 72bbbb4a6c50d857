"""The first weights of a model: a backbone's with the rest fresh, or those of a whole detector."""

from dataclasses import dataclass

import torch

from vision.backbones import Backbone
from vision.backbones.build import takes
from vision.checkpoint.backbones import configured_backbones
from vision.checkpoint.checkpoint import Checkpoint
from vision.checkpoint.model_file import model_file
from vision.checkpoint.sources import open_checkpoint
from vision.checkpoint.transfer import inherit_settings, transfer
from vision.config import Config, changed
from vision.config.auto import EARLY_STAGES, fitted
from vision.config.build import build_detector, rebuilt_backbone
from vision.structures import Category
from vision.utils.console import say
from vision.utils.registry import is_plugin


@dataclass(frozen=True)
class Start:
    """All that can be loaded before the classes are known, so that a fault shows before the slow check of the data."""

    config: Config  # with what follows from the weights filled in
    backbones: list[Backbone]  # a second one if the thermal camera has weights of its own
    init: Checkpoint | None

    @classmethod
    def of(cls, config: Config) -> "Start":
        init = open_checkpoint(config.init) if config.init else None
        torch.default_generator.manual_seed(config.seed)
        if init:
            config = inherit_settings(config, init)
            backbones = [rebuilt_backbone(config.model, init.backbone)]
        else:
            backbones = configured_backbones(config.model)
            if config.model.backbone.strides == "auto" and model_file(config.model.backbone.name):
                is_users = is_plugin("backbone", backbones[0].spec["kind"])
                config = changed(config, {"model.backbone.strides": None if is_users else backbones[0].strides})
        if reason := _why_all_layers_train(config, backbones[0]):
            say(f"{reason}, so all its layers train, and at one rate.")
            config = changed(config, {"model.backbone.freeze": 0, "train.layer_decay": 1})
        elif config.model.backbone.freeze == "auto" and len(backbones[0].stages()) <= EARLY_STAGES:
            config = changed(config, {"model.backbone.freeze": 0})
        return cls(config, backbones, init)

    def checkpoint(self, categories: list[Category]) -> Checkpoint:
        config, backbones = fitted(self.config, None)[0], self.backbones
        strides = config.model.backbone.strides
        if not self.init and strides and strides != backbones[0].spec.get("strides"):  # the plan has chosen others
            torch.default_generator.manual_seed(config.seed)
            backbones = configured_backbones(config.model)
        detector, spec = build_detector(config.model, len(categories), *backbones), backbones[0].spec
        if self.init:
            say("\n".join(transfer(self.init, detector, config, categories)))
        return Checkpoint(config.model, spec, categories, config.sizing(), detector.state_dict(), config.cameras())


def _why_all_layers_train(config: Config, backbone: Backbone) -> str | None:
    """Only pretrained layers may be frozen or slowed down."""
    name = config.model.backbone.name
    if not config.model.backbone.pretrained:
        return "The backbone starts from random weights"
    if not config.init and is_plugin("backbone", name) and not takes(name, "pretrained"):
        return f"The backbone '{name}' has no argument `pretrained` and counts as random"
    if not backbone.stages():
        return f"The backbone '{name}' lists no stages()"
    return None
