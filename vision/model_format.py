"""The container of our model files: safetensors, with a versioned JSON description in its metadata."""

import json
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save

from vision.atomic import write_atomically
from vision.errors import UserError
from vision.folders import BEST, RESUME
from vision.state_dicts import StateDict, read_tensors

FORMAT_VERSION = 2
_KEY = "viper_detr"


def model_file(source: str | Path) -> Path | None:
    """The file that `source` means, itself or a run folder's best; None for a name, a hub id or another folder."""
    path = Path(source).expanduser()
    if (path / BEST).is_file():
        return path / BEST
    if (path / RESUME).is_file():
        raise UserError(f"{path} has no best model yet. Go on with --resume, or give its {RESUME}.")
    return path if path.is_file() or path.suffix in (".safetensors", ".pt", ".pth") else None


def write_model_file(path: Path, description: dict[str, Any], tensors: StateDict) -> None:
    metadata = {"format_version": str(FORMAT_VERSION), _KEY: json.dumps(description)}
    write_atomically(path, save({key: tensor.contiguous() for key, tensor in tensors.items()}, metadata))


def read_model_file(path: Path) -> tuple[dict[str, Any], StateDict]:
    if not path.is_file():
        raise UserError(f"{path} does not exist. Give the best.safetensors of a run folder.")
    tensors = read_tensors(path)
    with safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
    if _KEY not in metadata:
        raise UserError(f"{path} is not a Viper-DETR model file. For a published checkpoint, give its folder.")
    if (version := metadata.get("format_version")) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise UserError(
            f"{path} has format version {version}; this release reads up to {FORMAT_VERSION}. Upgrade viper-detr."
        )
    return json.loads(metadata[_KEY]), tensors
