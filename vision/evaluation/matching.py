"""Which detections hit an object, by COCO's rules, and what follows from that: a threshold and an interval for AP."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vision.data.records import Split
from vision.evaluation.coco import detection_cap
from vision.evaluation.results import Results
from vision.evaluation.sparse import RECALLS, Candidates, interpolated, ranked

_RESAMPLES = 200
_MOST_AT_ONCE = 2_000_000  # resamples times the detections or objects of one class, to bound the memory


@dataclass(frozen=True)
class Matches:
    split: Split
    results: Results  # best first, without those past the cap
    objects: np.ndarray  # [IoUs, N] the row in `split` that each detection matched at IoU 0.5 to 0.95, or -1

    @classmethod
    def of(cls, split: Split, results: Results, cap: int | None = None) -> "Matches":
        """`cap` is by default `detection_cap(split)`."""
        results, _ = ranked(split, results.finite(), cap or detection_cap(split))
        return cls(split, results, Candidates.of(split, results).match(split.ignored))

    @cached_property
    def hits(self) -> np.ndarray:
        return np.append(~self.split.ignored, False)[self.objects]

    @cached_property
    def ignored(self) -> np.ndarray:
        """Those in a crowd or on a difficult object count neither way."""
        return np.append(self.split.ignored, False)[self.objects]

    def best_threshold(self) -> float | None:
        """The score with the best F1 at IoU 0.5, or None if nothing was hit."""
        hits, scores = self.hits[0], self.results.scores
        if not hits.any():
            return None
        f1 = hits.cumsum() / ((~self.ignored[0]).cumsum() + (~self.split.ignored).sum())
        below = np.append(scores[1:], scores[-1] / 2)
        last = (f1 * (below < scores)).argmax()  # equal scores cannot be parted
        return float((scores[last] + below[last]) / 2)

    def precision_by_recall(self) -> dict[int, np.ndarray]:
        """For each class with objects, its precision at IoU 0.5 at the recalls 0, 0.01, ... 1."""
        return {label: curves[0, 0] for label, _, curves in self._curves(np.ones((1, len(self.split)), np.int32))}

    def ap_interval(self) -> tuple[float, float] | None:
        """The middle 95% of the APs of sets of images that are drawn from the split with replacement."""
        count = len(self.split)
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
        most = max(np.bincount(labels).max(initial=0) for labels in (self.results.labels, self.split.labels))
        runs = 1 + _RESAMPLES * most // _MOST_AT_ONCE
        aps = np.concatenate(
            [self.weighted_ap(some) for some in np.array_split(draws.astype(np.int32), min(runs, _RESAMPLES))]
        )
        if not len(aps := aps[~np.isnan(aps)]):
            return None
        low, high = np.percentile(aps, [2.5, 97.5])
        return float(low), float(high)

    def weighted_ap(self, weights: np.ndarray) -> np.ndarray:
        """AP [R] when each image counts as often as `weights` [R, images] says; NaN if there is no object."""
        total, classes = np.zeros((2, len(weights)))
        for _, present, curves in self._curves(weights):
            total, classes = total + curves.mean((0, 2)) * present, classes + present
        return total / np.where(classes, classes, np.nan)

    def _curves(self, weights: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each class, whether it has objects [R], and its interpolated precision [IoUs, R, recalls]."""
        split, images, hits, ignored = self.split, self.results.images, self.hits, self.ignored
        owners, labels = split.owners()[~split.ignored], split.labels[~split.ignored]
        for label in np.unique(labels).tolist():
            objects = weights[:, owners[labels == label]].sum(1)
            rows = np.flatnonzero(self.results.labels == label)
            # Precision matters only at hits, so the others are summed up once, for all IoUs.
            matched = (self.objects[:, rows] >= 0).any(0)
            if not matched.any():
                yield label, objects > 0, np.zeros((1, len(weights), len(RECALLS)))
                continue
            counts = weights[:, images[rows]]
            seen, counts, rows = counts.cumsum(1, np.int32)[:, matched], counts[:, matched], rows[matched]
            curves = [
                interpolated((counts * hit).cumsum(1), seen - (counts * crowd).cumsum(1), objects)
                for hit, crowd in zip(hits[:, rows], ignored[:, rows], strict=True)
            ]
            yield label, objects > 0, np.stack(curves)
