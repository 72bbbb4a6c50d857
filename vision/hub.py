"""Published checkpoints: a Hugging Face id, or a local folder with the same files."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import RemoteEntryNotFoundError
from torch import Tensor

from vision.errors import UserError
from vision.state_dicts import read_tensors


class _Absent(UserError):
    """The folder or repository is there, but this file is not."""


@dataclass(frozen=True)
class Published:
    source: str

    def settings(self, name: str = "config.json", optional: bool = False) -> dict[str, Any]:
        """An `optional` file may be absent."""
        try:
            path = self._file(name)
        except _Absent:
            if optional:
                return {}
            raise
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise UserError(f"{path} is not a JSON object ({error}). Download it again.") from None

    def tensors(self) -> dict[str, Tensor]:
        return read_tensors(self._file("model.safetensors"))

    def _file(self, name: str) -> Path:
        if (folder := Path(self.source).expanduser()).is_dir():
            if not (path := folder / name).is_file():
                raise _Absent(f"{self.source} has no {name}. Copy that file from the model's hub page into it.")
            return path
        try:
            return Path(hf_hub_download(self.source, name))
        except RemoteEntryNotFoundError:
            raise _Absent(f"{self.source} has no {name} on huggingface.co. Choose a model that has.") from None
        except Exception as error:  # the hub raises its own errors, the OS's and those of its HTTP library
            cause = " ".join([line for line in str(error).splitlines() if line][:2])
            raise UserError(
                f"{self.source} is not a local folder, and its {name} could not be downloaded from huggingface.co "
                f"({type(error).__name__}: {cause})\n"
                "Check the name and the connection (HF_HUB_OFFLINE, proxies, `hf auth login` for a gated model), "
                "or download the model elsewhere and give its folder instead."
            ) from None
