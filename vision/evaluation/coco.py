"""COCO's twelve numbers, computed by hotcoco."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import hotcoco
import numpy as np

from vision.data.records import Split
from vision.structures import Category

Metrics = dict[str, Any]  # the twelve numbers from 0 to 1, or None where undefined, and `per_class`


@dataclass(frozen=True)
class Results:
    """Detections on a split."""

    images: np.ndarray  # [N] indices into the split
    labels: np.ndarray  # [N] indices into the dataset's categories
    boxes: np.ndarray  # [N, 4] x1, y1, x2, y2 in pixels
    scores: np.ndarray  # [N]


def corners_to_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1)


def coco_metrics(split: Split, categories: Sequence[Category], results: Results) -> Metrics:
    # Fresh ids, since the files' own may be 0 or repeated. They keep their order, which breaks ties between scores.
    image_ids = split.image_ids.argsort(kind="stable").argsort() + 1
    truth = hotcoco.COCO.from_arrays(
        [
            {"id": i, "width": w, "height": h}
            for i, (w, h) in zip(image_ids.tolist(), split.sizes.tolist(), strict=True)
        ],
        [{"id": label + 1, "name": category.name} for label, category in enumerate(categories)],
        image_ids[split.owners()],
        split.labels + 1,
        corners_to_xywh(split.boxes),
        area=split.areas,
        iscrowd=split.ignored,
    )
    rows = np.column_stack(
        [image_ids[results.images], corners_to_xywh(results.boxes), results.scores, results.labels + 1]
    )
    evaluator = hotcoco.COCOeval(truth, truth.load_res(rows[np.isfinite(rows).all(1)]), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    assert evaluator.eval is not None
    precision = np.asarray(evaluator.eval["precision"])[..., -1]  # [IoU, recall, class, size] at 100 detections
    recall = np.asarray(evaluator.eval["recall"])  # [IoU, class, size, cap]
    return {
        "AP": _mean(precision[..., 0]),
        "AP50": _mean(precision[0, ..., 0]),
        "AP75": _mean(precision[5, ..., 0]),
        **{f"AP{size}": _mean(precision[..., index]) for index, size in enumerate("sml", 1)},
        **{f"AR{cap}": _mean(recall[:, :, 0, index]) for index, cap in enumerate((1, 10, 100))},
        **{f"AR{size}": _mean(recall[:, :, index, -1]) for index, size in enumerate("sml", 1)},
        "per_class": {category.name: _mean(precision[:, :, label, 0]) for label, category in enumerate(categories)},
    }


def _mean(values: np.ndarray) -> float | None:
    defined = values[values >= 0]
    return float(defined.mean()) if defined.size else None
