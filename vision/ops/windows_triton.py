"""Attention within windows on CUDA, in Triton.

As on the CPU, tokens are read from and written to their places in the map, and the backward pass computes the scores
again. A program takes one head of a run of windows, so that it loads the bias once and sums its gradient in registers.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from vision.ops import windows_cpu

_PROGRAMS = 1024  # enough to fill a large GPU
_DEPTH, _TILE = tl.constexpr(windows_cpu.DEPTH), tl.constexpr(windows_cpu.MOST_CELLS)
_HIDDEN, _SCALE = tl.constexpr(windows_cpu.HIDDEN), tl.constexpr(windows_cpu.DEPTH**-0.5)


def forward(qkv: Tensor, outside: Tensor, bias: Tensor, cells: Tensor, regions: Tensor) -> Tensor:
    result = qkv.new_empty(*qkv.shape[:2], qkv.shape[2] // 3)
    _launch(forward_kernel, _runs(qkv, bias, cells), qkv, outside, bias, cells, regions, result)
    return result


def backward(
    grad: Tensor, qkv: Tensor, outside: Tensor, bias: Tensor, cells: Tensor, regions: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    runs, to_qkv = _runs(qkv, bias, cells), qkv.new_empty(qkv.shape)
    to_outside, to_bias = outside.new_empty(runs, *outside.shape), bias.new_empty(runs, *bias.shape)
    _launch(backward_kernel, runs, qkv, outside, bias, cells, regions, grad, to_qkv, to_outside, to_bias)
    return to_qkv, to_outside.sum(0), to_bias.sum(0)


def _runs(qkv: Tensor, bias: Tensor, cells: Tensor) -> int:
    return max(1, min(len(qkv) * len(cells), _PROGRAMS // len(bias)))


def _launch(kernel: Any, runs: int, qkv: Tensor, outside: Tensor, bias: Tensor, cells: Tensor, *rest: Tensor) -> None:
    tensors = [tensor.contiguous() for tensor in (qkv, outside, bias, cells, *rest)]
    with torch.cuda.device_of(qkv):
        kernel[runs, len(bias)](*tensors, len(qkv), qkv.shape[1], len(cells), cells.shape[1], len(bias), num_stages=1)


@triton.jit
def _channels() -> tl.tensor:
    """Those of this program's head, [1, D]."""
    return tl.program_id(1) * _DEPTH + tl.arange(0, _DEPTH)[None, :]


@triton.jit
def _pairs(head: tl.tensor, count: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Where one head's bias lies, and which of the tile's pairs of cells exist."""
    query, key = tl.arange(0, _TILE)[:, None], tl.arange(0, _TILE)[None, :]
    return (head * count + query) * count + key, (query < count) & (key < count)


@triton.jit
def _window(
    cells: tl.tensor, regions: tl.tensor, task: tl.tensor, tokens: tl.tensor, windows: tl.tensor, count: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Each place's token and whether it is inside the map, [N, 1]; and what the seams add to the scores, [N, N]."""
    place = tl.arange(0, _TILE)
    cell = tl.load(cells + task % windows * count + place, place < count, -1)[:, None]
    region = tl.load(regions + task % windows * count + place, place < count, 0).to(tl.int32)
    seams = tl.where(region[:, None] == region[None, :], 0.0, _HIDDEN)
    return (task // windows).to(tl.int64) * tokens + cell, cell >= 0, seams


@triton.jit
def _attend(
    qkv: tl.tensor, outside: tl.tensor, token: tl.tensor, inside: tl.tensor, width: tl.tensor, bias: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Queries, keys and values [N, D], and the attention between them."""
    own, filler = qkv + token * 3 * width + _channels(), outside + _channels()
    query = tl.load(own, inside, 0)
    key = tl.where(inside, tl.load(own + width, inside, 0), tl.load(filler + width).to(query.dtype))
    value = tl.where(inside, tl.load(own + 2 * width, inside, 0), tl.load(filler + 2 * width).to(query.dtype))
    scores = _product(query, tl.trans(key)) * _SCALE + bias
    probs = tl.exp(scores - tl.max(scores, 1, keep_dims=True))
    return query, key, value, probs / tl.sum(probs, 1, keep_dims=True)


@triton.jit
def _product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.dot(a.to(b.dtype), b, input_precision="ieee")


@triton.jit(do_not_specialize=["batch", "tokens", "windows", "count", "heads"])
def forward_kernel(
    qkv: tl.tensor,
    outside: tl.tensor,
    biases: tl.tensor,
    cells: tl.tensor,
    regions: tl.tensor,
    result: tl.tensor,
    batch: tl.tensor,
    tokens: tl.tensor,
    windows: tl.tensor,
    count: tl.tensor,
    heads: tl.tensor,
) -> None:
    pairs, real = _pairs(tl.program_id(1), count)
    bias, width = tl.load(biases + pairs, real, -1e30), heads * _DEPTH
    task = tl.program_id(0)
    while task < batch * windows:
        token, inside, seams = _window(cells, regions, task, tokens, windows, count)
        _, _, value, probs = _attend(qkv, outside, token, inside, width, bias + seams)
        tl.store(result + token * width + _channels(), _product(probs, value).to(value.dtype), inside)
        task += tl.num_programs(0)


@triton.jit(do_not_specialize=["batch", "tokens", "windows", "count", "heads"])
def backward_kernel(
    qkv: tl.tensor,
    outside: tl.tensor,
    biases: tl.tensor,
    cells: tl.tensor,
    regions: tl.tensor,
    grad: tl.tensor,
    to_qkv: tl.tensor,
    to_outside: tl.tensor,
    to_biases: tl.tensor,
    batch: tl.tensor,
    tokens: tl.tensor,
    windows: tl.tensor,
    count: tl.tensor,
    heads: tl.tensor,
) -> None:
    pairs, real = _pairs(tl.program_id(1), count)
    bias, width = tl.load(biases + pairs, real, -1e30), heads * _DEPTH
    to_bias, nothing = tl.zeros((_TILE, _TILE), tl.float32), tl.zeros((1, _DEPTH), tl.float32)
    to_outer_key, to_outer_value = nothing, nothing
    task = tl.program_id(0)
    while task < batch * windows:
        token, inside, seams = _window(cells, regions, task, tokens, windows, count)
        query, key, value, probs = _attend(qkv, outside, token, inside, width, bias + seams)
        to_mixed = tl.load(grad + token * width + _channels(), inside, 0)
        to_chances = _product(to_mixed, tl.trans(value))
        to_scores = probs * (to_chances - tl.sum(probs * to_chances, 1, keep_dims=True))
        to_key = _product(tl.trans(to_scores.to(key.dtype)), query) * _SCALE
        to_value = _product(tl.trans(probs.to(key.dtype)), to_mixed)

        own = to_qkv + token * 3 * width + _channels()
        tl.store(own, (_product(to_scores, key) * _SCALE).to(key.dtype), inside)
        tl.store(own + width, to_key.to(key.dtype), inside)
        tl.store(own + 2 * width, to_value.to(key.dtype), inside)
        to_bias += to_scores
        to_outer_key += tl.sum(tl.where(inside, 0.0, to_key), 0, keep_dims=True)
        to_outer_value += tl.sum(tl.where(inside, 0.0, to_value), 0, keep_dims=True)
        task += tl.num_programs(0)

    filler = to_outside + tl.program_id(0) * 3 * width + _channels()
    tl.store(filler, nothing)
    tl.store(filler + width, to_outer_key)
    tl.store(filler + 2 * width, to_outer_value)
    tl.store(to_biases + tl.program_id(0) * heads * count * count + pairs, to_bias, real)
