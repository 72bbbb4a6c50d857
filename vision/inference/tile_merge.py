"""Merge what overlapping views of one image have found, so that each object comes out once and whole.

A view is a tile or the whole image. A box gives way only to one that covers it, which then has at least its score.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from vision.evaluation.overlap import overlaps
from vision.structures import Detections

Twins = list[list[tuple[int, float]]]  # for each box: its twins in other views, each with their IoU

_SAME = 0.5  # the IoU of twins, within the area that both views see
_SURELY_SAME = 0.9  # the same, for twins that are believed whatever they score
_CREDIBLE = 0.25  # of an object's score: a weaker twin has no say in its box
_PIECE_INSIDE = 0.7  # of a leftover piece lies in its object's box
_PIECE_FILLS = 0.15  # of what its view shows of that box, at least
_PIECE_CREDIBLE = 0.5  # of the piece's score, which that box must have
_OUTWARDS = np.array([-1, -1, 1, 1], np.float32)


@dataclass
class _Boxes:
    """Detections in the pixels of the whole image."""

    corners: np.ndarray  # [N, 4]
    scores: np.ndarray  # [N]
    classes: np.ndarray  # [N]
    views: np.ndarray  # [N] the view that each was found in
    cut: np.ndarray  # [N, 4] the sides that end at a seam


def merge(parts: Sequence[Detections], windows: np.ndarray, margin: float) -> Detections:
    """One image's detections, best first.

    Args:
        parts: What each view found, in its own pixels.
        windows: [views, 4] the corners of each view. The last is the whole image.
        margin: A box that ends within so many pixels of a seam may be cut by it.
    """
    boxes = _gather(parts, windows, margin)
    twins = _match_twins(boxes, windows)
    groups = _group_twins(boxes, twins)
    objects = _join_groups(boxes, groups, windows, margin)
    kept, scores = _absorb_pieces(objects, windows)

    kept = kept[np.argsort(-scores[kept], kind="stable")]
    names = [name for part in parts for name in part.names]
    kept_names = [names[groups[row][0]] for row in kept]
    return Detections(objects.corners[kept], scores[kept], objects.classes[kept], kept_names)


def _gather(parts: Sequence[Detections], windows: np.ndarray, margin: float) -> _Boxes:
    """Move every box into the whole image, and mark the sides that a seam may have cut."""
    views = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    corners = np.concatenate([part.boxes for part in parts]) + np.tile(windows[views, :2], 2)
    is_seam = windows[views] != windows[-1]  # the image's own edges cut nothing
    cut = is_seam & (abs(corners - windows[views]) < margin)
    scores = np.concatenate([part.scores for part in parts])
    return _Boxes(corners, scores, np.concatenate([part.category_ids for part in parts]), views, cut)


def _match_twins(boxes: _Boxes, windows: np.ndarray) -> Twins:
    """For every two views that overlap, pair their boxes one to one, by class and IoU in the area that both see."""
    twins: Twins = [[] for _ in boxes.scores]
    rows_of = [np.flatnonzero(boxes.views == view) for view in range(len(windows))]
    for first, second in np.argwhere(np.triu(overlaps(windows, windows) > 0, 1)):
        shared = _clipped(windows[first], windows[second])
        ours, theirs = (rows[_meets(boxes.corners[rows], shared)] for rows in (rows_of[first], rows_of[second]))
        ious = overlaps(_clipped(boxes.corners[ours], shared), _clipped(boxes.corners[theirs], shared))
        alike = (ious >= _SAME) & (boxes.classes[ours, None] == boxes.classes[theirs])
        # Weighted by the scores, so that junk which happens to fit well does not part two strong twins.
        gains = np.where(alike, ious * np.outer(boxes.scores[ours], boxes.scores[theirs]), 0)
        for row, column in zip(*linear_sum_assignment(gains, maximize=True), strict=True):
            if alike[row, column]:
                twins[ours[row]].append((theirs[column], ious[row, column]))
                twins[theirs[column]].append((ours[row], ious[row, column]))
    return twins


def _group_twins(boxes: _Boxes, twins: Twins) -> list[list[int]]:
    """Each object's credible boxes, its best one first. From that, twins are followed, to one box in each view.

    A twin that is not credible is used up but leads no further, so junk neither stretches an object nor links two.
    """
    scores, views = boxes.scores.tolist(), boxes.views.tolist()
    taken, groups = set(), []
    for best in np.argsort(-boxes.scores, kind="stable").tolist():
        if best in taken:
            continue
        group, seen_in = [], set()
        waiting = [(-scores[best], best, 1.0)]  # a heap, so the strongest comes first
        while waiting:
            _, row, iou = heapq.heappop(waiting)
            if row in taken or views[row] in seen_in:
                continue
            taken.add(row)
            seen_in.add(views[row])
            if scores[row] >= _CREDIBLE * scores[best] or iou >= _SURELY_SAME:
                group.append(row)
                for twin, twin_iou in twins[row]:
                    heapq.heappush(waiting, (-scores[twin], twin, twin_iou))
        groups.append(group)
    return groups


def _join_groups(boxes: _Boxes, groups: list[list[int]], windows: np.ndarray, margin: float) -> _Boxes:
    """One box for each group, with its best score: the best that saw the whole object, or else the hull of all."""
    best = np.array([group[0] for group in groups], np.int64)
    objects = _Boxes(boxes.corners[best], boxes.scores[best], boxes.classes[best], boxes.views[best], boxes.cut[best])
    for index, group in enumerate(groups):
        if len(group) == 1:
            continue
        corners, cut = boxes.corners[group], boxes.cut[group]
        outermost = (corners * _OUTWARDS).argmax(0), np.arange(4)  # for each side, which box reaches furthest
        hull = corners[outermost]
        out_of_view = (hull - windows[boxes.views[group]]) * _OUTWARDS > margin
        is_whole = ~(cut | out_of_view).any(1)
        if is_whole.any():
            objects.corners[index], objects.cut[index] = corners[is_whole.argmax()], False
        else:
            objects.corners[index], objects.cut[index] = hull, cut[outermost]
    return objects


def _absorb_pieces(objects: _Boxes, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drop the boxes that are still cut and lie in a larger one which crosses their seam. Gives rows and all scores.

    A sliver, or the corner of a round object, looks too unlike the object to be its twin, and may get another class.
    """
    corners, scores = objects.corners, objects.scores
    areas = (corners[:, 2:] - corners[:, :2]).prod(1)
    is_piece, owner_of = objects.cut.any(1), {}
    for view, window in enumerate(windows):
        pieces = np.flatnonzero(is_piece & (objects.views == view))
        near = np.flatnonzero(_meets(corners, window))
        crosses = (corners[near] - window) * _OUTWARDS > 0
        owners, crosses = near[crosses.any(1)], crosses[crosses.any(1)]

        ious = overlaps(_clipped(corners[pieces], window), _clipped(corners[owners], window))
        same_class = objects.classes[pieces, None] == objects.classes[owners]
        credible = same_class & (ious >= _PIECE_FILLS) & (scores[owners] >= _PIECE_CREDIBLE * scores[pieces, None])
        overruling = (ious >= _SAME) & (scores[owners] >= scores[pieces, None])
        inside = overlaps(corners[pieces], corners[owners], crowd=True) >= _PIECE_INSIDE
        continues = (objects.cut[pieces, None] & crosses).any(2) & (areas[owners] > areas[pieces, None])
        fits = (credible | overruling) & inside & continues  # [pieces, owners]
        for piece, fitting in zip(pieces, fits, strict=True):
            if fitting.any():
                owner_of[piece] = owners[fitting][scores[owners[fitting]].argmax()]

    scores = scores.copy()
    for piece in sorted(owner_of, key=lambda row: areas[row]):  # an owner may itself be a piece of a larger one
        scores[owner_of[piece]] = max(scores[owner_of[piece]], scores[piece])
    return np.setdiff1d(np.arange(len(scores)), list(owner_of)), scores


def _meets(corners: np.ndarray, window: np.ndarray) -> np.ndarray:
    return overlaps(corners, window[None])[:, 0] > 0


def _clipped(corners: np.ndarray, window: np.ndarray) -> np.ndarray:
    return corners.clip(window[[0, 1, 0, 1]], window[[2, 3, 2, 3]])
