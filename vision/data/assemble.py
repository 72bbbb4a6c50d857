"""From the drafts of any format to checked arrays: images decoded, classes merged, boxes repaired."""

import logging
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np

from vision.data.formats.draft import Draft, Entry, tally
from vision.data.images import checked_size
from vision.data.records import Split
from vision.errors import UserError, listing
from vision.structures import Category

log = logging.getLogger(__name__)

Sizes = dict[Path, tuple[int, int]]

_IMAGES_PER_TASK = 20
_IMAGES_PER_REPORT = 250 * _IMAGES_PER_TASK
_ROUNDING = 0.005  # pixels; a smaller overhang comes from printing fractions, and is clipped without a word


def measure_images(entries: list[Entry]) -> Sizes:
    """Upright width and height."""
    if len(entries) > 10 and not any(entry.found for entry in entries):
        raise UserError(
            f"None of the {len(entries):,} images labelled in {entries[0].source.parent} was found "
            f"({listing((entry.image.name for entry in entries), 3)}). Put them in the dataset's folder."
        )
    results: list[tuple[int, int] | str] = []
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 32)) as pool:
        tasks = [entries[start : start + _IMAGES_PER_TASK] for start in range(0, len(entries), _IMAGES_PER_TASK)]
        for done in pool.map(lambda task: [_size_or_fault(entry) for entry in task], tasks):
            results += done
            if len(results) % _IMAGES_PER_REPORT == 0:
                log.info("Checked %d of %d images", len(results), len(entries))
    if faults := dict.fromkeys(result for result in results if isinstance(result, str)):
        raise UserError("\n".join([f"{len(faults):,} of {len(entries):,} images cannot be used:", *faults]))
    return {entry.image: size for entry, size in zip(entries, results, strict=True) if not isinstance(size, str)}


def _size_or_fault(entry: Entry) -> tuple[int, int] | str:
    if not entry.found:
        what = f"The image of {entry.source}" if entry.image == entry.source else f"{entry.image}, in {entry.source},"
        return f"{what} is missing. Add the image or remove its labels."
    try:
        width, height = checked_size(entry.image)
    except UserError as error:
        return str(error)
    if entry.size is None or entry.size == (width, height):
        return width, height
    turned = entry.size == (height, width)
    remedy = "Boxes must be drawn on the upright image, after EXIF rotation" if turned else "Use the labelled image"
    claim = f"{entry.source.name} says {entry.size[0]}x{entry.size[1]}"
    return f"{entry.image} is {width}x{height}, but {claim}. {remedy}, or correct the size."


def merge_categories(drafts: Iterable[Draft]) -> tuple[list[Category], list[str]]:
    """One category for each name, sorted by id. The first draft to give a name gives its id."""
    stated = [category for draft in drafts for category in draft.categories]
    ids: dict[str, int] = {}
    taken: set[int] = set()
    spare = max((category.id for category in stated), default=0)
    for category in stated:
        if category.name not in ids:
            spare += category.id in taken
            ids[category.name] = spare if category.id in taken else category.id
            taken.add(ids[category.name])
    moved = dict.fromkeys(f"{each.name} is {ids[each.name]}" for each in stated if each.id != ids[each.name])
    notes = [f"The files number some classes in several ways. Matched by name, {listing(moved)}."] if moved else []
    return [Category(ids[name], name) for name in sorted(ids, key=ids.__getitem__)], notes


def build_split(name: str, draft: Draft, categories: list[Category], measured: Sizes) -> tuple[Split, list[str]]:
    entries = draft.entries
    objects = [box for entry in entries for box in entry.boxes]
    owners = np.repeat(np.arange(len(entries)), [len(entry.boxes) for entry in entries])
    sizes = np.array([measured[entry.image] for entry in entries], np.int64)
    limits = np.tile(sizes[owners], 2)

    stated = np.fromiter(chain.from_iterable(box.corners for box in objects), np.float64).reshape(-1, 4)
    if draft.fractional:
        stated *= limits
    elif 0 < stated.max(initial=0) <= 1.01 and (stated % 1).any():
        raise UserError(
            f"The boxes in {entries[owners[0]].source} lie within one pixel, so they seem to be fractions of the "
            "image's size. This format takes pixels: convert them."
        )
    boxes = stated.clip(0, limits)
    sides = boxes[:, 2:] - boxes[:, :2]
    kept = (sides > 0).all(1)
    clipped = kept & (abs(boxes - stated) > _ROUNDING).any(1)
    areas = np.array([box.area for box in objects], np.float64)
    labels = {category.name: index for index, category in enumerate(categories)}

    ids = [entry.id for entry in entries]
    own_ids = all(value is not None and abs(value) < 2**63 for value in ids)
    split = Split(
        paths=np.array([os.fsencode(entry.image) for entry in entries]),
        image_ids=np.array(ids if own_ids else range(1, len(ids) + 1), np.int64),
        sizes=sizes,
        starts=np.searchsorted(owners[kept], np.arange(len(entries) + 1)),
        boxes=boxes[kept],
        labels=np.array([labels[box.name] for box in objects], np.int64)[kept],
        areas=np.where(areas > 0, areas, sides.prod(1))[kept],
        ignored=np.array([box.ignored for box in objects], bool)[kept],
    )
    notes = tally(f"Boxes in '{name}' clipped to the image's edge", [entries[i].image.name for i in owners[clipped]])
    notes += tally(f"Empty boxes dropped from '{name}'", [entries[i].image.name for i in owners[~kept]])
    return split, notes
