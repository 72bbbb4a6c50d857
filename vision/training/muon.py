"""Muon (Jordan et al., 2024): momentum whose update is made orthogonal, so that no direction of a matrix lags.

torch's own takes no convolutions, goes one matrix at a time and is always in bf16, which many CPUs only emulate.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_ADAMW_RMS = 0.2  # the usual size of AdamW's update, so that both take the same learning rate
_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, {})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parameters = group["params"]
            gradients = [parameter.grad for parameter in parameters]
            for parameter in parameters:
                if not self.state[parameter]:
                    self.state[parameter]["momentum"] = torch.zeros_like(parameter)
            momenta = [self.state[parameter]["momentum"] for parameter in parameters]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])

            by_shape: dict[tuple[int, int], dict[Tensor, Tensor]] = defaultdict(dict)
            for parameter, nesterov in zip(parameters, torch._foreach_lerp(gradients, momenta, _MOMENTUM), strict=True):
                by_shape[len(parameter), parameter.numel() // len(parameter)][parameter] = nesterov.flatten(1)
            for shape, alike in by_shape.items():
                stacked = _orthogonal(torch.stack(list(alike.values())).to(self.dtype)).float().contiguous()
                updates = [update.view_as(parameter) for parameter, update in zip(alike, stacked, strict=True)]
                torch._foreach_sub_(list(alike), updates, alpha=group["lr"] * _ADAMW_RMS * max(shape) ** 0.5)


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
