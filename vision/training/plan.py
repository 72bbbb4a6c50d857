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
from vision.data.records import Dataset, Split
from vision.data.splits import TrainingSplits, training_splits, version_1_splits
from vision.data.synthetic import generate_sample
from vision.errors import UserError
from vision.evaluation.coco import Metrics, detection_cap
from vision.folders import BEST, RESUME
from vision.model_format import FORMAT_VERSION
from vision.structures import SplitRecord
from vision.training.origin import check_data_is_unchanged, describe_data, resumed_config, settings_of
from vision.weights.checkpoint import Checkpoint
from vision.weights.sources import open_checkpoint
from vision.weights.transfer import inherit_settings, transfer

SAMPLE, _SAMPLE_MINUTES = Path("datasets/sample"), 3.0


@dataclass(frozen=True)
class Plan:
    config: Config
    root: Path  # the dataset's folder
    train: Split
    val: Split
    start: Checkpoint  # the first weights, or a resume state
    origin: dict[str, Any]
    best: Metrics = field(default_factory=dict)  # of a resumed run's best model

    @property
    def cap(self) -> int:
        """On the detections of one class in one validation image."""
        return self.config.train.max_detections or detection_cap(self.val)


def plan_new_run(asked: Config) -> Plan:
    init = open_checkpoint(asked.init) if asked.init else None
    config = inherit_settings(asked, init) if init else _for_random_weights(asked)
    torch.manual_seed(config.seed)
    backbone = configured_backbone(config.model, init.backbone if init else None)  # before the slow check of the data
    if config.data.path is None:
        config = _on_the_sample(config)
    dataset, splits = _open_data(config, init.split if init else None)
    detector = build_detector(config.model, len(dataset.categories), backbone)
    if init:
        say("\n".join(transfer(init, detector, config, dataset.categories)))
        _check_history_is_known(init, config, dataset)
    start = Checkpoint(
        config.model, backbone.spec, dataset.categories, config.sizing(), detector.state_dict(), config.cameras()
    )
    origin = {
        "asked": settings_of(asked),
        "used": settings_of(config),
        "data": describe_data(dataset.categories, splits.train, splits.val),
        "format_version": FORMAT_VERSION,
    }
    return Plan(config, dataset.root, splits.train, splits.val, replace(start, split=splits.record), origin)


def plan_resumed_run(asked: Config, folder: Path) -> Plan:
    state = Checkpoint.read(folder / RESUME)
    config = resumed_config(asked, origin := state.training["origin"], folder)
    dataset, splits = _open_data(config, state.split, began_as_version_1="format_version" not in origin)
    check_data_is_unchanged(describe_data(dataset.categories, splits.train, splits.val), origin, folder)
    # The best model may be younger than the state, and must not give way to a worse one.
    best = Checkpoint.read(folder / BEST).metrics if (folder / BEST).exists() else {}
    say(f"Resuming after step {state.training['position']['step']}.")
    state = replace(state, config=config.model, split=splits.record)
    return Plan(config, dataset.root, splits.train, splits.val, state, origin | {"used": settings_of(config)}, best)


def _check_history_is_known(init: Checkpoint, config: Config, dataset: Dataset) -> None:
    """A model of format version 1 does not list its training images, so none can be held out from it safely."""
    knows_the_classes = {one.name for one in init.categories} & {one.name for one in dataset.categories}
    if init.metrics and init.split is None and knows_the_classes and not {"train", "val"} <= dataset.splits.keys():
        raise UserError(
            f"{config.init} does not record which images it was trained on, so those held out of {dataset.root} may be "
            "among them. Put images that it has not seen into a validation split, or train without --init."
        )


def _on_the_sample(config: Config) -> Config:
    say(f"No --data was given, so this run uses a synthetic sample, generated in {SAMPLE}.")
    minutes = config.train.minutes or _SAMPLE_MINUTES
    return changed(config, {"data.path": str(generate_sample(SAMPLE)), "train.minutes": minutes})


def _for_random_weights(config: Config) -> Config:
    if config.model.backbone.pretrained:
        return config
    say("The backbone starts from random weights, so all its layers train, and at one rate.")
    return changed(config, {"model.backbone.freeze": 0, "train.layer_decay": 1})


def _open_data(
    config: Config, earlier: SplitRecord | None, began_as_version_1: bool = False
) -> tuple[Dataset, TrainingSplits]:
    dataset = open_dataset(
        str(config.data.path), splits=["train", "val"], cameras=config.cameras(), layout=config.layout()
    )
    if began_as_version_1:
        splits = version_1_splits(dataset, config.data.holdout, config.seed)
    else:
        splits = training_splits(dataset, config.data.holdout, earlier)
    train, val = splits.train, splits.val
    say(
        f"{config.data.path}: {dataset.format}, {len(dataset.categories)} classes, {len(train)} training images with "
        f"{len(train.boxes)} boxes, {len(val)} validation images."
    )
    doubts = findings({"train": train, "val": val}, dataset.categories, config.sizing(), config.model.head.queries)
    for note in (*dataset.notes, *splits.notes, *doubts):
        say(note)
    return dataset, splits
