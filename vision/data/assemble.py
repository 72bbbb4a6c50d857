"""From the drafts of any format to checked arrays: images decoded, classes merged, boxes repaired."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from vision.data.formats.draft import Draft, Entry, tally
from vision.data.image_check import Checked, check_images
from vision.data.records import Split
from vision.errors import UserError, listing
from vision.structures import Category

_ROUNDING = 0.005  # pixels; a smaller overhang comes from printing fractions, and is clipped without a word


def measure_images(entries: list[Entry], root: Path) -> dict[Path, Checked]:
    if len(entries) > 10 and not any(entry.found for entry in entries):
        raise UserError(
            f"None of the {len(entries):,} images labelled in {entries[0].source.parent} was found "
            f"({listing((entry.image.name for entry in entries), 3)}). Put them in the dataset's folder."
        )
    results = check_images([file for entry in entries if entry.found for file in (entry.image, *entry.inputs)], root)
    if faults := dict.fromkeys(fault for entry in entries for fault in _faults(entry, results)):
        raise UserError("\n".join([f"{len(faults):,} of {len(entries):,} images cannot be used:", *faults]))
    return {path: result for path, result in results.items() if isinstance(result, Checked)}


def _faults(entry: Entry, results: dict[Path, Checked | str]) -> Iterator[str]:
    if not entry.found:
        what = f"The image of {entry.source}" if entry.image == entry.source else f"{entry.image}, in {entry.source},"
        yield f"{what} is missing. Add the image or remove its labels."
        return
    yield from (fault for file in (entry.image, *entry.inputs) if isinstance(fault := results[file], str))
    if isinstance(image := results[entry.image], Checked) and entry.size and entry.size != image[:2]:
        remedy = "Use the labelled image"
        if entry.size == (image.height, image.width):
            remedy = "Boxes must be drawn on the upright image, after EXIF rotation"
        elif entry.inputs:
            remedy = "Set model.frame to the camera whose image the boxes are drawn on"
        claim = f"{entry.source.name} says {entry.size[0]}x{entry.size[1]}"
        yield f"{entry.image} is {image.width}x{image.height}, but {claim}. {remedy}, or correct the size."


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


def build_split(
    name: str, draft: Draft, categories: list[Category], measured: dict[Path, Checked] | None
) -> tuple[Split, list[str]]:
    """With no images `measured`, sizes and boxes are taken as stated."""
    entries = draft.entries
    objects = [box for entry in entries for box in entry.boxes]
    owners = np.repeat(np.arange(len(entries)), [len(entry.boxes) for entry in entries])
    checked = [measured[entry.image] if measured else (*(entry.size or (0, 0)), 0) for entry in entries]
    sizes, digests = np.split(np.array(checked, np.int64).reshape(-1, 3), [2], 1)
    limits = np.tile(sizes[owners], 2)

    stated = np.fromiter(chain.from_iterable(box.corners for box in objects), np.float64).reshape(-1, 4)
    if draft.fractional:
        stated *= limits
    elif 0 < stated.max(initial=0) <= 1.01 and (stated % 1).any():
        raise UserError(
            f"The boxes in {entries[owners[0]].source} lie within one pixel, so they seem to be fractions of the "
            "image's size. This format takes pixels: convert them."
        )
    boxes = stated.clip(0, limits) if measured else stated
    sides = boxes[:, 2:] - boxes[:, :2]
    kept = (sides > 0).all(1) | (not measured)
    clipped = kept & (abs(boxes - stated) > _ROUNDING).any(1)
    areas = np.array([box.area for box in objects], np.float64)
    labels = {category.name: index for index, category in enumerate(categories)}

    ids = [number if entry.id is None else entry.id for number, entry in enumerate(entries, 1)]
    whole = all(isinstance(value, int) and abs(value) < 2**63 for value in ids)
    paths = np.array([os.fsencode(entry.image) for entry in entries])
    paired = any(entry.inputs for entry in entries)
    split = Split(
        paths=paths,
        inputs=np.array([list(map(os.fsencode, entry.inputs)) for entry in entries]) if paired else paths[:, None],
        digests=digests[:, 0],
        times=np.array([entry.time for entry in entries]),
        image_ids=np.array(ids, np.int64 if whole else str),
        sizes=sizes,
        starts=np.searchsorted(owners[kept], np.arange(len(entries) + 1)),
        boxes=boxes[kept],
        labels=np.array([labels[box.name] for box in objects], np.int64)[kept],
        areas=np.where(areas > 0, areas, sides.prod(1))[kept],
        ignored=np.array([box.ignored for box in objects], bool)[kept],
        difficult=np.array([box.difficult for box in objects], bool)[kept],
        occluded=np.array([box.occluded for box in objects], bool)[kept],
    )
    notes = tally(f"Boxes in '{name}' clipped to the image's edge", [entries[i].image.name for i in owners[clipped]])
    notes += tally(f"Empty boxes dropped from '{name}'", [entries[i].image.name for i in owners[~kept]])
    return split, notes
