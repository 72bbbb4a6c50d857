"""Find small objects in a large image tile by tile, and join what the seams have cut."""

import math
from collections.abc import Callable, Iterable
from itertools import product

import numpy as np

from vision.data.scenes import Scene
from vision.errors import UserError
from vision.structures import Detections

_LEAST_TILE = 32
_OVERLAP = 0.25  # of a tile's side, at least
_TOUCHING = 0.01  # of a tile's side: a box that ends this near to a seam may be cut by it
_SAME = 0.5  # IoU


def detect_in_tiles(detect: Callable[[Iterable[Scene]], Iterable[Detections]], scene: Scene, tile: int) -> Detections:
    """`tile` is a side in pixels. The whole image is looked at too, for the objects that are too large for a tile."""
    if tile < _LEAST_TILE:
        raise UserError(f"A tile of {tile} pixels is too small. Give its side, {_LEAST_TILE} or more.")
    (width, height), spans = scene.size, [_spans(length, tile) for length in scene.size]
    views = [(left, top, right, bottom) for (top, bottom), (left, right) in product(spans[1], spans[0])]
    if len(views) == 1:
        return next(iter(detect([scene])))
    whole, *parts = detect([scene, *(_cropped(scene, view) for view in views)])
    parts.append(whole[(whole.boxes[:, 2:] - whole.boxes[:, :2]).max(1) > tile / 2])
    limits = np.array([*views, (0, 0, width, height)], np.float32)

    owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    found = Detections(
        np.concatenate([part.boxes for part in parts]) + np.tile(limits[owners, :2], 2),
        np.concatenate([part.scores for part in parts]),
        np.concatenate([part.category_ids for part in parts]),
        [name for part in parts for name in part.names],
        whole.warp,
    )
    cut = (abs(found.boxes - limits[owners]) < _TOUCHING * tile) & (limits[owners] != limits[-1])  # [N, 4 sides]
    rows = np.flatnonzero(~_slivers(found.boxes, cut, limits[:-1], _TOUCHING * tile))
    rows = rows[np.argsort(-found.scores[rows], kind="stable")]
    return _joined(found[rows], cut[rows], owners[rows], limits)


def _spans(length: int, tile: int) -> list[tuple[int, int]]:
    count = max(1, math.ceil((length - tile) / (tile * (1 - _OVERLAP))) + 1)
    return [
        (start, min(start + tile, length))
        for start in np.linspace(0, max(length - tile, 0), count).round().astype(int).tolist()
    ]


def _cropped(scene: Scene, view: tuple[int, int, int, int]) -> Scene:
    left, top, right, bottom = (
        (np.array(view) * np.tile(np.divide(scene.pixels.shape[1::-1], scene.size), 2)).round().astype(int)
    )
    return Scene(scene.pixels[top:bottom, left:right], (view[2] - view[0], view[3] - view[1]))


def _slivers(boxes: np.ndarray, cut: np.ndarray, tiles: np.ndarray, margin: float) -> np.ndarray:
    """The boxes that are cut where another tile sees all of them and more."""
    grown = boxes + cut * np.array([-2, -2, 2, 2]) * margin
    inside = np.zeros(len(boxes), bool)
    for tile in tiles:
        inside |= (grown[:, :2] >= tile[:2]).all(1) & (grown[:, 2:] <= tile[2:]).all(1)
    return inside & cut.any(1)


def _joined(found: Detections, cut: np.ndarray, owners: np.ndarray, limits: np.ndarray) -> Detections:
    """Two views show one object if its two boxes agree in the area that both see. Nothing is joined within a view."""
    boxes, free, kept = found.boxes, np.ones(len(found), bool), []
    members = [np.flatnonzero(owners == owner) for owner in range(len(limits))]
    for row in range(len(found)):  # best first
        if not free[row]:
            continue
        kept.append(row)
        view, unasked = limits[owners[row]].copy(), np.arange(len(limits)) != owners[row]
        free[row] = False
        while len(views := np.flatnonzero(unasked & _meet(limits, boxes[row]))):
            near = np.concatenate([members[owner] for owner in views])
            near = near[free[near] & (found.category_ids[near] == found.category_ids[row])]
            if not len(near := near[_meet(boxes[near], boxes[row])]):
                break
            agreement = _agreement(boxes[row], boxes[near], _intersection(view, limits[owners[near]]))
            if agreement.max() < _SAME:
                break
            twin = near[agreement.argmax()]
            further = cut[row] & ((boxes[twin] - boxes[row]) * [-1, -1, 1, 1] > 0)
            boxes[row, further], view[further], cut[row, further] = (
                boxes[twin, further],
                limits[owners[twin], further],
                cut[twin, further],
            )
            free[twin] = unasked[owners[twin]] = False
    return found[np.array(kept, np.int64)]


def _meet(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    return (boxes[:, 0] < box[2]) & (boxes[:, 2] > box[0]) & (boxes[:, 1] < box[3]) & (boxes[:, 3] > box[1])


def _agreement(box: np.ndarray, others: np.ndarray, within: np.ndarray) -> np.ndarray:
    own, theirs = _intersection(box, within), _intersection(others, within)
    own_area, their_area, shared = (
        (one[:, 2:] - one[:, :2]).clip(0).prod(1) for one in (own, theirs, _intersection(own, theirs))
    )
    return shared / np.maximum(own_area + their_area - shared, 1e-9)


def _intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.concatenate([np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])], -1)
