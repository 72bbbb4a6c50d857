"""Decode every image of a dataset, since nothing less reveals a truncated file, and remember those that were sound."""

import hashlib
import io
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vision.data.images import checked_shape
from vision.errors import UserError
from vision.utils.atomic import write_atomically
from vision.utils.console import progress
from vision.utils.threads import usable_cores

_IMAGES_PER_TASK = 16
_RULES = 2  # raise it when the check gets stricter, so that no earlier verdict counts


class Checked(NamedTuple):
    width: int  # upright
    height: int
    digest: int  # of the file's bytes
    orientation: int = 1  # EXIF's


def check_images(paths: Sequence[Path], dataset: Path) -> dict[Path, Checked | str]:
    """What each file holds, or what is wrong with it. Files of this `dataset` that have not changed are not read."""
    cache = cache_folder() / f"images-{_RULES}-{digest(os.fsencode(dataset)):016x}.npy"
    known, stamps = _recall(cache), {path: _stamp(path) for path in paths}
    results: dict[Path, Checked | str] = {path: known[stamp] for path, stamp in stamps.items() if stamp in known}
    if not (new := [path for path in stamps if path not in results]):
        return results

    tasks = [new[start : start + _IMAGES_PER_TASK] for start in range(0, len(new), _IMAGES_PER_TASK)]
    with ThreadPoolExecutor(usable_cores()) as pool, progress("Checking images") as update:
        for done in pool.map(lambda task: {path: _check(path) for path in task}, tasks):
            results |= done
            update(1 - (len(stamps) - len(results)) / len(new), f"{len(results):,}/{len(stamps):,}")
    _remember(cache, known | {stamps[path]: one for path, one in results.items() if isinstance(one, Checked)})
    return results


def cache_folder() -> Path:
    return Path(os.environ.get("VIPER_CACHE") or os.path.expanduser("~/.cache/viper-detr"))  # noqa: PTH111 (never raises)


def digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8]) >> 1  # fits an int64


def _check(path: Path) -> Checked | str:
    try:
        shape = checked_shape(path)
        return Checked(shape.width, shape.height, digest(path.read_bytes()), shape.orientation)
    except UserError as error:
        return str(error)


def _stamp(path: Path) -> int:
    """It changes when the file is written or replaced, even by a tool that keeps the time of modification."""
    try:
        status = path.stat()
    except OSError:
        return -1
    return digest(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"))


def _recall(cache: Path) -> dict[int, Checked]:
    try:
        return {stamp: Checked(*rest) for stamp, *rest in np.load(cache).tolist()}
    except (OSError, ValueError, EOFError):
        return {}


def _remember(cache: Path, known: dict[int, Checked]) -> None:
    np.save(content := io.BytesIO(), np.array([(stamp, *rest) for stamp, rest in known.items()], np.int64))
    with suppress(OSError):  # without a writable cache, the next run checks again
        write_atomically(cache, content.getvalue())
