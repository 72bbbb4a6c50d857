"""From whatever `Model.stream` is given to one image, or one pair, at a time."""

import os
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vision.data.images import ImageSource
from vision.data.pairs import Pairing
from vision.errors import UserError
from vision.inference.sources import find_sources, is_video_file, with_partners
from vision.inference.video import VideoReader, frame_pairs
from vision.structures import Cameras
from vision.utils.console import say
from vision.utils.folders import existing

_ENDED = object()


class Pair(NamedTuple):
    visible: ImageSource | None
    thermal: ImageSource | None
    quietly: bool = False  # a video's missing partner is named once, not for each frame


def image_pairs(sources: Any, thermal: Any, cameras: Cameras) -> Iterator[Pair]:
    """Each image and video frame with its partner. The arguments are those of `Model.stream`."""
    given: Iterable[tuple[Any, Any]]
    if thermal is None:
        given = ((source, None) for source in _several(sources))
    elif sources is None:
        given = ((None, partner) for partner in _several(thermal))
    else:
        given = zip_longest(_several(sources), _several(thermal), fillvalue=_ENDED)
    for source, partner in given:
        if source is _ENDED or partner is _ENDED:
            raise UserError("The sources and `thermal` differ in number. Give a partner, or None, for each source.")
        yield from _expanded(source, partner, cameras)


def check_is_image(source: object) -> None:
    if _is_folder(source) or _is_video(source):
        raise UserError(f"{source} is not one image. For a video or a folder, loop over model.stream(...).")


def _several(sources: Any) -> Iterable[Any]:
    if isinstance(sources, np.ndarray):
        is_one = sources.ndim == 2 or (sources.ndim == 3 and sources.shape[2] <= 4)  # or else a stack of images
    else:
        is_one = isinstance(sources, str | bytes) or not isinstance(sources, Iterable)
    return [sources] if is_one else sources


def _expanded(source: Any, thermal: Any, cameras: Cameras) -> Iterator[Pair]:
    if source is None and (_is_folder(thermal) or _is_video(thermal)):
        if cameras.use == "both":
            say(f"{thermal} has no colour partner, so the model sees one camera only.")
        for pair in _expanded(thermal, None, Cameras()):
            yield Pair(None, pair.visible, quietly=True)
    elif _is_folder(source) or _is_folder(thermal):
        yield from _in_folders(source, thermal, cameras)
    elif _is_video(source) or _is_video(thermal):
        if thermal is not None and not (_is_video(source) and _is_video(thermal)):
            raise UserError("A video pairs only with a video. Give two videos, or two images.")
        if thermal is None and cameras.use == "both":
            say(f"{source} has no thermal partner, so the model sees one camera only.")
        for frame, partner in frame_pairs(VideoReader(existing(source)), thermal and existing(thermal)):
            yield Pair(frame, partner, quietly=True)
    else:
        yield Pair(source, thermal)


def _in_folders(source: Any, thermal: Any, cameras: Cameras) -> Iterator[Pair]:
    if not _is_path(source) or not (thermal is None or _is_path(thermal)):
        raise UserError("The files of a folder pair by name. Give both cameras as paths.")
    found = find_sources([Path(source)])
    if thermal is not None:
        found, notes = with_partners(found, Path(thermal), Pairing(cameras.pairing))
        for note in notes:
            say(note)
    for one in found:
        if thermal is not None and one.thermal is None and cameras.use == "thermal":
            raise UserError(f"{one.path} has no thermal partner, and the model sees nothing else. Add it.")
        yield from _expanded(one.path, one.thermal, cameras)


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_folder(source: Any) -> bool:
    return _is_path(source) and source != "" and Path(source).expanduser().is_dir()


def _is_video(source: Any) -> bool:
    return _is_path(source) and is_video_file(Path(source))
