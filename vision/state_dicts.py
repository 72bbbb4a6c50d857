"""Read, rename and load weights, never skipping one in silence."""

import re
from collections.abc import Mapping
from pathlib import Path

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


def under(prefix: str, tensors: StateDict) -> StateDict:
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}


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
    wanted = module.state_dict()
    faults = {
        "Missing": sorted(wanted.keys() - tensors.keys()),
        "Unexpected": sorted(tensors.keys() - wanted.keys()),
        "Of another shape": [
            f"{key} is {list(tensors[key].shape)}, not {list(tensor.shape)}"
            for key, tensor in wanted.items()
            if key in tensors and tensors[key].shape != tensor.shape
        ],
    }
    if any(faults.values()):
        lines = "".join(f"\n  {kind}: {listing(keys, 6)}" for kind, keys in faults.items() if keys)
        raise UserError(f"The weights in {source} do not fit the model.{lines}\nUse weights of this architecture.")
    module.load_state_dict(tensors)
