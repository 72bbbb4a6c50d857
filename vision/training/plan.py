"""All that a run needs before its first step. The leader makes it, so only one rank downloads and checks."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from vision.build import build_detector, configured_backbone
from vision.config import Config, changed
from vision.console import say
from vision.data.dataset import open_dataset
from vision.data.findings import findings
from vision.data.records import Split
from vision.data.splits import training_splits
from vision.data.synthetic import generate_sample
from vision.evaluation.coco import Metrics
from vision.folders import BEST, RESUME
from vision.structures import Category
from vision.training.origin import check_data_is_unchanged, describe_data, resumed_config, settings_of
from vision.weights.checkpoint import Checkpoint
from vision.weights.sources import open_checkpoint
from vision.weights.transfer import inherit_settings, transfer

SAMPLE, _SAMPLE_MINUTES = Path("datasets/sample"), 3.0


@dataclass(frozen=True)
class Plan:
    config: Config
    train: Split
    val: Split
    start: Checkpoint  # the first weights, or a resume state
    origin: dict[str, Any]
    best: Metrics = field(default_factory=dict)  # of a resumed run's best model


def plan_new_run(asked: Config) -> Plan:
    init = open_checkpoint(asked.init) if asked.init else None
    config = inherit_settings(asked, init) if init else _for_random_weights(asked)
    torch.manual_seed(config.seed)
    backbone = configured_backbone(config.model, init.backbone if init else None)  # before the slow check of the data
    if config.data.path is None:
        config = _on_the_sample(config)
    categories, train, val = _open_data(config)
    detector = build_detector(config.model, len(categories), backbone)
    if init:
        say("\n".join(transfer(init, detector, config, categories)))
    start = Checkpoint(
        config.model, backbone.spec, categories, config.sizing(), detector.state_dict(), config.cameras()
    )
    origin = {"asked": settings_of(asked), "used": settings_of(config), "data": describe_data(categories, train, val)}
    return Plan(config, train, val, start, origin)


def plan_resumed_run(asked: Config, folder: Path) -> Plan:
    state = Checkpoint.read(folder / RESUME)
    config = resumed_config(asked, origin := state.training["origin"], folder)
    categories, train, val = _open_data(config)
    check_data_is_unchanged(describe_data(categories, train, val), origin, folder)
    # The best model may be younger than the state, and must not give way to a worse one.
    best = Checkpoint.read(folder / BEST).metrics if (folder / BEST).exists() else {}
    say(f"Resuming after step {state.training['position']['step']}.")
    return Plan(config, train, val, replace(state, config=config.model), origin | {"used": settings_of(config)}, best)


def _on_the_sample(config: Config) -> Config:
    say(f"No --data was given, so this run uses a synthetic sample, generated in {SAMPLE}.")
    minutes = config.train.minutes or _SAMPLE_MINUTES
    return changed(config, {"data.path": str(generate_sample(SAMPLE)), "train.minutes": minutes})


def _for_random_weights(config: Config) -> Config:
    if config.model.backbone.pretrained:
        return config
    say("The backbone starts from random weights, so all its layers train, and at one rate.")
    return changed(config, {"model.backbone.freeze": 0, "train.layer_decay": 1})


def _open_data(config: Config) -> tuple[list[Category], Split, Split]:
    dataset = open_dataset(
        str(config.data.path), splits=["train", "val"], cameras=config.cameras(), layout=config.layout()
    )
    train, val, notes = training_splits(dataset, config.seed, config.data.holdout)
    say(
        f"{config.data.path}: {dataset.format}, {len(dataset.categories)} classes, {len(train)} training images with "
        f"{len(train.boxes)} boxes, {len(val)} validation images."
    )
    splits = {"train": train, "val": val}
    for note in (
        *dataset.notes,
        *notes,
        *findings(splits, dataset.categories, config.sizing(), config.model.head.queries),
    ):
        say(note)
    return dataset.categories, train, val
