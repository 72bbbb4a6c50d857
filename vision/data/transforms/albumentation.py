"""albumentations' transforms as ours. No other module imports it."""

import inspect
import os
import random
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from vision.data.transforms.sample import Sample, areas, enough_in_view
from vision.errors import UserError, listing, suggestion

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or the import makes a web request
import albumentations
from albumentations.core.type_definitions import Targets

CHAINS = ("Compose", "Sequential")  # of a list under `transforms`, these apply all in order
CHOICES = ("OneOf", "OneOrOther", "RandomOrder", "SomeOf")  # and these pick some

_ROW, _IS_REGION = 4, 5  # the columns that travel with each box


def albumentations_names() -> list[str]:
    """Its transforms, and the containers that nest them."""
    classes = inspect.getmembers(albumentations, inspect.isclass)
    return [*CHAINS, *CHOICES, *(name for name, kind in classes if issubclass(kind, albumentations.BasicTransform))]


class ColourJitter:
    """Changes brightness, contrast and saturation by up to `strength`, and hue by a tenth of it."""

    def __init__(self, strength: float) -> None:
        jitter = albumentations.ColorJitter(strength, strength, strength, strength / 10, p=1)
        self.pipeline = albumentations.Compose([jitter], strict=True)

    def __call__(self, colour: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        self.pipeline.set_random_seed(int(rng.integers(2**32)))
        return self.pipeline(image=colour)["image"]


class Albumentation:
    """The transform that `entry` describes as `{name: ..., option: ...}`. Containers list more under `transforms`."""

    def __init__(self, entry: Mapping[str, Any]) -> None:
        self.name = entry["name"]
        boxes = albumentations.BboxParams("albumentations", clip=True, filter_invalid_bboxes=True)
        takes_boxes = albumentations.NoOp()  # without one such transform, Compose warns about the boxes
        self.pipeline = albumentations.Compose([_built(entry), takes_boxes], boxes)
        # Its own rule for cut boxes would drop ignore regions too, and an object that fills a whole crop.
        self.pipeline.processors["bboxes"].filter = _in_view

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        height, width, channels = sample.pixels.shape
        corners = np.concatenate([sample.boxes, sample.regions]) / [width, height, width, height]
        rows = np.arange(len(corners))
        inputs = {
            "image": np.ascontiguousarray(sample.pixels[..., :3]),
            "bboxes": np.column_stack([corners, rows, rows >= len(sample.boxes)]).astype(np.float32),
        }
        if channels == 4:
            inputs["thermal"] = sample.pixels[..., 3:].repeat(3, 2)  # so that a fill colour fits it too

        # `set_random_seed` would give every nested transform the same draws, so that all apply or none.
        seed = int(rng.integers(2**63))
        self.pipeline.set_random_state(np.random.default_rng(seed), random.Random(seed))
        try:
            outputs = self.pipeline(**inputs)
        except Exception as error:  # it raises many kinds, some of them its own
            raise UserError(
                f"The transform '{self.name}' fails on an image of {width}x{height} pixels and its boxes ({error}). "
                "Change its options, or remove it from augment.transforms."
            ) from error

        pixels = np.atleast_3d(outputs["image"])
        if channels == 4:
            pixels = np.dstack([pixels, outputs["thermal"][..., 0]])
        found = np.asarray(outputs["bboxes"], float).reshape(-1, 6)
        corners = found[:, :4] * np.tile(pixels.shape[1::-1], 2)
        labels = np.concatenate([sample.labels, sample.region_labels])[found[:, _ROW].astype(int)]
        is_region = found[:, _IS_REGION] > 0
        objects = replace(sample, pixels=pixels, boxes=corners[~is_region], labels=labels[~is_region])
        return replace(objects, regions=corners[is_region], region_labels=labels[is_region])


def _built(entry: Mapping[str, Any]) -> Any:
    options = dict(entry)
    name = options.pop("name")
    kind = getattr(albumentations, name)
    known = [key for key in inspect.signature(kind.__init__).parameters if key != "self"]
    for key in options:
        if key not in known:
            advice = suggestion(key, known) or f" It takes {listing(known, most=20)}."
            raise UserError(f"The transform '{name}' has no option '{key}'.{advice}")

    if name in CHAINS + CHOICES:
        options["transforms"] = [_built(child) for child in options["transforms"]]
    else:
        _check_is_for_detection(kind)
    if "InitSchema" in vars(kind):
        options["strict"] = True  # or some bad values only warn, and all options fall back to their defaults
    try:
        transform = kind(**options)
    except (ValueError, TypeError, ZeroDivisionError) as error:
        raise UserError(f"The transform '{name}' cannot take its options ({_reason(error)}). Correct them.") from None
    if isinstance(transform, albumentations.DualTransform):
        transform.add_targets({"thermal": "image"})  # pixel-level transforms pass an unknown target on untouched
    return transform


def _check_is_for_detection(kind: Any) -> None:
    if issubclass(kind, albumentations.ImageOnlyTransform):
        return
    if not issubclass(kind, albumentations.DualTransform):
        raise UserError(f"The transform '{kind.__name__}' gives no uint8 image. Remove it from augment.transforms.")
    if Targets.BBOXES not in getattr(kind, "_targets", ()):
        raise UserError(f"The transform '{kind.__name__}' cannot move boxes. Remove it from augment.transforms.")


def _reason(error: Exception) -> str:
    if not isinstance(error.__cause__, ValidationError):
        return str(error)
    first = error.__cause__.errors()[0]
    return f"{first['loc'][0]}: {first['msg']}" if first["loc"] else first["msg"]


def _in_view(boxes: np.ndarray, _shape: Any) -> np.ndarray:
    """Clip boxes [N, 6], whose corners run from 0 to 1, and drop the objects of which too little is left."""
    if not len(boxes):
        return boxes
    clipped = np.column_stack([boxes[:, :4].clip(0, 1), boxes[:, 4:]])
    visible = areas(clipped[:, :4])
    kept = enough_in_view(visible, areas(boxes[:, :4]), 1) | (boxes[:, _IS_REGION] > 0)
    return clipped[kept & (visible > 0)]
