"""Which of many boxes overlap."""

import numpy as np

from vision.ops.boxes import iou, share_inside

_PAIRS_AT_ONCE = 200_000


def overlaps(found: np.ndarray, truth: np.ndarray, crowd: bool = False) -> np.ndarray:
    """[N, M] IoU of x1, y1, x2, y2 boxes. Against a `crowd`, it is the share of the detection that lies in it."""
    return (share_inside if crowd else iou)(found[:, None], truth[None])


def close_pairs(
    found: np.ndarray,
    found_groups: np.ndarray,
    truth: np.ndarray,
    truth_groups: np.ndarray,
    least: float,
    crowd: bool = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The entries of `overlaps` that reach `least`, found without ever holding the whole table.

    Args:
        found: [N, 4] detections.
        found_groups: [N] whole numbers, such as images. Only boxes of one group are compared.
        truth: [M, 4] labelled boxes.
        truth_groups: [M] likewise.
        least: The smallest overlap, above 0.
        crowd: Whether all of `truth` are crowds.

    Returns:
        For each pair, its row in `found`, its row in `truth` and its overlap.
    """
    # Complex numbers sort by their real part first, so one search finds a range of left edges within a group.
    keys = truth_groups + 1j * truth[:, 0]
    order = keys.argsort()
    candidates = np.flatnonzero(np.isin(found_groups, truth_groups))
    groups, left, right = found_groups[candidates], found[candidates, 0], found[candidates, 2]
    leftmost = left - (truth[:, 2] - truth[:, 0]).max(initial=0)
    if not crowd:  # two boxes with an IoU of `least` together span no more than either's width over `least`
        leftmost = np.maximum(leftmost, right - (right - left) / least - 1)
    first = keys[order].searchsorted(groups + 1j * leftmost)
    counts = (keys[order].searchsorted(groups + 1j * right) - first).clip(0)

    parts, tops, bottoms = [], truth[order, 1], truth[order, 3]
    cuts = np.flatnonzero(np.diff(counts.cumsum() // _PAIRS_AT_ONCE)) + 1
    for chunk in np.split(np.arange(len(candidates)), cuts):
        rows, sizes = candidates[chunk], counts[chunk]
        positions = np.arange(sizes.sum()) + np.repeat(first[chunk] - (sizes.cumsum() - sizes), sizes)
        overlap_in_y = (tops[positions] < found[rows, 3].repeat(sizes)) & (
            bottoms[positions] > found[rows, 1].repeat(sizes)
        )
        rows, columns = rows.repeat(sizes)[overlap_in_y], order[positions[overlap_in_y]]
        overlap = (share_inside if crowd else iou)(found.take(rows, 0), truth.take(columns, 0))
        close = overlap >= least
        parts.append((rows[close], columns[close], overlap[close]))
    rows, columns, overlap = map(np.concatenate, zip(*parts, strict=True))
    return rows, columns, overlap


def closest(rows: np.ndarray, overlap: np.ndarray) -> np.ndarray:
    """Of some `close_pairs`, the index of each detection's best."""
    order = np.lexsort((-overlap, rows))
    return order[np.unique(rows[order], return_index=True)[1]]
