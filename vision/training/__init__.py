"""Training a detector."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vision.config import load_config
from vision.data.dataset import existing
from vision.folders import output_folder

if TYPE_CHECKING:
    from vision.training.run import Run


def train(
    config: str | Path,
    data: str | Path | None = None,
    out: str | Path | None = None,
    init: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> "Run":
    """Train as `viper-detr train` does. `overrides` holds settings, such as {"train.minutes": 10}."""
    started = time.monotonic()
    paths = {key: str(path) for key, path in (("data.path", data), ("init", init)) if path is not None}
    settings = load_config(config, {**(overrides or {}), **paths})
    output_folder(out, Path(config).stem, must_be_empty=True)
    if settings.data.path is not None:
        existing(settings.data.path)

    from vision.training.run import run_training  # after the quick checks, because torch takes seconds to import

    return run_training(settings, config, out, started)
