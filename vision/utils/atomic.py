"""Replace a file so that a kill or a full disk leaves the previous one whole."""

import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import Timeout

from vision.utils.locks import locked


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which becomes `path` if the block ends well. Of several writers, the last to end wins."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    with locked(partial.with_suffix(".lock")):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)


def _remove_abandoned(path: Path) -> None:
    """Remove the partial files of killed writers. A live one holds its lock, even from another machine."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        with suppress(Timeout, PermissionError), locked(partial.with_suffix(".lock"), seconds=0):
            partial.unlink(missing_ok=True)
