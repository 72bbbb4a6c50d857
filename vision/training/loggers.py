"""The callbacks that a config can choose, and the one that writes log.jsonl."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from vision.config import Config
from vision.training.callbacks import Callback, Record
from vision.utils.atomic import write_atomically


def json_lines(path: Path, earlier: list[Record]) -> Callback:
    """The file starts from the `earlier` records, so a resumed run loses the lines that came after its last save."""
    write_atomically(path, "".join(json.dumps(record) + "\n" for record in earlier).encode())

    def append(record: Record) -> None:
        with path.open("a") as file:
            file.write(json.dumps(record) + "\n")

    return append


@contextmanager
def tensorboard(folder: Path, config: Config) -> Iterator[Callback]:
    from tensorboard.summary import Writer

    def log(record: Record) -> None:
        for name, value in _scalars(record).items():
            writer.add_scalar(name, value, record["step"])

    with closing(Writer(str(folder / "tensorboard"))) as writer:
        yield log


LOGGERS = {"tensorboard": tensorboard}


def _scalars(record: Record) -> dict[str, float]:
    """By names such as train/loss and val/AP."""
    return {
        f"{record['kind']}/{name}": float(value)
        for name, value in record.items()
        if name not in ("kind", "step", "seconds") and value is not None
    }
