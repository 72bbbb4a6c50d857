"""The files that `predict` is given: images and videos, each with its thermal partner if there is one."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vision.data.formats.tree import walk
from vision.data.images import is_image_file
from vision.data.pairs import Pairing
from vision.errors import UserError, listing
from vision.folders import existing

VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"})
_OUR_OWN = (".boxes", ".attention", ".cls")  # pictures from an earlier call, as in photo.jpg.boxes.jpg


@dataclass(frozen=True)
class Source:
    name: str  # the shortest path that tells it from the others
    path: Path
    thermal: Path | None = None

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


def find_sources(given: Sequence[Path]) -> list[Source]:
    paths = list(dict.fromkeys(file for path in given for file in _files(existing(path))))
    # Without their drives, which on Windows have no common path.
    root = os.path.commonpath([path.parent.relative_to(path.anchor) for path in paths])
    return [Source(path.relative_to(path.anchor).relative_to(root).as_posix(), path) for path in paths]


def with_partners(sources: list[Source], thermal: Path, pairing: Pairing) -> tuple[list[Source], list[str]]:
    """One file goes with one; else they pair by name, less the suffix and the cameras' words. Also gives notes."""
    files = _files(thermal := existing(thermal))
    if thermal.is_file():
        if len(sources) > 1:
            raise UserError(f"{thermal} is one file, but there are {len(sources)} sources. Give a folder of partners.")
        return [Source(sources[0].name, sources[0].path, thermal)], []
    if thermal in {source.path.parent for source in sources}:  # both cameras in one folder
        files = [file for file in files if pairing.camera(file.name) == "thermal"]
    partners, taken = defaultdict(list), set(files)
    for file in files:
        partners[pairing.key(file.stem)].append(file)

    paired = []
    for source in (source for source in sources if source.path not in taken):
        found = partners[pairing.key(source.path.stem)]
        own = pairing.key(Path(source.name).parent.as_posix())
        found = [file for file in found if pairing.key(file.parent.relative_to(thermal).as_posix()) == own] or (
            found if own == "." else []
        )
        if len(found) > 1:
            raise UserError(f"{source.path} could be paired with each of {listing(found)}. Keep one of them.")
        paired.append(Source(source.name, source.path, *found))
    unused = sorted(taken - {source.thermal for source in paired})
    if len(unused) == len(taken):
        raise UserError(f"No file in {thermal} has the name of a source. Give each pair one name.")
    return paired, [f"Thermal files left out for lack of a partner: {listing(unused)}."] * bool(unused)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [file for file in walk(path) if is_image_file(file) or file.suffix.lower() in VIDEO_SUFFIXES]
    if not (files := [file for file in files if not (file.stem.endswith(_OUR_OWN) and file.name.count(".") > 2)]):
        raise UserError(f"{path} holds no images or videos. Give some, or a folder that has some.")
    return files
