"""Linear assignment on CUDA by shortest augmenting paths (Jonker and Volgenant, 1987), in fp64 as in scipy.

A program solves one problem. The smaller of its two sides are the rows, which are added one at a time. The larger are
the columns, which lie across the lanes.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_LANES_PER_WARP = 256


def solve(costs: Tensor, counts: Tensor) -> Tensor:
    """See `linear_assignment`. The costs must be finite."""
    problems, queries, objects = costs.shape
    matches = torch.full((problems, queries), -1, dtype=torch.long, device=costs.device)
    lanes = triton.next_power_of_2(max(queries, objects, 32))
    arguments = costs.mT.contiguous(), counts.clamp(0, objects).int(), matches, queries, objects
    with torch.cuda.device_of(costs):
        solve_kernel[(problems,)](*arguments, LANES=lanes, num_warps=min(max(lanes // _LANES_PER_WARP, 1), 16))
    return matches


@triton.jit
def _at(values: tl.tensor, lane: tl.tensor, index: tl.tensor) -> tl.tensor:
    """values[index], or 0 for an index of -1."""
    return tl.sum(tl.where(lane == index, values, 0))


@triton.jit(do_not_specialize=["queries", "objects"])
def solve_kernel(
    costs: tl.tensor,  # [problems, objects, queries]
    counts: tl.tensor,
    matches: tl.tensor,
    queries: tl.tensor,
    objects: tl.tensor,
    LANES: tl.constexpr,
) -> None:
    problem, lane = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    count = tl.load(counts + problem)
    crowded = count > queries  # then the queries are the rows
    rows, is_column = tl.minimum(count, queries), lane < tl.maximum(count, queries)
    first_row = costs + problem * objects * queries + lane * tl.where(crowded, queries, 1)
    row_stride = tl.where(crowded, 1, queries)

    none, zero = tl.zeros_like(count) - 1, tl.zeros_like(count).to(tl.float64)
    row_of = tl.full((LANES,), -1, tl.int32)
    potential = tl.zeros((LANES,), tl.float64)  # a row's own follows from it, as a matched pair's reduced cost is 0
    new_row = none + 1
    while new_row < rows:
        # Dijkstra's search from the new row, until it reaches a column that has no row.
        distance = tl.full((LANES,), float("inf"), tl.float64)
        previous, is_open = tl.full((LANES,), -1, tl.int32), is_column
        row, column, reached = new_row, none, zero
        while row >= 0:
            reduced = tl.load(first_row + row * row_stride, is_column, 0.0).to(tl.float64) - potential
            candidate = reached + reduced - _at(reduced, lane, column)
            is_shorter = is_open & (candidate < distance)
            distance = tl.where(is_shorter, candidate, distance)
            previous = tl.where(is_shorter, column, previous)
            reached = tl.min(tl.where(is_open, distance, float("inf")))
            # Of the nearest columns a free one comes first, or tied costs would send the search through them all.
            rank = lane + tl.where(row_of < 0, 0, LANES)
            column = tl.min(tl.where(is_open & (distance == reached), rank, 2 * LANES)) % LANES
            is_open = is_open & (lane != column)
            row = _at(row_of, lane, column)
        potential = tl.where(is_column & ~is_open, potential + distance - reached, potential)

        # Along the path, each column takes the row of the one before it.
        while column >= 0:
            before = _at(previous, lane, column)
            row_of = tl.where(lane == column, tl.where(before < 0, new_row, _at(row_of, lane, before)), row_of)
            column = before
        new_row += 1

    query, match = tl.where(crowded, row_of, lane), tl.where(crowded, lane, row_of)
    tl.store(matches + problem * queries + query, match.to(tl.int64), row_of >= 0)
