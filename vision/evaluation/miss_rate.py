"""KAIST's log-average miss rate, in its "reasonable" setting."""

import numpy as np

from vision.data.records import Split
from vision.evaluation.overlap import overlaps
from vision.evaluation.results import Results

_LEAST_HEIGHT = 55
_MARGIN = 5  # pixels from the image's edge
_LEAST_OVERLAP = 0.5
_FALSE_ALARMS = np.logspace(-2, 0, 9)  # for each image


def miss_rates(split: Split, label: int, results: Results) -> dict[str, float | None]:
    """For results of the class `label`. Each is from 0 to 1, or None if no box counts."""
    boxes, owners = split.boxes, split.owners()
    inside = (boxes[:, :2] >= _MARGIN).all(1) & (boxes[:, 2:] <= split.sizes[owners] - _MARGIN).all(1)
    tall = (boxes[:, 3] - boxes[:, 1]).round(6) >= _LEAST_HEIGHT
    counted = (split.labels == label) & inside & tall & ~split.ignored & ~split.occluded

    results = results.best_first()
    hit, dropped = np.zeros((2, len(results)), bool)
    for image, rows in enumerate(results.by_image(len(split))):
        own = split.rows(image)
        hit[rows], dropped[rows] = _match(results.boxes[rows], boxes[own], counted[own])

    rates = {}
    for name, images in (("MR", np.ones(len(split), bool)), *((f"MR_{t}", split.times == t) for t in ("day", "night"))):
        rates[name] = _log_average(hit[images[results.images] & ~dropped], counted[images[owners]].sum(), images.sum())
    return rates


def _match(found: np.ndarray, truth: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of an image's detections, best first, hit a counted box; and which of the others lie in an ignored one."""
    overlap, hit, free = overlaps(found, truth, crowd=~counted), np.zeros(len(found), bool), counted.copy()
    for row in np.flatnonzero((overlap[:, counted] >= _LEAST_OVERLAP).any(1)):
        best = (overlap[row] * free).argmax()
        if free[best] and overlap[row, best] >= _LEAST_OVERLAP:
            hit[row], free[best] = True, False
    return hit, ~hit & (overlap[:, ~counted] >= _LEAST_OVERLAP).any(1)


def _log_average(hit: np.ndarray, objects: int, images: int) -> float | None:
    if not objects:
        return None
    reached = np.searchsorted((~hit).cumsum() / images, _FALSE_ALARMS, side="right")
    missed = 1 - np.concatenate([[0], hit.cumsum()])[reached] / objects
    return float(missed.prod() ** (1 / len(missed)))
