"""The files that `predict` is given: images and videos, each with its thermal partner if there is one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vision.data.formats.tree import walk
from vision.data.images import is_drawn_output, is_image_file
from vision.data.pairs import Pairing
from vision.errors import UserError, listing
from vision.utils.console import say
from vision.utils.folders import existing, is_kept_earlier, shortest_names

VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".dav", ".divx", ".dv", ".f4v", ".flv", ".h264", ".h265", ".hevc", ".m2t", ".m2ts"}
    | {".m2v", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".qt"}
    | {".ts", ".vob", ".webm", ".wmv", ".y4m"}
)
_NEVER_PICTURES = frozenset(  # any other file that is passed over is named
    {".cache", ".cfg", ".csv", ".db", ".html", ".ini", ".ipynb", ".json", ".jsonl", ".log", ".md", ".names", ".onnx"}
    | {".pt", ".pth", ".py", ".pyc", ".safetensors", ".sh", ".toml", ".tsv", ".txt", ".xml", ".xmp", ".yaml", ".yml"}
)
_MOST_NAMED = 20  # of one suffix


@dataclass(frozen=True)
class Source:
    name: str  # the shortest path that tells it from the others
    path: Path
    thermal: Path | None = None

    @property
    def is_video(self) -> bool:
        return is_video_file(self.path)


def is_video_file(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def find_sources(given: Sequence[Path]) -> list[Source]:
    """The `given` files, and the images and videos in the `given` folders. It says what it passes over."""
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
        if own:
            found = [file for file in found if folders(named[file])[-len(own) :] == own]
        elif len(found) > 1:  # a source at the top goes with the partner at the top
            found = [file for file in found if not folders(named[file])] or found
        if len(found) > 1:
            raise UserError(f"{source.path} could be paired with each of {listing(found)}. Keep one of them.")
        paired.append(Source(source.name, source.path, *found))
    unused = sorted(taken - {source.thermal for source in paired})
    if len(unused) == len(taken):
        raise UserError(f"No file in {thermal} has the name of a source. Give each pair one name.")
    if not unused:
        return paired, []
    return paired, [f"Thermal files left out for lack of a partner: {listing(unused)}."]


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files, drawn, unknown = [], [], defaultdict(list)
    for file in walk(path):
        if file.suffix.lower() in _NEVER_PICTURES:
            continue
        if is_drawn_output(file) or is_kept_earlier(file):
            drawn.append(file.relative_to(path))
        elif is_image_file(file) or is_video_file(file):
            files.append(file)
        else:
            unknown[file.suffix.lower()].append(file.relative_to(path))
    if drawn:
        say(f"Passed over in {path}, as earlier commands wrote them: {listing(drawn, 3)}.")
    for alike in unknown.values():
        say(
            f"Passed over in {path}, as no known kind of image or video: {listing(alike, _MOST_NAMED)}. "
            "Convert any that you want to PNG or MP4."
        )
    if not files:
        raise UserError(f"{path} holds no images or videos that can be read. Give some, or a folder that has some.")
    return files
