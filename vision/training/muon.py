"""Muon (Jordan et al., 2024): momentum whose update is made orthogonal, so that no direction of a matrix lags.

torch's own takes no convolutions, goes one matrix at a time and is always in bf16, which many CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

_MOMENTUM = 0.9
_ADAMW_RMS = 0.2  # the usual size of AdamW's update, so that both take the same learning rate
_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5


class Muon:
    """Matrices of one shape are updated together, and orthogonalised in `dtype`."""

    def __init__(self, matrices: Sequence[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        self.weight_decay, self.dtype = weight_decay, dtype
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.flatten(1).shape].append(matrix)
        self._groups = [(alike, alike[0].new_zeros(len(alike), *shape)) for shape, alike in by_shape.items()]
        self.state = {
            matrix: {"momentum": momentum.view_as(matrix)}
            for alike, momenta in self._groups
            for matrix, momentum in zip(alike, momenta, strict=True)
        }

    @torch.no_grad()
    def step(self, lr: Tensor, divisor: Tensor, skipped: Tensor) -> None:
        """All three are scalars. The gradients are divided by `divisor`, and nothing changes if `skipped` is 1."""
        lr, fresh = lr * (1 - skipped), (1 - _MOMENTUM) * (1 - skipped)
        for alike, momenta in self._groups:
            gradients = torch.stack([matrix.grad.flatten(1) for matrix in alike]).nan_to_num(0, 0, 0)  # type: ignore[union-attr]
            gradients = gradients * ((1 - skipped) / divisor)
            momenta.lerp_(gradients, fresh)
            direction = _orthogonal(gradients.lerp(momenta, _MOMENTUM).to(self.dtype)).float()
            weights = torch.stack([matrix.flatten(1) for matrix in alike])
            changes = lr * (self.weight_decay * weights + _ADAMW_RMS * max(weights.shape[1:]) ** 0.5 * direction)
            pairs = zip(changes.contiguous(), alike, strict=True)
            torch._foreach_sub_(alike, [change.view_as(matrix) for change, matrix in pairs])


def _orthogonal(matrices: Tensor) -> Tensor:
    """[N, rows, columns] with the same singular vectors, and singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
