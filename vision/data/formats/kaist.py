"""KAIST: setNN/VNNN/visible and lwir, with one bbGt text file for each labelled frame."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path

from vision.data.formats.raw import Box, DatasetSource, Entry, RawSplit, number, read_each
from vision.data.formats.tree import Tree
from vision.errors import UserError
from vision.structures import Category
from vision.utils.limits import read_start, read_text

SUFFIXES = (".txt",)

_FRAME = re.compile(r"set(\d\d)[/\\_]v(\d+)[/\\_](?:(visible|lwir)[/\\_])?i(\d+)", re.IGNORECASE)
_HEADER = "% bbGt"
_FIRST_TEST_SET, _TEST_EVERY = 6, 20
_DAY_SETS = (0, 1, 2, 6, 7, 8)
_HEAVY_OCCLUSION = 2

FrameId = tuple[int, int, int]  # set, video, image


def find(tree: Tree) -> DatasetSource | None:
    files = [file for file in tree.labels(*SUFFIXES) if _FRAME.search(file.as_posix())]
    if not (origin := next((file for file in files[:100] if _is_bbgt(file, tree.encoding)), None)):
        return None
    images = _by_frame(tree.photos(), "visible")
    splits: dict[str, list[tuple[Path, Path | None]]] = defaultdict(list)
    for frame, file in _by_frame(files, "lwir" if tree.frame == "thermal" else "visible").items():
        if frame[0] < _FIRST_TEST_SET:
            splits["train"].append((file, images.get(frame)))
        elif (frame[2] + 1) % _TEST_EVERY == 0:
            splits["test"].append((file, images.get(frame)))
    notes = [f"As in the benchmark, the test split is every {_TEST_EVERY}th frame of sets 06 to 11."]
    readers = {split: partial(_read, frames, tree.encoding) for split, frames in splits.items()}
    return DatasetSource("KAIST", origin, dict(readers), notes)


def time_of(name: str) -> str:
    """'day' or 'night' for the name or path of a KAIST frame, else ''."""
    if match := _FRAME.search(name):
        return "day" if int(match[1]) in _DAY_SETS else "night"
    return ""


def image_named(frame: str) -> Path:
    """The colour image that a name such as set06/V000/I00019 stands for."""
    video, _, image = frame.rpartition("/")
    return Path(video, "visible", f"{image}.jpg")


def is_heavy(occlusion: float) -> bool:
    return occlusion >= _HEAVY_OCCLUSION


def _is_bbgt(path: Path, encoding: str) -> bool:
    return _HEADER in read_start(path, encoding)[:20]


def _by_frame(files: list[Path], preferred: str) -> dict[FrameId, Path]:
    found: dict[FrameId, dict[str, Path]] = defaultdict(dict)
    for file in files:
        if match := _FRAME.search(file.as_posix()):
            cameras = found[int(match[1]), int(match[2]), int(match[4])]
            if (first := cameras.setdefault((match[3] or "").lower(), file)) != file:
                raise UserError(f"{first} and {file} are of the same frame. Keep one set of them in the dataset.")
    return {frame: files.get(preferred) or min(files.values()) for frame, files in sorted(found.items())}


def _read(frames: list[tuple[Path, Path | None]], encoding: str) -> RawSplit:
    labelled = zip(frames, read_each(partial(_read_file, encoding=encoding), (file for file, _ in frames)), strict=True)
    entries = [
        Entry(image or file, file, boxes, found=image is not None, time=time_of(file.as_posix()))
        for (file, image), boxes in labelled
    ]
    return RawSplit([Category(1, "person")], entries)


def _read_file(path: Path, encoding: str) -> list[Box]:
    """As in the benchmark, groups, cyclists and doubtful people are regions to ignore."""
    boxes = []
    for index, line in enumerate(read_text(path, encoding).split("\n"), 1):
        if (words := line.split()) and not words[0].startswith("%"):
            try:
                x, y, width, height, occlusion, *rest = map(number, words[1:])
            except ValueError as error:
                raise UserError(
                    f"{path}, line {index}: {error}. A line starts with `label x y width height occlusion`."
                ) from None
            ignored = words[0] != "person" or any(rest[4:5])
            boxes.append(Box("person", (x, y, x + width, y + height), ignored, occluded=is_heavy(occlusion)))
    return boxes
