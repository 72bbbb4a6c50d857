"""Deformable attention on the CPU, in Numba.

A task is one head of one image. Tasks write to separate memory, so threads need no locks and the result does not depend
on their number.
"""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from vision.ops.simd import load, prefetch, store, total
from vision.ops.threads import flat, kernel, share

_AHEAD = 8  # samples; the work waits on memory, not on arithmetic

Sizes = tuple[int, int, int, int]  # cells, heads, queries, points


def forward(value: Tensor, locations: Tensor, weights: Tensor, sides: Sequence[int]) -> Tensor:
    result = value.new_zeros(value.shape[0], weights.shape[1], value.shape[2] * value.shape[3])
    _launch(_forward, sides, weights, value, locations, result)
    return result


def backward(
    grad: Tensor, value: Tensor, locations: Tensor, weights: Tensor, sides: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    to_value, to_locations, to_weights = (tensor.new_zeros(tensor.shape) for tensor in (value, locations, weights))
    _launch(_backward, sides, weights, value, locations, grad, to_value, to_locations, to_weights)
    return to_value, to_locations, to_weights


def _launch(run: Callable[..., None], sides: Sequence[int], weights: Tensor, value: Tensor, *rest: Tensor) -> None:
    batch, cells, heads, depth = value.shape
    levels = np.array(sides, np.int64).reshape(-1, 2)
    sizes = (cells, heads, weights.shape[1], weights.shape[4])
    arrays = [flat(tensor) for tensor in (weights, value, *rest)]
    share(lambda tasks: run(tasks, levels, sizes, (0,) * depth, *arrays), batch * heads)


@kernel
def _locate(
    locations: np.ndarray, task: int, level: int, levels: np.ndarray, sizes: Sizes, depth: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The N samples that one task takes from one level, without those that miss the map.

    places   [N, 2] the sample's index in `weights`, and where its query's channels start in the result
    corners  [N, 4] where the channels of its four cells start in `value`, row by row; -1 outside the map
    past     [N, 2] how far x and y lie past the first of those cells
    """
    cells, heads, queries, points = sizes
    image, head = divmod(task, heads)
    height, width = levels[level, 0], levels[level, 1]
    first_cell = image * cells + (levels[:level, 0] * levels[:level, 1]).sum()
    places = np.empty((queries * points, 2), np.int64)
    corners = np.empty((queries * points, 4), np.int64)
    past = np.empty((queries * points, 2), locations.dtype)
    real, n = locations.dtype.type, 0
    for query in range(queries):
        row = (image * queries + query) * heads + head
        for point in range(points):
            sample = (row * len(levels) + level) * points + point
            x = locations[2 * sample] * real(width) - real(0.5)
            y = locations[2 * sample + 1] * real(height) - real(0.5)
            if -1 <= x < width and -1 <= y < height:  # False for NaN
                left, top = np.floor(x), np.floor(y)
                places[n, 0], places[n, 1] = sample, row * depth
                past[n, 0], past[n, 1] = x - left, y - top
                for corner in range(4):
                    column, line = int(left) + corner % 2, int(top) + corner // 2
                    inside = (column >= 0) & (column < width) & (line >= 0) & (line < height)
                    corners[n, corner] = ((first_cell + line * width + column) * heads + head) * depth if inside else -1
                n += 1
    return places[:n], corners[:n], past[:n]


@kernel
def _forward(
    tasks: np.ndarray,
    levels: np.ndarray,
    sizes: Sizes,
    lanes: tuple[int, ...],
    weights: np.ndarray,
    value: np.ndarray,
    locations: np.ndarray,
    result: np.ndarray,
) -> None:
    one = value.dtype.type(1)
    for task in tasks:
        for level in range(len(levels)):
            places, corners, past = _locate(locations, task, level, levels, sizes, len(lanes))
            for n in range(len(places)):
                weight, query, x, y = weights[places[n, 0]], places[n, 1], past[n, 0], past[n, 1]
                mixed = load(result, query, lanes)
                for corner in range(4):
                    prefetch(value, corners[min(n + _AHEAD, len(places) - 1), corner], lanes)
                    if corners[n, corner] >= 0:
                        bilinear = (x if corner % 2 else one - x) * (y if corner // 2 else one - y)
                        mixed = load(value, corners[n, corner], lanes) * (weight * bilinear) + mixed
                store(result, query, mixed)


@kernel
def _backward(
    tasks: np.ndarray,
    levels: np.ndarray,
    sizes: Sizes,
    lanes: tuple[int, ...],
    weights: np.ndarray,
    value: np.ndarray,
    locations: np.ndarray,
    grad: np.ndarray,
    to_value: np.ndarray,
    to_locations: np.ndarray,
    to_weights: np.ndarray,
) -> None:
    real = value.dtype.type
    for task in tasks:
        for level in range(len(levels)):
            places, corners, past = _locate(locations, task, level, levels, sizes, len(lanes))
            for n in range(len(places)):
                sample, query, x, y = places[n, 0], places[n, 1], past[n, 0], past[n, 1]
                weight, to_weight, to_x, to_y = weights[sample], real(0), real(0), real(0)
                to_mixed = load(grad, query, lanes)
                for corner in range(4):
                    soon = corners[min(n + _AHEAD, len(places) - 1), corner]
                    prefetch(value, soon, lanes)
                    prefetch(to_value, soon, lanes)
                    cell = corners[n, corner]
                    if cell >= 0:
                        share_x = x if corner % 2 else real(1) - x
                        share_y = y if corner // 2 else real(1) - y
                        agreement = total(load(value, cell, lanes) * to_mixed)
                        store(to_value, cell, to_mixed * (weight * share_x * share_y) + load(to_value, cell, lanes))
                        to_weight += agreement * share_x * share_y
                        to_x += agreement * (share_y if corner % 2 else -share_y)
                        to_y += agreement * (share_x if corner // 2 else -share_x)
                to_weights[sample] = to_weight
                to_locations[2 * sample] = to_x * weight * levels[level, 1]
                to_locations[2 * sample + 1] = to_y * weight * levels[level, 0]
