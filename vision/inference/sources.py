"""The files that `predict` is given: images and videos, each with its thermal partner if there is one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vision.data.formats.tree import walk
from vision.data.images import is_image_file
from vision.data.pairs import Pairing
from vision.errors import UserError, listing
from vision.folders import existing, shortest_names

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
    return list(map(Source, shortest_names(paths), paths))


def with_partners(sources: list[Source], thermal: Path, pairing: Pairing) -> tuple[list[Source], list[str]]:
    """One file goes with one; else they pair by name, less the suffix and the cameras' words. Also gives notes."""
    files = _files(thermal := existing(thermal))
    if thermal.is_file():
        if len(sources) > 1:
            raise UserError(f"{thermal} is one file, but there are {len(sources)} sources. Give a folder of partners.")
        return [Source(sources[0].name, sources[0].path, thermal)], []
    # The folder may hold the colour images too.
    named = {file: file.relative_to(thermal).as_posix() for file in files}
    taken = {file for file, name in named.items() if pairing.camera(name) != "visible"}
    by_stem = defaultdict(list)
    for file in sorted(taken):
        by_stem[pairing.key(file.stem)].append(file)

    def folders(name: str) -> list[str]:
        return [key for folder in name.split("/")[:-1] if (key := pairing.key(folder))]

    paired = []
    for source in (source for source in sources if source.path not in taken):
        found, own = by_stem[pairing.key(source.path.stem)], folders(source.name)
        if own or len(found) > 1:
            found = [file for file in found if folders(named[file])[-len(own) :] == own] or found * (not own)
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
