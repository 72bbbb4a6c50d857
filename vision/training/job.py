"""What the user asks of training, and what comes back."""

from pathlib import Path
from typing import Any, NamedTuple

from vision.config import Config
from vision.utils.folders import BEST


class Job(NamedTuple):
    config: Config
    source: Path  # the config's name or path
    out: Path | None
    resume: bool
    started: float  # by time.monotonic, which the processes of one machine share


class Run(NamedTuple):
    folder: Path
    metrics: dict[str, Any]  # of the best model, on the validation split

    @property
    def best(self) -> Path:
        return self.folder / BEST
