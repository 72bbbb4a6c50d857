"""Decide how a folder is to be read: by recognising it, or as the config spells it out."""

from functools import partial
from pathlib import Path
from types import ModuleType

from vision.data.formats import coco, kaist, voc, yolo
from vision.data.formats.draft import Draft, Reading
from vision.data.formats.tree import Tree
from vision.errors import UserError, listing
from vision.folders import existing
from vision.structures import Cameras, Layout

READERS: dict[str, ModuleType] = {"coco": coco, "voc": voc, "yolo": yolo, "kaist": kaist}

_EXPECTED = (
    "Give the folder of a COCO, Pascal VOC or YOLO dataset, or its .json or data.yaml file; "
    "or say where things are with data.train.labels and data.train.images."
)


def recognise(path: Path, cameras: Cameras, layout: Layout) -> tuple[Tree, Reading]:
    if path.is_file() and not any(path.suffix.lower() in reader.SUFFIXES for reader in READERS.values()):
        raise UserError(f"{path} is not a label file; if it is an archive, unpack it. {_EXPECTED}")
    tree = Tree.around(path, cameras, layout.classes)
    if not layout.splits:
        return tree, _reading(tree, layout.format)
    places = {split: [existing(tree.root / place) for place in both] for split, both in layout.splits.items()}
    readings = {
        split: _reading(
            tree.spelt_out(labels, images, [one[1] for one in places.values() if one[1] != images]), layout.format
        )
        for split, (labels, images) in places.items()
    }
    formats = listing(dict.fromkeys(reading.format for reading in readings.values()))
    notes = [note for reading in readings.values() for note in reading.notes]
    return tree, Reading(formats, path, {split: partial(_whole, one) for split, one in readings.items()}, notes)


def _reading(tree: Tree, format: str | None) -> Reading:
    readers = [READERS[format]] if format else list(READERS.values())
    readers = [reader for reader in readers if tree.given.is_dir() or tree.given.suffix.lower() in reader.SUFFIXES]
    readings = [reading for reader in readers if (reading := reader.find(tree))]
    if len(readings) > 1:
        choices = " or as ".join(f"{reading.format} ({reading.origin})" for reading in readings)
        raise UserError(f"{tree.given} can be read as {choices}. Give the file that you mean, or set data.format.")
    if not readings:
        for reader in (coco, voc):  # a file that was meant as labels says what is wrong with it
            for file in tree.labels(*reader.SUFFIXES)[: reader in readers]:
                reader.load(file)
        raise UserError(f"No {format + ' ' if format else ''}labels were found in {tree.given}. {_EXPECTED}")
    return readings[0]


def _whole(reading: Reading) -> Draft:
    """All that was read, whichever splits its names suggest."""
    first, *others = (read() for read in reading.splits.values())
    for draft in others:
        first.categories += draft.categories
        first.entries += draft.entries
        first.notes += draft.notes
    return first
