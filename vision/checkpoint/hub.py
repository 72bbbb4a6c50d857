"""Published checkpoints: a Hugging Face id, or a local folder with the same files."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

from vision.checkpoint.state_dicts import StateDict, check_finite, read_tensors, read_torch_file
from vision.errors import UserError
from vision.utils.console import say

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")


class _Absent(UserError):
    """The folder or repository is there, but this file is not."""


class _NotCached(UserError):
    """The hub is out of reach, and the cache has neither this file nor word that there is none."""


@dataclass(frozen=True)
class Published:
    source: str

    def settings(self, name: str = "config.json", optional: bool = False) -> dict[str, Any]:
        """The content of the JSON file `name`. An `optional` one may be absent, and is then empty."""
        try:
            return _read_json(self._file(name))
        except (_Absent, _NotCached) as error:
            if not optional:
                raise
            if isinstance(error, _NotCached):
                say(f"The hub is out of reach and the cached {self.source} has no {name}, so its defaults apply.")
            return {}

    def tensors(self) -> StateDict:
        """All the weights, whether in one file or in shards."""
        paths = [self._weights_file()]
        if paths[0].suffix == ".json":
            shards = set(_read_json(paths[0])["weight_map"].values())
            paths = [self._file(name) for name in sorted(shards)]
        tensors: StateDict = {}
        for path in paths:
            part = read_torch_file(path) if path.suffix == ".bin" else read_tensors(path)
            check_finite(part, path)
            tensors |= part
        return tensors

    def _weights_file(self) -> Path:
        try:
            return self._file(_WEIGHTS[0])
        except (_Absent, _NotCached):
            for name in _WEIGHTS[1:]:
                with suppress(_Absent, _NotCached):
                    return self._file(name)
            raise

    def _file(self, name: str) -> Path:
        if (folder := Path(self.source).expanduser()).is_dir():
            if not (path := folder / name).is_file():
                raise _Absent(f"{self.source} has no {name}. Copy that file from the model's hub page into it.")
            return path
        absent = _Absent(f"{self.source} has no {name} on huggingface.co. Choose a model that has.")
        try:
            return Path(hf_hub_download(self.source, name))
        except RemoteEntryNotFoundError:
            raise absent from None
        except LocalEntryNotFoundError as error:
            if try_to_load_from_cache(self.source, name) is not None:  # the cache remembers that there is none
                raise absent from None
            raise _NotCached(self._download_failure(name, error)) from None
        except Exception as error:  # the hub raises its own errors, the OS's and those of its HTTP library
            raise UserError(self._download_failure(name, error)) from None

    def _download_failure(self, name: str, error: Exception) -> str:
        cause = " ".join([line for line in str(error).splitlines() if line][:2])
        return (
            f"{self.source} is not a local folder, and its {name} could not be downloaded from huggingface.co "
            f"({type(error).__name__}: {cause})\n"
            "Check the name and the connection (HF_HUB_OFFLINE, proxies, `hf auth login` for a gated model), "
            "or download the model elsewhere and give its folder instead."
        )


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a JSON object ({error}). Download it again.") from None
