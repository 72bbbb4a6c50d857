"""Training a detector."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vision.config import load_config
from vision.errors import UserError
from vision.folders import existing, folder_to_resume, output_folder
from vision.training.job import Job, Run
from vision.training.launch import launch


def train(
    config: str | Path,
    data: str | Path | None = None,
    out: str | Path | None = None,
    init: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    resume: bool = False,
    devices: int = 1,
) -> Run:
    """Train as `viper-detr train` does. `overrides` holds settings, such as {"train.minutes": 10}."""
    started = time.monotonic()
    out = None if out is None else Path(out).expanduser()
    paths = {key: str(path) for key, path in (("data.path", data), ("init", init)) if path is not None}
    settings = load_config(config, {**(overrides or {}), **paths})
    if os.environ.get("RANK", "0") == "0":  # the other ranks need not see these folders
        if resume:
            out = folder_to_resume(out, Path(config), settings.data.path)
        else:
            output_folder(out, Path(config).stem, must_be_empty=True, beside=settings.data.path)
        if settings.data.path is not None:
            existing(settings.data.path)
    job = Job(
        config=settings, source=str(config), out=None if out is None else str(out), resume=resume, started=started
    )
    if devices > 1:
        if "LOCAL_RANK" in os.environ:
            raise UserError("torchrun has started the processes already. Leave out --devices.")
        return launch(job, devices)

    from vision.team import join_team  # after the quick checks, because torch takes seconds to import
    from vision.training.run import run_training

    return run_training(job, join_team())
