"""One training run, from its config to its folder."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import yaml

from vision.build import build_detector, configured_backbone
from vision.config import Config, changed
from vision.console import say
from vision.data.augment import Augmentation
from vision.data.dataset import open_dataset, training_splits
from vision.data.images import read_image
from vision.data.loader import TrainingBatches
from vision.data.records import Split
from vision.data.synthetic import generate_sample
from vision.evaluation.coco import Metrics, coco_metrics
from vision.evaluation.summary import summary, write_metrics
from vision.folders import claim_run_folder
from vision.hardware import Hardware
from vision.inference.drawing import contact_sheet, draw
from vision.inference.evaluate import detect_split
from vision.inference.model import Model
from vision.structures import Category, Sizing
from vision.training.journal import Journal
from vision.training.loop import Trainer
from vision.training.schedule import Schedule
from vision.weights.checkpoint import Checkpoint
from vision.weights.sources import open_checkpoint
from vision.weights.transfer import inherit_settings, transfer

_SAMPLE, _SAMPLE_MINUTES = Path("datasets/sample"), 3.0
_MOST_GPU_WORKERS = 8
_PICTURED_IMAGES = 6


@dataclass(frozen=True)
class Run:
    folder: Path
    metrics: Metrics  # of the best model, on the validation split

    @property
    def best(self) -> Path:
        return self.folder / "best.safetensors"


def run_training(config: Config, source: str | Path, out: str | Path | None, started: float) -> Run:
    hardware = Hardware.choose(config.train.device, config.train.precision)
    start = open_checkpoint(config.init) if config.init else None
    config = inherit_settings(config, start) if start else _for_random_weights(config)
    torch.manual_seed(config.seed)
    backbone = configured_backbone(
        config.model, start.backbone if start else None
    )  # before the data, which is slow to check
    if synthetic := config.data.path is None:
        config = _on_the_sample(config)
    categories, train, val = _open_data(config)
    detector = build_detector(config.model, len(categories), backbone)
    if start:
        say("\n".join(transfer(start, detector, config, categories)))

    folder = claim_run_folder(out, Path(source).stem, yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False))
    sizing = Sizing(config.data.size, config.data.max_size, config.data.antialias)
    trainer = Trainer(detector, config.train, hardware)
    model = Model(trainer.average.detector, categories, sizing, hardware)
    schedule = Schedule(config, len(train), len(val), started)
    limit = f" or {config.train.minutes:g} minutes" if config.train.minutes else ""
    say(f"Training on {hardware} for up to {config.train.epochs} epochs{limit}, into {folder}.")

    def validate() -> Metrics:
        return coco_metrics(val, categories, detect_split(model, val, categories))

    def save(metrics: Metrics) -> None:
        tensors = model.detector.state_dict()
        Checkpoint(config.model, detector.backbone.spec, categories, sizing, tensors).write(Run(folder, metrics).best)
        write_metrics(folder, metrics)

    augment = config.augment
    augmentation = Augmentation(sizing, augment.flip, augment.scale, augment.crop, augment.colour)
    batches = TrainingBatches(train, augmentation, config.seed, config.train.accumulate)
    with closing(Journal(folder, started)) as journal:
        stream = batches.stream(schedule.orders(), _workers(config, hardware))
        run = Run(folder, trainer.fit(stream, schedule, validate, save, journal))

    model.detector.load_state_dict(Checkpoint.read(run.best).tensors)
    _picture_predictions(model, val, folder / "predictions.jpg")
    say(f"\n{summary(run.metrics)}\nThe best model is {run.best}; curves.png and predictions.jpg lie beside it.")
    if synthetic:
        say(
            f"\nThat was synthetic data. To train on your own (COCO, Pascal VOC or YOLO):\n"
            f"  viper-detr train {source} --data PATH"
        )
    return run


def _on_the_sample(config: Config) -> Config:
    say(f"No --data was given, so this run uses a synthetic sample, generated in {_SAMPLE}.")
    minutes = config.train.minutes or _SAMPLE_MINUTES
    return changed(config, {"data.path": str(generate_sample(_SAMPLE)), "train.minutes": minutes})


def _for_random_weights(config: Config) -> Config:
    if config.model.backbone.pretrained:
        return config
    say("The backbone starts from random weights, so all its layers train, and at one rate.")
    return changed(config, {"model.backbone.freeze": 0, "train.layer_decay": 1})


def _open_data(config: Config) -> tuple[list[Category], Split, Split]:
    dataset = open_dataset(str(config.data.path), splits=["train", "val"])
    train, val, notes = training_splits(dataset, config.seed, config.data.holdout)
    say(
        f"{config.data.path}: {dataset.format}, {len(dataset.categories)} classes, {len(train)} training images with "
        f"{len(train.boxes)} boxes, {len(val)} validation images."
    )
    for note in (*dataset.notes, *notes):
        say(note)
    objects, queries = np.bincount(train.owners()[~train.ignored]), config.model.head.queries
    if crowded := (objects > queries).sum():
        say(
            f"{crowded} training images have more objects than the model's {queries} queries, up to {objects.max()} in "
            f"{train.path(int(objects.argmax())).name}. The rest cannot be found: "
            f"set model.head.queries={objects.max()} or more."
        )
    return dataset.categories, train, val


def _workers(config: Config, hardware: Hardware) -> int:
    if config.data.workers is not None:
        return config.data.workers
    # On a CPU, workers only take cores from the model.
    return 0 if hardware.device.type == "cpu" else min(_MOST_GPU_WORKERS, os.cpu_count() or 1)


def _picture_predictions(model: Model, val: Split, path: Path) -> None:
    indices = np.unique(np.linspace(0, len(val) - 1, _PICTURED_IMAGES).astype(int))
    images = (read_image(val.path(index)) for index in indices)
    contact_sheet([draw(pixels, model.predict(pixels)) for pixels in images]).save(path, quality=90)
