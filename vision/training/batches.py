"""From a config to its training batches."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

import vision.data.transforms.geometric
import vision.models  # noqa: F401 (these register our transforms and fusion modules)
from vision.config import Config
from vision.config.auto import fitted
from vision.config.parts import guessed, typed_options
from vision.data.loader import TrainingBatches
from vision.data.records import Split
from vision.data.transforms.albumentation import CHAINS, CHOICES, Albumentation, albumentations_names
from vision.data.transforms.augment import Augmentation
from vision.data.transforms.misalign import ModalityAugment
from vision.data.transforms.sample import Checked, Sample, Transform
from vision.errors import UserError
from vision.utils.registry import is_plugin, lookup

_USUAL_MISALIGN = 0.85


def training_batches(config: Config, split: Split, rank: int = 0, ranks: int = 1) -> TrainingBatches:
    """The batches of `split` that `rank` of `ranks` trains on. Transforms that do not work on it are refused."""
    config = fitted(config, None)[0]
    model, augment, modality = config.model, config.augment, None
    if model.cameras == "both":
        learns_alignment = getattr(lookup("fusion", model.fusion.name), "learns_alignment", False)
        usual = _USUAL_MISALIGN if learns_alignment else 0
        misalign = usual if augment.misalign is None else augment.misalign
        modality = ModalityAugment(str(model.frame), augment.drop_camera, misalign, augment.misalign_limits)
    colour = 0 if model.cameras == "thermal" else float(augment.colour)
    transforms = [_build_transform(entry) for entry in _transform_entries(config)]
    scale = cast(tuple[float, float], augment.scale)
    augmentation = Augmentation(
        config.sizing(), augment.flip, scale, augment.crop, colour, modality, transforms, config.crop_size()
    )
    batches = TrainingBatches(
        split, augmentation, config.seed, config.train.accumulate, config.cameras(), rank, ranks, augment.balance
    )
    if augment.transforms:
        _try_transforms(augment.transforms, batches)
    return batches


def check_transforms(config: Config, split: Split) -> None:
    """Refuse now the transforms that would stop a run on `split` later."""
    training_batches(config, split)


def _transform_entries(config: Config) -> list[dict[str, Any]]:
    """`augment.transforms`, and then the entries for which the other keys are short."""
    augment = config.augment
    entries = list(augment.transforms)
    if augment.vertical_flip:
        entries.append({"name": "vertical_flip", "p": augment.vertical_flip})
    if augment.quarter_turns:
        entries.append({"name": "quarter_turns"})
    if augment.rotate:
        entries.append({"name": "rotate", "degrees": augment.rotate})
    return entries


def _build_transform(entry: Mapping[str, Any]) -> Transform:
    name = _name(entry)
    if _is_albumentations(name):
        _check_nesting(entry)
        return Checked(name, Albumentation(guessed(entry)))
    factory = lookup("transform", name, also=albumentations_names())
    options = {key: value for key, value in entry.items() if key != "name"}
    transform = factory(**typed_options("transform", factory, options))
    if not callable(transform):
        raise UserError(f"The transform '{name}' cannot be called. Give it a `__call__(self, sample, rng)`.")
    return Checked(name, transform)


def _name(entry: Any) -> str:
    if not isinstance(entry, Mapping) or not isinstance(entry.get("name"), str):
        raise UserError(f"{entry} in augment.transforms has no name. Write it as in {{name: GaussianBlur, p: 0.2}}.")
    return entry["name"]


def _is_albumentations(name: str) -> bool:
    return name in albumentations_names() and not is_plugin("transform", name)


def _check_nesting(entry: Mapping[str, Any]) -> None:
    name, children = entry["name"], entry.get("transforms")
    if name not in CHAINS + CHOICES:
        return
    if not children or not isinstance(children, list):
        raise UserError(f"The transform '{name}' holds no others. List them under its `transforms`.")
    for child in children:
        if not _is_albumentations(inner := _name(child)):
            lookup("transform", inner, also=albumentations_names())  # refuses an unknown name
            raise UserError(f"'{name}' holds only albumentations' transforms. Move '{inner}' out of it.")
        _check_nesting(child)


def _try_transforms(entries: list[dict[str, Any]], batches: TrainingBatches) -> None:
    """On the narrowest and the lowest image, where a crop fails first."""
    rng = np.random.default_rng(0)
    for index in np.unique(batches.split.sizes.argmin(0)):
        sample = batches.read(index)
        for entry in entries:
            sample = _forced(entry, sample, rng)


def _forced(entry: Mapping[str, Any], sample: Sample, rng: np.random.Generator) -> Sample:
    """Apply each of albumentations' transforms in `entry`, however rarely training would."""
    name = entry["name"]
    if not _is_albumentations(name):
        return _build_transform(entry)(sample, rng)
    if name not in CHAINS + CHOICES:
        return _build_transform({**entry, "p": 1})(sample, rng)
    result = sample
    for child in entry["transforms"]:
        result = _forced(child, result if name in CHAINS else sample, rng)
    return result
