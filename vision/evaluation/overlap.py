"""Overlaps of boxes in NumPy, since scoring does without torch."""

import numpy as np


def overlaps(found: np.ndarray, truth: np.ndarray, crowd: np.ndarray | bool = False) -> np.ndarray:
    """[N, M] IoU of x1, y1, x2, y2 boxes. Against a `crowd`, it is the share of the detection that lies in it."""
    a, b = found.T[:, :, None], truth.T[:, None]
    shared = (np.minimum(a[2], b[2]) - np.maximum(a[0], b[0])).clip(0)
    shared *= (np.minimum(a[3], b[3]) - np.maximum(a[1], b[1])).clip(0)
    own, theirs = (a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1])
    return shared / np.maximum(np.where(crowd, own, own + theirs - shared), 1e-12)
