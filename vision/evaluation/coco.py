"""COCO's twelve numbers, computed by hotcoco or, on request, by pycocotools."""

import io
import math
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import hotcoco
import numpy as np

from vision.data.records import Split
from vision.evaluation.overlap import close_pairs
from vision.evaluation.results import Results, corners_to_xywh
from vision.evaluation.sparse import IOUS, groups, sparse_curves
from vision.structures import Category

Metrics = dict[str, Any]  # numbers from 0 to 1, or None where undefined, and `per_class`

USUAL_CAP = 100  # detections of one class in one image
_MOST_OBJECTS_IN_COCO = 93
_DETECTIONS_PER_OBJECT = 4  # room for the false alarms and duplicates that outrank a model's last hits
_MOST_PAIRS = 5_000_000  # of a detection and an object of its class and image; hotcoco takes 16 bytes for each
_OF_NO_SIZE = 1e11  # an area beyond all of COCO's ranges


def detection_cap(split: Split) -> int:
    """The most detections of one class that count in an image: 100, unless an image is more crowded than COCO's."""
    is_object = ~split.ignored | split.difficult
    most = int(np.bincount(split.owners()[is_object]).max(initial=0))
    if most <= _MOST_OBJECTS_IN_COCO:
        return USUAL_CAP
    return math.ceil(_DETECTIONS_PER_OBJECT * most / USUAL_CAP) * USUAL_CAP


def coco_metrics(
    split: Split, categories: Sequence[Category], results: Results, cap: int | None = None, engine: str = "hotcoco"
) -> Metrics:
    """The twelve numbers and each class's AP; and AP by day and by night, if the labels tell those apart.

    `cap` is by default `detection_cap(split)`. `engine` is "hotcoco" or "pycocotools".
    """
    cap = cap or detection_cap(split)
    metrics = _summary_metrics(split, categories, results, cap, engine)
    for time in ("day", "night"):
        if (chosen := split.times == time).any():
            own = _summary_metrics(
                split.subset(np.flatnonzero(chosen)), categories, results.on_images(chosen), cap, engine
            )
            metrics |= {f"{name}_{time}": own[name] for name in ("AP", "AP50")}
    return metrics


def mean_of(runs: Sequence[Metrics]) -> Metrics:
    """For several evaluations of one split, in which the same numbers are undefined."""
    means: Metrics = {}
    for name, first in runs[0].items():
        values = [run[name] for run in runs]
        if isinstance(first, dict):
            means[name] = mean_of(values)
        else:
            means[name] = None if first is None else float(np.mean(values))
    return means


def _summary_metrics(split: Split, categories: Sequence[Category], results: Results, cap: int, engine: str) -> Metrics:
    caps = sorted({min(usual, cap) for usual in (1, 10, USUAL_CAP, cap)})
    precision, recall = _curves(split, len(categories), results.finite(), caps, engine)
    return {
        "AP": _mean(precision[..., 0]),
        "AP50": _mean(precision[0, ..., 0]),
        "AP75": _mean(precision[5, ..., 0]),
        **{f"AP{size}": _mean(precision[..., index]) for index, size in enumerate("sml", 1)},
        **{f"AR{most}": _mean(recall[:, :, 0, caps.index(min(most, cap))]) for most in (1, 10, USUAL_CAP, cap)},
        **{f"AR{size}": _mean(recall[:, :, index, -1]) for index, size in enumerate("sml", 1)},
        "per_class": {category.name: _mean(precision[:, :, label, 0]) for label, category in enumerate(categories)},
    }


def _curves(
    split: Split, classes: int, results: Results, caps: list[int], engine: str
) -> tuple[np.ndarray, np.ndarray]:
    """Precision [IoU, recall, class, size] at the last cap, and recall [IoU, class, size, cap]; -1 where undefined."""
    found_groups, truth_groups = groups(split, results)
    # The engines forgive by IoU only a box that is outside the size range, and only once. So a difficult box is given
    # to them as one such box for each detection that it might forgive.
    difficult = np.flatnonzero(split.difficult)
    _, near, _ = close_pairs(results.boxes, found_groups, split.boxes[difficult], truth_groups[difficult], IOUS[0])
    rows = np.sort(np.concatenate([np.flatnonzero(~split.difficult), difficult[near]]))

    if engine == "hotcoco" and _pairs(found_groups, truth_groups[rows]) > _MOST_PAIRS:
        return sparse_curves(split, classes, results, caps)
    with redirect_stdout(io.StringIO()):  # pycocotools narrates
        evaluator = _evaluator(split, rows, classes, results, engine)
        evaluator.params.maxDets = caps
        evaluator.evaluate()
        evaluator.accumulate()
    curves = evaluator.eval
    return np.asarray(curves["precision"])[..., -1], np.asarray(curves["recall"])


def _pairs(found_groups: np.ndarray, truth_groups: np.ndarray) -> int:
    group, objects = np.unique(truth_groups, return_counts=True)
    found = np.sort(found_groups)
    detections = found.searchsorted(group, "right") - found.searchsorted(group, "left")
    return int(objects @ detections)


def _evaluator(split: Split, rows: np.ndarray, classes: int, results: Results, engine: str) -> Any:
    """A COCOeval of these rows of the split's boxes."""
    # Fresh ids, since the files' own may be 0 or repeated. They keep their order, which breaks ties between scores.
    image_ids = split.image_ids.argsort(kind="stable").argsort() + 1
    images = [
        {"id": i, "width": w, "height": h} for i, (w, h) in zip(image_ids.tolist(), split.sizes.tolist(), strict=True)
    ]
    categories = [{"id": label, "name": str(label)} for label in range(1, classes + 1)]
    truth = image_ids[split.owners()[rows]], split.labels[rows] + 1, corners_to_xywh(split.boxes[rows])
    areas = np.where(split.difficult, _OF_NO_SIZE, split.areas)[rows]
    crowds = (split.ignored & ~split.difficult)[rows]
    found = np.column_stack(
        [image_ids[results.images], corners_to_xywh(results.boxes), results.scores, results.labels + 1]
    )
    if engine == "pycocotools":
        return _pycocotools(images, categories, [*truth, areas, crowds], found)
    labels = hotcoco.COCO.from_arrays(images, categories, *truth, area=areas, iscrowd=crowds)
    return hotcoco.COCOeval(labels, labels.load_res(found), "bbox")


def _pycocotools(images: list[Any], categories: list[Any], truth: list[np.ndarray], found: np.ndarray) -> Any:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    keys, labels = ("image_id", "category_id", "bbox", "area", "iscrowd"), COCO()
    rows = zip(*(column.tolist() for column in truth), strict=True)
    boxes = [{"id": number, **dict(zip(keys, row, strict=True))} for number, row in enumerate(rows, 1)]
    labels.dataset = {"info": {}, "images": images, "categories": categories, "annotations": boxes}
    labels.createIndex()
    return COCOeval(labels, labels.loadRes(found) if len(found) else COCO(), "bbox")


def _mean(values: np.ndarray) -> float | None:
    defined = values[values >= 0]
    return float(defined.mean()) if defined.size else None
