"""Copies between the host and the device for which the host does not wait."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.to(device, non_blocking=device.type == "cuda")


def staged(arrays: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """The arrays stacked on the host, in pinned memory if `device` is a CUDA GPU."""
    dtype = torch.from_numpy(np.zeros(0, arrays[0].dtype)).dtype
    stack = torch.empty(len(arrays), *arrays[0].shape, dtype=dtype, pin_memory=device.type == "cuda")
    np.stack(arrays, out=stack.numpy())
    return stack


class LateRead:
    """Starts to copy tensors to the host. Only `arrays` waits, and only for the work that came before."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._copies = [tensor.to("cpu", non_blocking=tensor.is_cuda) for tensor in tensors]
        self._copied = torch.cuda.current_stream(tensors[0].device).record_event() if tensors[0].is_cuda else None

    def arrays(self) -> list[np.ndarray]:
        if self._copied is not None:
            self._copied.synchronize()
        return [copy.numpy() for copy in self._copies]
