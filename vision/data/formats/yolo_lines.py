"""What a YOLO label file holds: a line `class cx cy width height`, or a polygon, in fractions of the image's size."""

import re
from pathlib import Path

from vision.data.formats.foreign import foreign_labels
from vision.data.formats.raw import Box, number
from vision.data.formats.tree import is_name_list
from vision.errors import UserError, listing
from vision.utils.limits import read_start, read_text

LINE_OF_FRACTIONS = re.compile(r"\d+(\.0*)?(\s+-?([01]|[01]?\.\d*|[\d.]+[eE][-+]?\d+)){4}(\s|$)")
_LABEL_LINE = re.compile(r"\W*\d+(\.0*)?([\s,;]+[-+.\deE]+){4}")
_OVERHANG = 0.5  # a fraction this far outside 0..1 is no longer a box past the edge, but another unit


def holds_boxes(path: Path, encoding: str) -> bool:
    """Tells label files from READMEs, class names and image lists."""
    return not is_name_list(path) and bool(_LABEL_LINE.match(first_line(path, encoding)))


def first_line(path: Path, encoding: str) -> str:
    """The first that is neither blank nor a comment, or ''."""
    lines = (line.partition("#")[0].strip() for line in read_start(path, encoding).splitlines())
    return next(filter(None, lines), "")


def read_boxes(path: Path, encoding: str, names: dict[int, str], keypoints: bool) -> tuple[list[Box], int]:
    """The boxes of a label file, and how many of them were polygons.

    Args:
        path: The file.
        encoding: Of its text.
        names: Of the classes, by index. If there are none, the indices serve as names.
        keypoints: Whether the dataset says that keypoints follow each box.
    """
    boxes, polygons = [], 0
    for index, line in enumerate(read_text(path, encoding).split("\n"), 1):
        try:
            if words := line.partition("#")[0].split():
                box, is_polygon = _box([number(word) for word in words], names, keypoints)
                boxes.append(box)
                polygons += is_polygon
        except ValueError as error:
            remedy = "A line is `class cx cy width height`, with fractions from 0 to 1."
            foreign = "" if boxes else foreign_labels(path, encoding)
            raise UserError(f"{path}, line {index}: {error}. {remedy} {foreign}".rstrip()) from None
    return boxes, polygons


def _box(numbers: list[float], names: dict[int, str], keypoints: bool) -> tuple[Box, bool]:
    """The box of one line, and whether that was a polygon."""
    index, *values = numbers
    if index < 0 or not index.is_integer():
        raise ValueError(f"{index:g} is not a class index")
    if names and index not in names:
        raise ValueError(f"class {index:g} has no name (the named classes are {listing(names)})")
    if keypoints:
        values = values[:4]
    elif _has_keypoints(values):
        raise ValueError("it holds keypoints, which are skipped only if data.yaml gives their 'kpt_shape'")
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"{len(numbers)} numbers make neither a box nor a polygon")
    if not min(values) >= -_OVERHANG or max(values) > 1 + _OVERHANG:
        raise ValueError(f"{max(values, key=abs):g} is not a fraction of the image's size, perhaps pixels")
    name = names.get(int(index), str(int(index)))
    if len(values) == 4:
        x, y, width, height = values
        return Box(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2)), False
    return Box(name, (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))), True


def _has_keypoints(values: list[float]) -> bool:
    """A box, and then x, y and a visibility of 0, 1 or 2 for each point."""
    visibilities = set(values[6::3])
    return len(values) % 3 == 1 and 2 in visibilities and visibilities <= {0, 1, 2}
