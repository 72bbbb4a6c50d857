"""Finds the file that a label means, though its path may come from another machine or be a bare name."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from vision.data.formats.tree import IMAGE_FOLDERS, Tree, is_companion, portable, shared_depth, split_mentioned
from vision.data.images import is_unread_image
from vision.errors import UserError

_SAMPLE = 100  # names that are tried to tell whether the dataset is a copy


class _Penalty(NamedTuple):
    """Reasons not to take a file, the gravest first."""

    companion: bool
    other_split: bool
    unread_kind: bool
    no_split: bool
    distance: int
    not_beside: bool
    unusual_folder: bool
    other_spelling: bool

    @property
    def grave(self) -> tuple[bool, bool]:
        return self.companion, self.other_split


class Finder:
    """Matches on the longest common end of the paths, in any letter case; with `any_suffix`, on stems."""

    def __init__(self, tree: Tree, files: Iterable[Path], any_suffix: bool = False) -> None:
        self._tree, self._any_suffix = tree, any_suffix
        self._by_tail: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._folders = set[str]()
        for file in files:
            key = self._key(tree.parts(file))
            self._folders.update(key[-2:-1])
            for start in range(len(key)):
                self._by_tail[key[start:]].append(file)

    def find(self, names: Sequence[Path], source: Path, split: str | None) -> list[Path | None]:
        """The file for each name, or None. `source` is the label file or folder that gives the names."""
        home = source if source.is_dir() else source.parent
        matches = [self._match(name, source, home, split) for name in self._in_this_copy(names, home)]
        if split == "test" and any(file is None for file, _ in matches):  # it may never have been downloaded
            matches = [
                (None, None) if penalty and penalty.other_split else (file, penalty) for file, penalty in matches
            ]
        # An image that is missing must not be replaced by its thermal twin, or by a namesake in another split.
        least = min((penalty.grave for _, penalty in matches if penalty), default=None)
        return [file if not penalty or penalty.grave == least else None for file, penalty in matches]

    def _in_this_copy(self, names: Sequence[Path], home: Path) -> Sequence[Path]:
        """In a copy of a dataset, absolute paths still lead to the original. They are moved to the copy."""
        root, absolute = self._tree.root, [name for name in names if name.is_absolute()]
        if not absolute or not home.is_relative_to(root) or any(name.is_relative_to(root) for name in absolute):
            return names
        for original in reversed(absolute[0].parents):
            moved = (root / name.relative_to(original) for name in absolute[:_SAMPLE] if name.is_relative_to(original))
            if os.path.isdir(original) and any(map(os.path.isfile, moved)):  # noqa: PTH112 (never raises)
                return [root / name.relative_to(original) if name.is_relative_to(original) else name for name in names]
        return names

    def _match(self, name: Path, source: Path, home: Path, split: str | None) -> tuple[Path | None, _Penalty | None]:
        root = self._tree.root.parts
        is_outside = shared_depth(home.parts, root) < len(root)
        if (name.is_absolute() or ".." in name.parts or is_outside) and os.path.isfile(home / name):  # noqa: PTH113 (never raises)
            return Path(os.path.normpath(home / name)), None
        keys = (self._key(spelling.parts) for spelling in _spellings(name))
        tail = next((key[start:] for key in keys for start in range(len(key)) if key[start:] in self._by_tail), None)
        # If the folder that the label names is here, a namesake in another folder is another image.
        if tail is None or (len(tail) == 1 and name.parent.name.lower() in self._folders):
            return None, None
        near = self._tree.parts(home)
        candidates = []
        for file in self._by_tail[tail]:
            penalty = _folder_penalty(self._tree.parts(file)[: -len(tail)], near, split)
            penalty = penalty._replace(unread_kind=is_unread_image(file), other_spelling=file.name != name.name)
            candidates.append((penalty, file))
        (penalty, best), *others = sorted(candidates)
        if split == "test" and penalty.other_split and split_mentioned([*near, *name.parent.parts]) == "test":
            return None, None  # the label places it among the test images, and those are not here
        for other_penalty, other in others:
            if other_penalty == penalty and other not in self._tree.pairing.twins(best):
                raise UserError(
                    f"{source}: '{name.name}' could be {best} or {other}. "
                    "Move one of them out of the dataset, or give the image's folder with its name."
                )
        return best, penalty

    def _key(self, parts: tuple[str, ...]) -> tuple[str, ...]:
        if self._any_suffix and parts:
            parts = (*parts[:-1], parts[-1].rpartition(".")[0])
        return tuple(unicodedata.normalize("NFC", part).lower() for part in parts)  # macOS stores accents apart


def _spellings(name: Path) -> Iterator[Path]:
    """Label Studio writes URLs, and puts eight hex digits before the name of an upload."""
    yield name
    name = portable(unquote(name.as_posix()).rpartition("?d=")[2].partition("?")[0])
    yield name
    yield name.parent / re.sub("^[0-9a-f]{8}(-|__)", "", name.name)


@cache
def _folder_penalty(folders: tuple[str, ...], near: tuple[str, ...], split: str | None) -> _Penalty:
    """For those of a file's folders that the label does not spell out."""
    its_split = split_mentioned(folders)
    return _Penalty(
        companion=is_companion(folders),
        other_split=bool(split and its_split) and its_split != split,
        unread_kind=False,
        no_split=its_split != split,
        distance=len(near) - shared_depth(folders, near),
        not_beside=folders != near,
        unusual_folder=IMAGE_FOLDERS.isdisjoint(folder.lower() for folder in folders),
        other_spelling=False,
    )
