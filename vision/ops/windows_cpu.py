"""Attention within windows on the CPU, in Numba.

Tokens are read from and written to their places in the map, so nothing is padded, rolled or transposed in memory, and
the scores never leave the cache: the backward pass computes them again. A task is one head of one image.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vision.ops.simd import exp2, largest, load, store, total, zeros
from vision.ops.threads import flat, kernel, share

DEPTH, MOST_CELLS = 32, 64  # of a head, and of a window
HIDDEN = -100.0  # added across seams; the published weights were trained with this, not with -inf

_HEAD, _ROW = (0,) * DEPTH, (0,) * MOST_CELLS
_SCALE, _LOG2_E = DEPTH**-0.5, math.log2(math.e)
_ABSENT = -1e30  # the bias of the columns that fill a row up to MOST_CELLS


def forward(qkv: Tensor, outside: Tensor, bias: Tensor, cells: Tensor, regions: Tensor) -> Tensor:
    result = qkv.new_empty(*qkv.shape[:2], qkv.shape[2] // 3)
    inputs = _inputs(qkv, outside, bias, cells, regions)
    share(lambda tasks: _forward(tasks, *inputs, flat(result)), len(qkv) * len(bias))
    return result


def backward(
    grad: Tensor, qkv: Tensor, outside: Tensor, bias: Tensor, cells: Tensor, regions: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    batch, (heads, count, _) = len(qkv), bias.shape
    to_qkv = qkv.new_empty(qkv.shape)
    to_outside, to_bias = bias.new_zeros(batch, len(outside)), bias.new_zeros(batch, heads, count, MOST_CELLS)
    arrays = *_inputs(qkv, outside, bias, cells, regions), *map(flat, (grad, to_qkv, to_outside, to_bias))
    share(lambda tasks: _backward(tasks, *arrays), batch * heads)
    return to_qkv, to_outside.sum(0), to_bias[..., :count].sum(0)


def _inputs(qkv: Tensor, outside: Tensor, bias: Tensor, cells: Tensor, regions: Tensor) -> tuple[object, ...]:
    spare = MOST_CELLS - cells.shape[1]
    # [windows, 4, MOST_CELLS]: what a query in each of the four regions adds to its scores
    seams = (regions[:, None] != torch.arange(4)[:, None]) * (HIDDEN * _LOG2_E)
    rows = F.pad(bias * _LOG2_E, (0, spare), value=_ABSENT), F.pad(seams.float(), (0, spare))
    return (qkv.shape[1], len(bias)), flat(qkv), flat(outside), cells.numpy(), regions.numpy(), *map(flat, rows)


@kernel
def _multiply(
    result: np.ndarray, a: np.ndarray, steps: tuple[int, int], b: np.ndarray, rows: int, inner: int, lanes: tuple
) -> None:
    """result = a @ b, four rows at a time. a[i, k] lies at i * steps[0] + k * steps[1]; a row of b fills `lanes`."""
    width, down, across = len(lanes), np.uint64(steps[0]), np.uint64(steps[1])
    for row in range(0, rows, 4):
        first = second = third = fourth = zeros(lanes)
        at = np.uint64(row) * down
        for k in range(inner):
            line = load(b, k * width, lanes)
            first = line * a[at] + first
            second = line * a[at + down] + second
            third = line * a[at + down + down] + third
            fourth = line * a[at + down + down + down] + fourth
            at += across
        store(result, row * width, first)
        store(result, (row + 1) * width, second)
        store(result, (row + 2) * width, third)
        store(result, (row + 3) * width, fourth)


@kernel
def _gather(
    tile: np.ndarray, source: np.ndarray, start: int, step: int, window: np.ndarray, outside: np.ndarray
) -> None:
    """One head of a window's tokens, as the rows of `tile`."""
    for row, cell in enumerate(window):
        store(tile, row * DEPTH, load(source, start + cell * step, _HEAD) if cell >= 0 else load(outside, 0, _HEAD))


@kernel
def _scatter(
    tile: np.ndarray, target: np.ndarray, start: int, step: int, window: np.ndarray, outside: np.ndarray
) -> None:
    """The reverse of `_gather`. The rows that lie outside the map add up in `outside`."""
    for row, cell in enumerate(window):
        if cell >= 0:
            store(target, start + cell * step, load(tile, row * DEPTH, _HEAD))
        else:
            store(outside, 0, load(outside, 0, _HEAD) + load(tile, row * DEPTH, _HEAD))


@kernel
def _pair(result: np.ndarray, a: np.ndarray, b: np.ndarray, spare: np.ndarray, count: int) -> None:
    """result = a @ b.T for two tiles of `count` tokens."""
    for row in range(count):
        for channel in range(DEPTH):
            spare[np.uint64(channel * MOST_CELLS + row)] = b[np.uint64(row * DEPTH + channel)]
    _multiply(result, a, (DEPTH, 1), spare, count, DEPTH, _ROW)


@kernel
def _softmax(scores: np.ndarray, bias: np.ndarray, seams: np.ndarray, regions: np.ndarray) -> None:
    for row, region in enumerate(regions):
        at = row * MOST_CELLS
        line = (
            load(scores, at, _ROW) * (_SCALE * _LOG2_E) + load(bias, at, _ROW) + load(seams, region * MOST_CELLS, _ROW)
        )
        store(scores, at, line - largest(line))
    for at in range(0, len(regions) * MOST_CELLS, MOST_CELLS):  # apart, so that the rows overlap in the CPU's pipeline
        line = exp2(load(scores, at, _ROW))
        store(scores, at, line * (np.float32(1) / total(line)))


@kernel
def _forward(
    tasks: np.ndarray,
    sizes: tuple[int, int],
    qkv: np.ndarray,
    outside: np.ndarray,
    cells: np.ndarray,
    regions: np.ndarray,
    bias: np.ndarray,
    seams: np.ndarray,
    result: np.ndarray,
) -> None:
    (tokens, heads), count = sizes, cells.shape[1]
    width = heads * DEPTH
    tiles, probs = np.zeros((6, MOST_CELLS * DEPTH), np.float32), np.zeros(MOST_CELLS**2, np.float32)
    query, key, value, mixed, spare, nowhere = tiles[0], tiles[1], tiles[2], tiles[3], tiles[4], tiles[5]
    for task in tasks:
        image, head = divmod(task, heads)
        start = image * tokens * width
        for index, window in enumerate(cells):
            for part in range(3):
                channel = part * width + head * DEPTH
                _gather(tiles[part], qkv, 3 * start + channel, 3 * width, window, outside[channel:])
            _pair(probs, query, key, spare, count)
            _softmax(probs, bias[head * count * MOST_CELLS :], seams[index * 4 * MOST_CELLS :], regions[index])
            _multiply(mixed, probs, (MOST_CELLS, 1), value, count, count, _HEAD)
            _scatter(mixed, result, start + head * DEPTH, width, window, nowhere)


@kernel
def _backward(
    tasks: np.ndarray,
    sizes: tuple[int, int],
    qkv: np.ndarray,
    outside: np.ndarray,
    cells: np.ndarray,
    regions: np.ndarray,
    bias: np.ndarray,
    seams: np.ndarray,
    grad: np.ndarray,
    to_qkv: np.ndarray,
    to_outside: np.ndarray,
    to_bias: np.ndarray,
) -> None:
    (tokens, heads), count = sizes, cells.shape[1]
    width = heads * DEPTH
    tiles, squares = np.zeros((9, MOST_CELLS * DEPTH), np.float32), np.zeros((2, MOST_CELLS**2), np.float32)
    query, key, value, to_mixed, spare, nothing = tiles[0], tiles[1], tiles[2], tiles[6], tiles[7], tiles[8]
    to_query, to_key, to_value, probs, to_scores = tiles[3], tiles[4], tiles[5], squares[0], squares[1]
    for task in tasks:
        image, head = divmod(task, heads)
        start, own_bias = image * tokens * width, to_bias[task * count * MOST_CELLS :]
        for index, window in enumerate(cells):
            for part in range(3):
                channel = part * width + head * DEPTH
                _gather(tiles[part], qkv, 3 * start + channel, 3 * width, window, outside[channel:])
            _gather(to_mixed, grad, start + head * DEPTH, width, window, nothing)
            _pair(probs, query, key, spare, count)
            _softmax(probs, bias[head * count * MOST_CELLS :], seams[index * 4 * MOST_CELLS :], regions[index])

            _pair(to_scores, to_mixed, value, spare, count)
            for at in range(0, count * MOST_CELLS, MOST_CELLS):
                chance, line = load(probs, at, _ROW), load(to_scores, at, _ROW)
                line = chance * (line - total(chance * line))
                store(own_bias, at, load(own_bias, at, _ROW) + line)
                store(to_scores, at, line * _SCALE)
            _multiply(to_query, to_scores, (MOST_CELLS, 1), key, count, count, _HEAD)
            _multiply(to_key, to_scores, (1, MOST_CELLS), query, count, count, _HEAD)
            _multiply(to_value, probs, (1, MOST_CELLS), to_mixed, count, count, _HEAD)
            for part in range(3):
                channel = part * width + head * DEPTH
                _scatter(
                    tiles[3 + part],
                    to_qkv,
                    3 * start + channel,
                    3 * width,
                    window,
                    to_outside[3 * image * width + channel :],
                )
