"""The linear assignment problem: the entry point, scipy as its reference, and the custom op."""

import functools

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from vision.ops.choice import kernels, works

_WORST = 1e6  # stands in for costs that are not finite
_MOST_LANES = 8192  # queries or objects in the Triton kernel, which keeps them in registers


@torch.library.custom_op("viper::linear_assignment", mutates_args=())
def linear_assignment(costs: Tensor, counts: Tensor) -> Tensor:
    """For each problem, the one-to-one matching of least total cost. On CUDA, the host does not wait for it.

    costs    [problems, queries, objects]
    counts   [problems]: only so many of the objects, the first, are real
    returns  [problems, queries]: each query's object, or -1
    """
    costs = costs.float().nan_to_num(_WORST, _WORST, _WORST)
    if costs.is_cuda and max(costs.shape[1:]) <= _MOST_LANES and _triton_works(costs.device):
        return kernels("assignment", costs).solve(costs, counts)
    return assignment_reference(costs, counts)


@linear_assignment.register_fake
def _(costs: Tensor, counts: Tensor) -> Tensor:
    return costs.new_empty(costs.shape[:2], dtype=torch.long)


def assignment_reference(costs: Tensor, counts: Tensor) -> Tensor:
    """`linear_assignment` of finite costs, on the host."""
    matches = np.full(costs.shape[:2], -1)
    for own, cost, count in zip(matches, costs.cpu().numpy(), counts.tolist(), strict=True):
        queries, objects = linear_sum_assignment(cost[:, :count])
        own[queries] = objects
    return torch.from_numpy(matches).to(costs.device)


@functools.cache
def _triton_works(device: torch.device) -> bool:
    def check() -> None:
        costs, counts = torch.rand(3, 20, 30, generator=torch.Generator().manual_seed(0)), torch.tensor([0, 11, 30])
        on_device = costs.to(device), counts.to(device)
        found = kernels("assignment", on_device[0]).solve(*on_device)
        if not torch.equal(found.cpu(), assignment_reference(costs, counts)):
            raise ArithmeticError("its result differs from the reference")

    return works(check, f"The Triton kernel 'assignment' does not work on {device}")
