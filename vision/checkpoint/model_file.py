"""The container of our model files: safetensors, with a versioned JSON description in its metadata."""

import json
import zlib
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save

from vision.checkpoint.migrations import from_version_1
from vision.checkpoint.state_dicts import StateDict, check_finite, is_torch_file, read_tensors
from vision.errors import UserError
from vision.utils.atomic import write_atomically
from vision.utils.folders import BEST, RESUME

FORMAT_VERSION = 2
_KEY = "viper_detr"


def model_file(source: str | Path) -> Path | None:
    """The file that `source` means, itself or a run folder's best; None for a name or another's checkpoint."""
    path = Path(source).expanduser()
    if (path / BEST).is_file():
        return path / BEST
    if (path / RESUME).is_file():
        raise UserError(f"{path} has no best model yet. Go on with --resume, or give its {RESUME}.")
    if is_torch_file(path):
        return None
    return path if path.is_file() or path.suffix in (".safetensors", ".pt", ".pth") else None


def write_model_file(path: Path, description: dict[str, Any], tensors: StateDict) -> None:
    tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
    text = json.dumps(description)
    metadata = {"format_version": str(FORMAT_VERSION), _KEY: text, "checksum": _checksum(text, tensors)}
    write_atomically(path, save(tensors, metadata))


def read_model_file(path: Path) -> tuple[dict[str, Any], StateDict]:
    if not path.is_file():
        raise UserError(f"{path} does not exist. Give the best.safetensors of a run folder.")
    while True:
        written = path.stat().st_mtime_ns
        try:
            return _read_checked(path)
        except (UserError, RuntimeError):
            # Reading opens the path several times, and a run in progress may replace the file in between.
            if path.stat().st_mtime_ns == written:
                raise


def _read_checked(path: Path) -> tuple[dict[str, Any], StateDict]:
    tensors = read_tensors(path)
    with safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
    if _KEY not in metadata:
        raise UserError(f"{path} is not a Viper-DETR model file. For a published checkpoint, give its folder.")
    version = metadata.get("format_version")
    if version not in [str(known) for known in range(1, FORMAT_VERSION + 1)]:
        raise UserError(
            f"{path} has format version {version}; this release reads up to {FORMAT_VERSION}. Upgrade viper-detr."
        )
    damaged = f"{path} is damaged: its content is not what was written. Copy it again."
    if version == "1":  # it has no checksum
        check_finite(tensors, path)
    elif metadata.get("checksum") != _checksum(metadata[_KEY], tensors):
        raise UserError(damaged)
    try:
        description = json.loads(metadata[_KEY])
    except ValueError:
        raise UserError(damaged) from None
    return from_version_1(description, tensors) if version == "1" else (description, tensors)


def _checksum(description: str, tensors: StateDict) -> str:
    """CRC-32, which is quick: it guards against accidents, not against forgery."""
    crc = zlib.crc32(description.encode())
    for key, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{key} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        bits = tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor  # NumPy has no bf16
        crc = zlib.crc32(bits.numpy().data, crc)
    return f"{crc:08x}"
