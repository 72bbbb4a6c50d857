"""Read, rename and load weights, never skipping one in silence."""

import re
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError
from types import SimpleNamespace
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from vision.errors import UserError, listing

StateDict = dict[str, Tensor]
Renames = Mapping[str, str | None]  # regular expression -> its replacement, or None to leave the key out


def read_tensors(path: Path) -> StateDict:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise UserError(f"{path} is damaged or is not a safetensors file ({error}). Copy it again.") from None


def is_torch_file(path: Path) -> bool:
    """Whether it begins as the zip archive that `torch.save` writes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def read_torch_file(path: Path) -> dict[str, Any]:
    """The dict that `torch.save` wrote. Only tensors and plain data are unpickled, so no code in the file can run."""
    try:
        with torch.serialization.safe_globals([Namespace, SimpleNamespace]):
            content = torch.load(path, "cpu", weights_only=True)
    except UnpicklingError:
        raise UserError(
            f"{path} holds Python objects besides weights and plain settings. Opening those could run code, so it is "
            "refused. If it is a DETR or an RF-DETR, save it again without them in the program that wrote it."
        ) from None
    except (RuntimeError, OSError, EOFError) as error:
        raise UserError(f"{path} is damaged or is not a PyTorch checkpoint ({error}). Copy it again.") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} holds a {type(content).__name__}, not a dict of weights. Give a model's checkpoint.")
    return content


def check_finite(tensors: StateDict, source: object) -> None:
    # A sum keeps any NaN or infinity, and is several times faster than testing each value.
    broken = [key for key, tensor in tensors.items() if not tensor.sum(dtype=torch.float32).isfinite()]
    if broken:
        raise UserError(
            f"{source} is damaged, or its training had diverged: {listing(broken, 3)} hold values that are not finite. "
            "Copy it again, or use an earlier checkpoint."
        )


def under(prefix: str, tensors: StateDict) -> StateDict:
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def count_under(prefix: str, tensors: StateDict) -> int:
    """How many numbered modules lie under `prefix`."""
    return len({key.partition(".")[0] for key in under(prefix, tensors)})


def renamed(tensors: StateDict, renames: Renames) -> StateDict:
    """Apply every rule in turn to each key. Complete sets of `qkv.q`, `qkv.k` and `qkv.v` are joined into `qkv`."""
    result = {}
    for key, tensor in tensors.items():
        for pattern, replacement in renames.items():
            if replacement is not None:
                key = re.sub(pattern, replacement, key)
            elif re.search(pattern, key):
                break
        else:
            result[key] = tensor
    for key in [key for key in result if ".qkv.q." in key]:
        parts = [key.replace(".qkv.q.", f".qkv.{part}.") for part in "qkv"]
        if all(part in result and result[part].shape == result[key].shape for part in parts):
            result[key.replace(".qkv.q.", ".qkv.")] = torch.cat([result.pop(part) for part in parts])
    return result


def load_exactly(module: nn.Module, tensors: StateDict, source: object) -> None:
    """Load all of `tensors` into all of `module`, or nothing."""
    expected = module.state_dict()
    faults = {
        "Missing": sorted(expected.keys() - tensors.keys()),
        "Unexpected": sorted(tensors.keys() - expected.keys()),
        "Of another shape": [
            f"{key} is {list(tensors[key].shape)}, not {list(tensor.shape)}"
            for key, tensor in expected.items()
            if key in tensors and tensors[key].shape != tensor.shape
        ],
    }
    if any(faults.values()):
        lines = "".join(f"\n  {kind}: {listing(keys, 6)}" for kind, keys in faults.items() if keys)
        raise UserError(f"The weights in {source} do not fit the model.{lines}\nUse weights of this architecture.")
    module.load_state_dict(tensors)
