"""The rules that fill in the `auto` settings from the dataset and the budget. docs/training.md states them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vision.config.files import changed
from vision.config.schema import USUAL_EPOCHS, USUAL_QUERIES, USUAL_SIZE, Config
from vision.data.records import Split
from vision.structures import Sizing

_LEAST_SIZE, _SIZE_STEP = 128, 32
_CLEAR_SIDE = 16  # pixels of the input: two cells of the finest map
_LOST_SIDE = 8  # one cell
_LEAST_TILES_ACROSS = 1.5
_SPARE_QUERIES, _MOST_QUERIES = 1.5, 2000


class Choice(NamedTuple):
    key: str
    value: Any
    reason: str

    def __str__(self) -> str:
        return f"{self.key}={'null' if self.value is None else self.value}: {self.reason}."


def fitted(config: Config, split: Split | None, asked: Config | None = None) -> tuple[Config, list[Choice]]:
    """`config` with its `auto` settings filled in, and the choices that were made.

    Args:
        config: A value that it gives always stays.
        split: The images to train on. Without any, the settings get their usual values.
        asked: What the user gave, if `config` has since taken values from a checkpoint. Its queries may then grow.
    """
    if split is not None and not split.with_objects().any():
        split = None
    choices: list[Choice] = []
    for key, value, rule in (
        ("data.size", config.data.size, _size),
        ("data.tile", config.data.tile, _tile),
        ("model.head.queries", getattr((asked or config).model.head, "queries", None), _queries),
        ("train.epochs", config.train.epochs, _epochs),
    ):
        if value == "auto" and (key != "model.head.queries" or config.queries()):
            choices.append(Choice(key, *rule(config, split)))
            config = changed(config, {key: choices[-1].value})
    return config, choices


def plan_in_words(choices: Sequence[Choice]) -> str:
    return "\n  ".join(["Chosen for this data:", *map(str, choices)])


def _size(config: Config, split: Split | None) -> tuple[int, str]:
    if split is None or config.data.max_size:
        return min(USUAL_SIZE, config.data.max_size or USUAL_SIZE), "the usual size"
    image_side = float(np.median(_image_sides(split)))
    for_objects = USUAL_SIZE * _CLEAR_SIDE / np.percentile(_object_sides(split, Sizing(USUAL_SIZE)), 25)
    size = _SIZE_STEP * math.ceil(max(image_side, for_objects, _LEAST_SIZE) / _SIZE_STEP)
    if size >= USUAL_SIZE:
        return USUAL_SIZE, f"the usual size, for images of about {image_side:.0f} px"
    return size, f"the images are about {image_side:.0f} px, and enlarging them further would only cost time"


def _tile(config: Config, split: Split | None) -> tuple[int | None, str]:
    if split is None or config.data.max_size:
        return None, "whole images"
    size = config.sizing().size
    whole = _object_sides(split, Sizing(size))
    # In a tile of the input's own size, objects have their own size. A smaller tile would add no detail.
    own_side = np.median(_object_sides(split, None))
    tile = max(size, _SIZE_STEP * round(size * own_side / _CLEAR_SIDE / _SIZE_STEP))
    if np.percentile(whole, 25) >= _LOST_SIDE or np.median(_image_sides(split)) < _LEAST_TILES_ACROSS * tile:
        return None, f"whole images, in which the median object is {np.median(whole):.0f} px at the input"
    before, after = np.median(whole), own_side * size / tile
    return tile, f"the median object is {before:.0f} px at the input in whole images, and {after:.0f} px in tiles"


def _queries(config: Config, split: Split | None) -> tuple[int, str]:
    least = config.queries() or USUAL_QUERIES
    if split is None:
        return least, "the usual number"
    tile = config.sizing().tile
    most = int(split.objects_in_view(tile).max())
    needed = min(100 * math.ceil(_SPARE_QUERIES * most / 100), _MOST_QUERIES)
    queries = least if least >= _SPARE_QUERIES * most else max(least, needed)
    return queries, f"{'a tile' if tile else 'an image'} holds up to {most} of the objects"


def _epochs(config: Config, split: Split | None) -> tuple[int | None, str]:
    if config.train.minutes:
        return None, "the run uses all of train.minutes"
    tile = config.sizing().tile
    if split is None or not tile:
        return USUAL_EPOCHS, "the usual length"
    tiles = max(round(float(np.median(_image_sides(split))) ** 2 / tile**2), 1)
    return USUAL_EPOCHS * tiles, f"an epoch sees one tile of each image, and an image has the area of {tiles}"


def _image_sides(split: Split) -> np.ndarray:
    return np.sqrt(split.sizes.prod(1))


def _object_sides(split: Split, sizing: Sizing | None) -> np.ndarray:
    return np.sqrt(split.object_sizes(sizing).prod(1))
