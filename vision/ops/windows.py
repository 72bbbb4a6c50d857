"""Swin's attention within shifted windows: the entry point, the PyTorch reference and the custom op."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from vision.ops import windows_cpu
from vision.ops.choice import Trial, has_kernel, kernels
from vision.ops.windows_cpu import HIDDEN


def window_attention(qkv: Tensor, outside: Tensor, bias: Tensor, side: int, shift: int) -> Tensor:
    """Self-attention within windows of `side` cells each way, whose grid is moved by `shift`.

    qkv      [B, H, W, 3 * heads * D]
    outside  [3 * heads * D], the qkv of the cells that fill up the windows past the map's edge
    bias     [heads, side ** 2, side ** 2], added to the scores
    returns  [B, H, W, heads * D]
    """
    suits_kernel = (
        (qkv.is_cuda or qkv.dtype in (torch.float32, torch.bfloat16))
        and qkv.shape[3] == 3 * len(bias) * windows_cpu.DEPTH == len(outside)
        and bias.shape[1] == bias.shape[2] == side**2 <= windows_cpu.MOST_CELLS
    )
    if suits_kernel and has_kernel("windows", qkv):
        return _forward(qkv, outside.float(), bias.float(), side, shift)
    return window_attention_reference(qkv, outside, bias, side, shift)


def trial(rng: torch.Generator) -> Trial:
    inputs = [torch.randn(shape, generator=rng) for shape in ((2, 9, 8, 192), (192,), (2, 49, 49))]
    return (
        functools.partial(_forward, side=7, shift=3),
        functools.partial(window_attention_reference, side=7, shift=3),
        inputs,
    )


def window_attention_reference(qkv: Tensor, outside: Tensor, bias: Tensor, side: int, shift: int) -> Tensor:
    """See `window_attention`."""
    batch, height, width, _ = qkv.shape
    cells, regions = _windows(height, width, side, shift, qkv.device)
    tokens = torch.cat([qkv.flatten(1, 2), outside.to(qkv.dtype).expand(batch, 1, -1)], 1)  # so that cell -1 is outside
    tokens = tokens.index_select(1, cells.flatten() % tokens.shape[1])
    layout = "b (windows n) (three heads d) -> three b (windows heads) n d"
    query, key, value = rearrange(tokens, layout, n=side**2, three=3, heads=len(bias))
    bias = bias + (regions[:, None, :, None] != regions[:, None, None]) * HIDDEN  # [windows, heads, N, N]
    mixed = F.scaled_dot_product_attention(query, key, value, bias.flatten(0, 1)[None].to(qkv.dtype))
    mixed = rearrange(mixed, "b (windows heads) n d -> b (windows n) (heads d)", windows=len(cells))
    places = cells.flatten().argsort()[-height * width :]
    return mixed.index_select(1, places).unflatten(1, (height, width))


def _windows(height: int, width: int, side: int, shift: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each place of each window, [windows, N]: its cell of the map, or -1; and its region, from 0 to 3.

    The moved grid wraps around the map. Cells that only the wrap brings together are of different regions.
    """
    axes = []
    for length in (height, width):
        padded = length + -length % side
        moved = torch.arange(padded, device=device).view(-1, side) + (shift if length > side else 0)
        axes.append((moved % padded, moved // padded))
    (y, wrapped_y), (x, wrapped_x) = [part[:, None, :, None] for part in axes[0]], [part[:, None] for part in axes[1]]
    cells = torch.where((y < height) & (x < width), y * width + x, -1)  # [rows, columns, side, side]
    return cells.reshape(-1, side**2), (2 * wrapped_y + wrapped_x).reshape(-1, side**2)


_recent_windows = functools.lru_cache(maxsize=64)(_windows)
_all_windows = functools.cache(_windows)  # a CUDA graph goes on reading them


def _kept_windows(height: int, width: int, side: int, shift: int, device: torch.device) -> tuple[Tensor, Tensor]:
    return (_all_windows if device.type == "cuda" else _recent_windows)(height, width, side, shift, device)


@torch.library.custom_op("viper::window_attention", mutates_args=())
def _forward(qkv: Tensor, outside: Tensor, bias: Tensor, side: int, shift: int) -> Tensor:
    windows = _kept_windows(qkv.shape[1], qkv.shape[2], side, shift, qkv.device)
    return kernels("windows", qkv).forward(qkv.flatten(1, 2), outside, bias, *windows).unflatten(1, qkv.shape[1:3])


@torch.library.custom_op("viper::window_attention_backward", mutates_args=())
def _backward(
    grad: Tensor, qkv: Tensor, outside: Tensor, bias: Tensor, side: int, shift: int
) -> tuple[Tensor, Tensor, Tensor]:
    windows = _kept_windows(qkv.shape[1], qkv.shape[2], side, shift, qkv.device)
    to_qkv, to_outside, to_bias = kernels("windows", qkv).backward(grad, qkv.flatten(1, 2), outside, bias, *windows)
    return to_qkv.view(qkv.shape), to_outside, to_bias


@_forward.register_fake
def _(qkv: Tensor, *_: Any) -> Tensor:
    return qkv.new_empty(*qkv.shape[:3], qkv.shape[3] // 3)


@_backward.register_fake
def _(grad: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in inputs[:3])


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.side, ctx.shift = inputs
    ctx.save_for_backward(*tensors)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(grad, *ctx.saved_tensors, ctx.side, ctx.shift), None, None


_forward.register_autograd(_gradients, setup_context=_remember)
