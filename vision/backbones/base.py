"""What every backbone promises."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from vision.errors import UserError, listing

STRIDES = (4, 8, 16, 32)
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(nn.Module):
    """Maps images [B, 3, H, W], normalised with `mean` and `std`, to a list of NCHW maps from fine to coarse.

    Attributes:
        channels: Of each map.
        strides: Of each map, in pixels of the input.
        mean: Of each colour, for pixels from 0 to 1.
        std: Likewise.
    """

    channels: list[int]
    strides: list[int]
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD
    spec: dict[str, Any]  # plain data from which `build_backbone` makes the same network
    plain = False  # it gives only a transformer's last map, and so needs a pyramid
    _checkpointing = False

    def stages(self) -> list[list[nn.Module]]:
        """The pretrained layers from input to output, by stage. Parameters outside them train like the head's."""
        return []

    def freeze(self, stages: int | None = None) -> None:
        """Stop training the first `stages` stages, or all of them."""
        present = self.stages()
        if stages is not None and stages > len(present):
            raise UserError(f"{stages} stages cannot be frozen: the backbone has {len(present)}. Freeze fewer.")
        for stage in present[:stages]:
            nn.ModuleList(stage).requires_grad_(False)
        self.train(self.training)  # frozen batch norms stop updating their statistics too

    def set_checkpointing(self, enabled: bool) -> None:
        """Recompute activations in the backward pass, to save memory."""
        self._checkpointing = enabled

    def run(self, block: nn.Module, *inputs: Tensor) -> Tensor:
        """Call `block` on `inputs`, with gradient checkpointing if that is on."""
        if self._checkpointing and torch.is_grad_enabled():
            return checkpoint(block, *inputs, use_reentrant=False)
        return block(*inputs)


def chosen_strides(requested: Sequence[int] | None, available: Sequence[int]) -> list[int]:
    """The `requested` strides in order, or all that are `available` for None. Others raise a UserError."""
    if requested is None:
        return list(available)
    if not requested or not set(requested) <= set(available):
        raise UserError(f"The backbone has no maps at strides {list(requested)}. Choose from {listing(available)}.")
    return sorted(set(requested))


def drop_path_rates(last: float, blocks: int) -> list[float]:
    """Stochastic depth that grows evenly from zero in the first block."""
    return [last * index / max(1, blocks - 1) for index in range(blocks)]
