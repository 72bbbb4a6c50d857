"""Find small objects in a large image tile by tile."""

import math
from collections.abc import Callable, Iterable
from itertools import product

import numpy as np

from vision.data.frames import Frame
from vision.errors import UserError
from vision.inference.tile_merge import merge
from vision.structures import Detections

Window = tuple[int, int, int, int]  # left, top, right, bottom

_LEAST_TILE = 32
_OVERLAP = 0.25  # of a tile's side, at least


def detect_in_tiles(
    detect: Callable[[Iterable[Frame]], Iterable[Detections]], frame: Frame, tile: int, threshold: float = 0
) -> Detections:
    """The merged detections of overlapping tiles, and of the whole image for the objects too large for a tile.

    Args:
        detect: Gives every detection in each frame, however weak.
        frame: The large image.
        tile: A tile's side, in pixels.
        threshold: The least score to keep. It is applied last, so that it changes no box: the rest of a cut object
            often scores less than its first piece.
    """
    if tile < _LEAST_TILE:
        raise UserError(f"A tile of {tile} pixels is too small. Give its side, {_LEAST_TILE} or more.")
    width, height = frame.size
    spans = product(_spans(height, tile), _spans(width, tile))
    windows = [(left, top, right, bottom) for (top, bottom), (left, right) in spans]
    if len(windows) == 1:
        (found,) = detect([frame])
    else:
        whole, *parts = detect([frame, *(_cropped(frame, window) for window in windows)])
        found = merge(parts, np.array(windows, np.float32), whole, tile)
    return found[found.scores >= threshold]


def count_passes(size: tuple[int, int], tile: int | None) -> int:
    """How often the network runs for an image of this width and height."""
    tiles = len(_spans(size[0], tile)) * len(_spans(size[1], tile)) if tile else 1
    return tiles + 1 if tiles > 1 else 1


def _spans(length: int, tile: int) -> list[tuple[int, int]]:
    """The starts and ends of evenly spaced tiles along one side."""
    last_start = max(length - tile, 0)
    count = math.ceil(last_start / (tile * (1 - _OVERLAP))) + 1
    starts = np.linspace(0, last_start, count).round().astype(int).tolist()
    return [(start, min(start + tile, length)) for start in starts]


def _cropped(frame: Frame, window: Window) -> Frame:
    scale = np.divide(frame.pixels.shape[1::-1], frame.size)  # a pair's pixels have the size of its larger image
    left, top, right, bottom = (np.array(window) * np.tile(scale, 2)).round().astype(int)
    return Frame(frame.pixels[top:bottom, left:right], (window[2] - window[0], window[3] - window[1]))
