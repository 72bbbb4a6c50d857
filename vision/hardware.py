"""Choose the device and the precision from the machine."""

import ctypes
import os
import platform
from dataclasses import dataclass

import torch

from vision.errors import UserError

_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        """Under torchrun or --devices, each process takes a GPU of its own."""
        chosen = _device(device)
        if "LOCAL_RANK" in os.environ and chosen.type == "cuda":
            chosen = _own_gpu(device)
        if precision not in ("auto", *_TYPES):
            raise UserError(f"'{precision}' is not a precision. Use auto, {', '.join(_TYPES)}.")
        if chosen.type == "cpu":
            _keep_freed_memory()
        return cls(chosen, _fastest_precision(chosen) if precision == "auto" else precision)

    @property
    def dtype(self) -> torch.dtype:
        return _TYPES[self.precision]

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.precision != "fp32")

    def seed(self, seed: int) -> None:
        """Seed this device's random numbers only."""
        on_gpu, index = self.device.type == "cuda", self.device.index
        (
            torch.cuda.default_generators[torch.cuda.current_device() if index is None else index]
            if on_gpu
            else torch.default_generator
        ).manual_seed(seed)

    def __str__(self) -> str:
        if self.device.type == "cuda":
            return f"{torch.cuda.get_device_name(self.device)} in {self.precision}"
        return f"{torch.get_num_threads()} CPU threads in {self.precision}"


def _device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if ("cuda:0" if name == "cuda" else name) not in present:
        raise UserError(f"This machine has no device '{name}'. Use auto, {', '.join(present)}.")
    return torch.device(name)


def _own_gpu(name: str) -> torch.device:
    rank, ranks = int(os.environ["LOCAL_RANK"]), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if max(ranks, rank + 1) > torch.cuda.device_count() or (":" in name and ranks > 1):
        raise UserError(
            f"{ranks} processes need a GPU each, but the device is '{name}' and this machine has "
            f"{torch.cuda.device_count()}. Start fewer, and choose among the GPUs with CUDA_VISIBLE_DEVICES."
        )
    device = torch.device(name if ":" in name else f"cuda:{rank}")
    torch.cuda.set_device(device)
    return device


def _fastest_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device) >= (8, 0) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"  # emulated bf16 is slower than fp32


def _keep_freed_memory() -> None:
    """Stop glibc from returning large tensors to the system, only to fault their pages in again on the next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(mmap_max, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
