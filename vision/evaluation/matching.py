"""Which detections hit an object, by COCO's rules, and what follows from that: a threshold and an interval for AP."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from vision.data.records import Split
from vision.evaluation.coco import detection_cap, evaluator_for
from vision.evaluation.results import Results

_RECALLS = np.linspace(0, 1, 101)
_RESAMPLES = 200
_MOST_AT_ONCE = 20_000_000  # resamples times detections of one class, to bound the memory


@dataclass(frozen=True)
class Matches:
    split: Split
    results: Results  # best first, without those past the cap
    objects: np.ndarray  # [IoUs, N] the row in `split` that each detection matched at IoU 0.5 to 0.95, or -1

    @classmethod
    def of(cls, split: Split, results: Results, cap: int | None = None) -> "Matches":
        cap = cap or detection_cap(split)
        results = results.finite()
        results = results[np.lexsort((split.image_ids[results.images], -results.scores))]
        classes = 1 + max(split.labels.max(initial=0), results.labels.max(initial=0))
        pairs = results.images * classes + results.labels
        order = pairs.argsort(kind="stable")
        results = results[np.sort(order[np.arange(len(order)) - np.searchsorted(pairs[order], pairs[order]) < cap])]

        # A detection cannot match in an image that lacks its class, and those are most.
        rows = np.flatnonzero(
            np.isin(results.images * classes + results.labels, split.owners() * classes + split.labels)
        )
        evaluator = evaluator_for(split, classes, results[rows])
        evaluator.params.maxDets, evaluator.params.areaRng, evaluator.params.areaRngLbl = [cap], [[0, 1e10]], ["all"]
        evaluator.evaluate()
        objects = np.full((len(evaluator.params.iouThrs), len(results)), -1)
        if groups := [group for group in evaluator.evalImgs if group and len(group["dtIds"])]:
            ids = np.fromiter(chain.from_iterable(group["dtIds"] for group in groups), np.int64)
            objects[:, rows[ids - 1]] = np.concatenate([group["dtMatches"] for group in groups], 1) - 1
        return cls(split, results, objects)

    @property
    def hits(self) -> np.ndarray:
        return np.append(~self.split.ignored, False)[self.objects]

    @property
    def ignored(self) -> np.ndarray:
        """Those in a crowd count neither way."""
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
        runs = 1 + _RESAMPLES * np.bincount(self.results.labels).max(initial=0) // _MOST_AT_ONCE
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
                yield label, objects > 0, np.zeros((1, len(weights), len(_RECALLS)))
                continue
            counts = weights[:, images[rows]]
            seen, counts, rows = counts.cumsum(1, np.int32)[:, matched], counts[:, matched], rows[matched]
            curves = [
                _interpolated((counts * hit).cumsum(1), seen - (counts * crowd).cumsum(1), objects)
                for hit, crowd in zip(hits[:, rows], ignored[:, rows], strict=True)
            ]
            yield label, objects > 0, np.stack(curves)


def _interpolated(hits: np.ndarray, seen: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """From running counts [R, N], the best precision at or past each of the recalls."""
    precision = np.pad(hits / np.maximum(seen, 1), ((0, 0), (0, 1)))
    best = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
    objects, rows = np.maximum(objects, 1)[:, None], np.arange(len(hits))[:, None]
    needed = (_RECALLS * objects).astype(np.int64)
    needed += needed / objects < _RECALLS  # the fewest hits that reach each recall, rounded as pycocotools rounds
    apart = rows * (objects.max() + 1)  # so that one search serves all rows
    return best[rows, (hits + apart).ravel().searchsorted(needed + apart) - rows * hits.shape[1]]
