"""The paths that users give: inputs that must exist, and output folders that never overwrite earlier work."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from vision.errors import UserError, suggestion

BEST, RESUME = "best.safetensors", "resume.safetensors"
LABEL_FOLDERS = frozenset({"annotations", "annotation", "anns", "ann", "labels", "label", "xml", "xmls", "json"})
_SECONDS_TO_LET_GO = 10  # the loader workers of a killed run take up to five to notice


def existing(path: str | Path) -> Path:
    """The absolute path of a file or folder that is there."""
    path = Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111 (links keep their own names)
    if not path.exists():
        siblings = [child.name for child in path.parent.glob("*")]
        raise UserError(f"{path} does not exist.{suggestion(path.name, siblings) or ' Check the path.'}")
    return path


def shortest_names(paths: list[Path]) -> list[str]:
    """Absolute paths, relative to the folder that they share."""
    inner = [path.relative_to(path.anchor) for path in paths]  # on Windows, two drives share none
    root = os.path.commonpath([path.parent for path in inner])
    return [path.relative_to(root).as_posix() for path in inner]


def output_folder(
    out: str | Path | None, name: str, must_be_empty: bool = False, beside: str | Path | None = None
) -> Path:
    """`out`, or else the first free one of runs/name, runs/name-2, ... It is checked, but not yet made."""
    if out is None:
        numbered = (_runs(beside) / (name if number == 1 else f"{name}-{number}") for number in count(1))
        out = next(path for path in numbered if not path.exists())
    folder = Path(out).expanduser()
    if not next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path)).is_dir():
        raise UserError(f"{folder} cannot be a folder: a file or a broken link is in the way. Choose another --out.")
    is_run = (folder / BEST).exists() or (folder / RESUME).exists()
    if is_run and not must_be_empty:
        raise UserError(f"{folder} already holds a training run. Choose another --out.")
    if is_run or (must_be_empty and any(folder.glob("[!.]*"))):
        remedy = "add --resume" if is_run else "empty it"
        raise UserError(f"{folder} already holds files that could be overwritten. Choose another --out, or {remedy}.")
    return folder


def folder_to_resume(out: str | Path | None, config: Path, data: str | None) -> Path:
    """`out`; or else the run that `config` lies in, or the latest run of that name."""
    if out is None:
        runs = [
            path.parent
            for path in _runs(data).glob(f"*/{RESUME}")
            if re.fullmatch(rf"{re.escape(config.stem)}(-\d+)?", path.parent.name)
        ]
        if config.name == "config.yaml" and config.with_name(RESUME).exists():
            runs = [config.parent]
        if not runs:
            raise UserError(f"There is no run of {config.stem} under runs/ to resume. Give its folder with --out.")
        out = max(runs, key=lambda folder: (folder / RESUME).stat().st_mtime)
    if not Path(out, RESUME).exists() and Path(out, BEST).exists():
        raise UserError(f"{out} has no {RESUME}, so it cannot be resumed. Start a new run from it with --init.")
    return Path(out) if Path(out, RESUME).exists() else output_folder(out, config.stem, must_be_empty=True)


@contextmanager
def claimed(out: str | Path | None, name: str, resume: bool = False, data: str | None = None) -> Iterator[Path]:
    """Make a run's folder, and keep other processes out of it."""
    while True:
        folder = Path(out) if resume and out else output_folder(out, name, must_be_empty=True, beside=data)
        try:
            folder.mkdir(parents=True, exist_ok=out is not None)
            break
        except FileExistsError:  # another run took the name meanwhile
            continue
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=_SECONDS_TO_LET_GO if resume else 0)
    except Timeout:
        raise UserError(
            f"Another process is training in {folder}. Stop it or, if none is, delete {lock.lock_file}."
        ) from None
    try:
        yield folder
    finally:
        lock.release()


def _runs(data: str | Path | None) -> Path:
    """runs/ in the working directory or, if that would lie in the dataset, beside the dataset."""
    if data is None:
        return Path("runs")
    dataset = existing(data).resolve()
    dataset = dataset if dataset.is_dir() else dataset.parent
    if dataset.name.lower() in LABEL_FOLDERS:
        dataset = dataset.parent
    return dataset.parent / "runs" if Path.cwd().is_relative_to(dataset) else Path("runs")
