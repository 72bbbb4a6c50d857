"""Whether a kernel or the reference runs. A Triton kernel must first match the reference on a tiny input."""

import functools
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

log = logging.getLogger(__name__)

Trial = tuple[Callable[..., Tensor], Callable[..., Tensor], list[Tensor]]  # a kernel, its reference and tiny inputs

_TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 3e-2}


def kernels(op: str, tensor: Tensor) -> Any:
    """The module with an op's `forward` and `backward` for this tensor's device."""
    return import_module(f"vision.ops.{op}_{'cpu' if tensor.device.type == 'cpu' else 'triton'}")


def has_kernel(op: str, tensor: Tensor) -> bool:
    if _is_exporting() or torch.jit.is_tracing():
        return False
    return tensor.device.type == "cpu" or (tensor.is_cuda and triton_works(op, tensor.device, tensor.dtype))


@torch.compiler.assume_constant_result
def _is_exporting() -> bool:
    """Asked outside the trace, where older versions of torch.compile answer True."""
    return torch.compiler.is_exporting()


@torch.compiler.assume_constant_result
def triton_works(op: str, device: torch.device, dtype: torch.dtype) -> bool:
    return dtype in _TOLERANCES and _passes_trial(op, device, dtype)


@functools.cache
def _passes_trial(op: str, device: torch.device, dtype: torch.dtype) -> bool:
    return works(lambda: compare(op, device, dtype), f"The Triton kernel '{op}' does not work on {device} in {dtype}")


def works(check: Callable[[], None], complaint: str) -> bool:
    """Whether `check` passes. If not, the log gets `complaint` and the cause."""
    try:
        with ThreadPoolExecutor(1) as thread:  # free of the caller's autocast, inference mode and checkpointing
            thread.submit(check).result()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # no Triton, no C compiler, an old card, or a wrong result
        cause = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
        log.warning(f"{complaint} ({cause}). The slower reference runs.")
        return False
    return True


def compare(op: str, device: torch.device, dtype: torch.dtype) -> None:
    """Raise unless the kernel gives the values and gradients that the reference gives on the CPU in fp32."""
    kernel, reference, (first, *rest) = import_module(f"vision.ops.{op}").trial(torch.Generator().manual_seed(0))
    outcomes = []
    for run, place, precision in ((kernel, device, dtype), (reference, "cpu", torch.float32)):
        inputs = [one.to(place, copy=True).requires_grad_() for one in (first.to(dtype).to(precision), *rest)]
        result = run(*inputs)
        grad = torch.linspace(-1, 1, result.numel()).view(result.shape).to(result)
        outcomes.append([one.detach().float().cpu() for one in (result, *torch.autograd.grad(result, inputs, grad))])
    for found, expected in zip(*outcomes, strict=True):
        if not (found - expected).norm() <= _TOLERANCES[dtype] * expected.norm():
            raise ArithmeticError("its result differs from the reference")
