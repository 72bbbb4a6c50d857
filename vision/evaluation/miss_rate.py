"""KAIST's log-average miss rate, in its "reasonable" setting."""

from dataclasses import replace

import numpy as np

from vision.data.records import Split
from vision.evaluation.results import Results
from vision.evaluation.sparse import Candidates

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
    # Every box that does not count is a region to ignore, whatever its class.
    regions = replace(split, labels=np.full_like(split.labels, label), ignored=~counted)
    (matched,) = Candidates.of(regions, results).match(~counted, np.array([_LEAST_OVERLAP]))
    hit = np.append(counted, False)[matched]
    dropped = (matched >= 0) & ~hit

    subsets = {"MR": np.ones(len(split), bool), "MR_day": split.times == "day", "MR_night": split.times == "night"}
    rates = {}
    for name, images in subsets.items():
        rates[name] = _log_average(hit[images[results.images] & ~dropped], counted[images[owners]].sum(), images.sum())
    return rates


def _log_average(hit: np.ndarray, objects: int, images: int) -> float | None:
    if not objects:
        return None
    reached = np.searchsorted((~hit).cumsum() / images, _FALSE_ALARMS, side="right")
    missed = 1 - np.concatenate([[0], hit.cumsum()])[reached] / objects
    return float(missed.prod() ** (1 / len(missed)))
