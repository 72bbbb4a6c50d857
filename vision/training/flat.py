"""Many tensors in one buffer, so that one kernel or one collective serves them all."""

from collections.abc import Sequence

import torch
from torch import Tensor

_ALIGNMENT = 64  # elements; matrix products are slower from unaligned addresses


def flat_zeros(tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """A buffer of zeros, and a view of it in the shape of each tensor."""
    lengths = [tensor.numel() + -tensor.numel() % _ALIGNMENT for tensor in tensors]
    buffer = tensors[0].new_zeros(sum(lengths))
    slots = zip(buffer.split(lengths), tensors, strict=True)
    return buffer, [slot[: tensor.numel()].view(tensor.shape) for slot, tensor in slots]


@torch.no_grad()
def flatten(tensors: Sequence[Tensor]) -> Tensor:
    """Move the tensors' data into one buffer, and return that."""
    buffer, views = flat_zeros(tensors)
    for tensor, view in zip(tensors, views, strict=True):
        tensor.data = view.copy_(tensor)
    return buffer
