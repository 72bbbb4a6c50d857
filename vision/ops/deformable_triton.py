"""Deformable attention on CUDA, in Triton.

A row is one head of one query, and a program takes a block of rows. Sums are in fp32. The gradient of `value` is added
atomically, so its last bits differ from run to run.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_CHANNELS_PER_PROGRAM = 512


def forward(value: Tensor, locations: Tensor, weights: Tensor, sides: Sequence[int]) -> Tensor:
    result = value.new_empty(value.shape[0], weights.shape[1], value.shape[2] * value.shape[3])
    _launch(forward_kernel, sides, value, locations, weights, result)
    return result


def backward(
    grad: Tensor, value: Tensor, locations: Tensor, weights: Tensor, sides: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    to_value = value.new_zeros(value.shape, dtype=torch.float32)
    to_locations, to_weights = locations.new_empty(locations.shape), weights.new_empty(weights.shape)
    _launch(backward_kernel, sides, value, locations, weights, grad, to_value, to_locations, to_weights)
    return to_value.to(value.dtype), to_locations, to_weights


def constants(heads: int, depth: int, levels: int, points: int) -> dict[str, int]:
    lanes = triton.next_power_of_2(depth)
    block = max(1, _CHANNELS_PER_PROGRAM // lanes)
    return {"HEADS": heads, "DEPTH": depth, "LEVELS": levels, "POINTS": points, "LANES": lanes, "BLOCK": block}


def _launch(
    kernel: Any, sides: Sequence[int], value: Tensor, locations: Tensor, weights: Tensor, *rest: Tensor
) -> None:
    batch, queries, heads, levels, points = weights.shape
    fixed, rows = constants(heads, value.shape[3], levels, points), batch * queries * heads
    tensors = [tensor.contiguous() for tensor in (value, locations, weights, *rest)]
    with torch.cuda.device_of(value):
        programs = (triton.cdiv(rows, fixed["BLOCK"]),)
        kernel[programs](*tensors, _on_device(tuple(sides), value.device), rows, queries, value.shape[1], **fixed)


@functools.cache  # never dropped, since a CUDA graph goes on reading it
def _on_device(sides: tuple[int, ...], device: torch.device) -> Tensor:
    """Kept, because each copy to the device waits for the work in its queue."""
    return torch.tensor(sides, dtype=torch.int32, device=device)


@triton.jit
def _axis(location: tl.tensor, length: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The cell at or before a location, and how far past it that lies. NaN and far locations go just outside."""
    at = location * length - 0.5
    at = tl.where((at >= -1) & (at < length), at, -2.0)
    first = tl.floor(at)
    return first.to(tl.int32), at - first


@triton.jit(do_not_specialize=["rows", "queries", "cells"])
def forward_kernel(
    value: tl.tensor,
    locations: tl.tensor,
    weights: tl.tensor,
    result: tl.tensor,
    sides: tl.tensor,
    rows: tl.tensor,
    queries: tl.tensor,
    cells: tl.tensor,
    HEADS: tl.constexpr,
    DEPTH: tl.constexpr,
    LEVELS: tl.constexpr,
    POINTS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, lane = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None], tl.arange(0, LANES)[None, :]
    real, wanted = row < rows, (row < rows) & (lane < DEPTH)
    first = (row // (queries * HEADS) * cells * HEADS + row % HEADS) * DEPTH + lane  # of this level, in `value`
    mixed = tl.zeros((BLOCK, LANES), tl.float32)
    for level in range(LEVELS):
        height, width = tl.load(sides + 2 * level), tl.load(sides + 2 * level + 1)
        for point in tl.static_range(POINTS):
            sample = (row * LEVELS + level) * POINTS + point
            weight = tl.load(weights + sample, real, 0)
            left, x = _axis(tl.load(locations + 2 * sample, real, 0), width)
            top, y = _axis(tl.load(locations + 2 * sample + 1, real, 0), height)
            for corner in tl.static_range(4):
                column, line = left + corner % 2, top + corner // 2
                inside = wanted & (column >= 0) & (column < width) & (line >= 0) & (line < height)
                share = (x if corner % 2 else 1 - x) * (y if corner // 2 else 1 - y)
                cell = first + (line * width + column) * (HEADS * DEPTH)
                mixed += tl.load(value + cell, inside, 0).to(tl.float32) * (weight * share)
        first += height * width * (HEADS * DEPTH)
    tl.store(result + row * DEPTH + lane, mixed.to(result.dtype.element_ty), wanted)


@triton.jit(do_not_specialize=["rows", "queries", "cells"])
def backward_kernel(
    value: tl.tensor,
    locations: tl.tensor,
    weights: tl.tensor,
    grad: tl.tensor,
    to_value: tl.tensor,
    to_locations: tl.tensor,
    to_weights: tl.tensor,
    sides: tl.tensor,
    rows: tl.tensor,
    queries: tl.tensor,
    cells: tl.tensor,
    HEADS: tl.constexpr,
    DEPTH: tl.constexpr,
    LEVELS: tl.constexpr,
    POINTS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, lane = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None], tl.arange(0, LANES)[None, :]
    real, wanted = row < rows, (row < rows) & (lane < DEPTH)
    first = (row // (queries * HEADS) * cells * HEADS + row % HEADS) * DEPTH + lane
    to_mixed = tl.load(grad + row * DEPTH + lane, wanted, 0).to(tl.float32)
    for level in range(LEVELS):
        height, width = tl.load(sides + 2 * level), tl.load(sides + 2 * level + 1)
        for point in range(POINTS):
            sample = (row * LEVELS + level) * POINTS + point
            weight = tl.load(weights + sample, real, 0)
            left, x = _axis(tl.load(locations + 2 * sample, real, 0), width)
            top, y = _axis(tl.load(locations + 2 * sample + 1, real, 0), height)
            read = tl.zeros((BLOCK, LANES), tl.float32)
            slope_x, slope_y = read, read
            for corner in tl.static_range(4):
                column, line = left + corner % 2, top + corner // 2
                inside = wanted & (column >= 0) & (column < width) & (line >= 0) & (line < height)
                share_x, share_y = (x if corner % 2 else 1 - x), (y if corner // 2 else 1 - y)
                cell = first + (line * width + column) * (HEADS * DEPTH)
                channels = tl.load(value + cell, inside, 0).to(tl.float32)
                read += channels * (share_x * share_y)
                slope_x += channels * (share_y if corner % 2 else -share_y)
                slope_y += channels * (share_x if corner // 2 else -share_x)
                tl.atomic_add(to_value + cell, to_mixed * (weight * share_x * share_y), inside, sem="relaxed")
            to_x, to_y = tl.sum(slope_x * to_mixed, 1, keep_dims=True), tl.sum(slope_y * to_mixed, 1, keep_dims=True)
            tl.store(to_weights + sample, tl.sum(read * to_mixed, 1, keep_dims=True), real)
            tl.store(to_locations + 2 * sample, to_x * weight * width, real)
            tl.store(to_locations + 2 * sample + 1, to_y * weight * height, real)
        first += height * width * (HEADS * DEPTH)
