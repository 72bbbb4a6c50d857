"""Published checkpoints: a Hugging Face id, or a local folder with the same files."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from torch import Tensor

from vision.errors import UserError
from vision.state_dicts import read_tensors


@dataclass(frozen=True)
class Published:
    source: str

    def settings(self, name: str = "config.json", optional: bool = False) -> dict[str, Any]:
        """An `optional` file may be absent from a local folder."""
        if optional and Path(self.source).is_dir() and not Path(self.source, name).exists():
            return {}
        path = self._file(name)
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise UserError(f"{path} is not a JSON object ({error}). Download it again.") from None

    def tensors(self) -> dict[str, Tensor]:
        return read_tensors(self._file("model.safetensors"))

    def _file(self, name: str) -> Path:
        if Path(self.source).is_dir():
            if not (path := Path(self.source, name)).is_file():
                raise UserError(f"{self.source} has no {name}. Copy that file from the model's hub page into it.")
            return path
        try:
            return Path(hf_hub_download(self.source, name))
        except Exception as error:  # the hub raises its own errors, the OS's and those of its HTTP library
            raise UserError(
                f"{self.source} is not a local folder, and its {name} could not be downloaded from huggingface.co "
                f"({type(error).__name__}: {str(error).strip().partition(chr(10))[0]})\n"
                "Check the name and the connection (HF_HUB_OFFLINE, proxies, `hf auth login` for a gated model), "
                "or download the model elsewhere and give its folder instead."
            ) from None
