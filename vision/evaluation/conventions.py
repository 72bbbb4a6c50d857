"""Tell a results file that means something else by its numbers from that of a bad model.

A file is refused only if another convention fits the labels far better, which no model does by chance.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from vision.data.records import Split
from vision.errors import UserError, listing
from vision.evaluation.overlap import close_pairs, closest
from vision.evaluation.results import Results, corners_to_xywh
from vision.structures import Category
from vision.utils.console import say

_MOST_SAMPLED = 2000
_ON = 0.5  # the IoU from which a detection lies on an object
_FEWEST, _GOOD_SHARE = 3, 0.2  # of the sampled detections must lie on objects for a convention to fit
_NEARLY_ALL = 0.75


def check_conventions(
    path: Path, results: Results, split: Split, categories: Sequence[Category], *, image_ids: bool, class_ids: bool
) -> None:
    """Raise a UserError if the boxes, images or classes of the file at `path` are not what they were taken for.

    `image_ids` and `class_ids` say whether those were found by ids alone, with no names to confirm them.
    """
    results = results.finite()
    count = min(len(results), int((~split.ignored).sum()), _MOST_SAMPLED)
    if not count:
        return
    if 0 < results.boxes.max() <= 2 < split.boxes.max() and (results.boxes % 1).any():
        raise UserError(
            f"The boxes in {path} seem to be fractions of the image's size. Write them as [x, y, width, height] in "
            "pixels."
        )
    sample = results[np.argpartition(-results.scores, count - 1)[:count]]
    enough = max(_FEWEST, _GOOD_SHARE * count)
    rows, objects, fit = _on_objects(sample, split)
    for fault, other in _alternatives(sample, split, image_ids).items():
        other_rows, _, other_fit = _on_objects(other, split)
        if len(other_rows) >= enough and other_fit > 2 * fit:
            raise UserError(f"The boxes in {path} fit the labels far better {fault}")
    if class_ids and len(rows) >= enough:
        _check_classes(path, sample.labels[rows], split.labels[objects], categories)
    if not len(rows):
        say(f"None of the best detections in {path} lies on an object. Check that it numbers images as the labels do.")


def _on_objects(sample: Results, split: Split) -> tuple[np.ndarray, np.ndarray, float]:
    """The detections that lie on an object of any class, those objects, and the sum of how closely they fit."""
    counted = np.flatnonzero(~split.ignored)
    rows, columns, overlap = close_pairs(
        sample.boxes, sample.images, split.boxes[counted], split.owners()[counted], _ON
    )
    objects = counted[columns]
    # Where labelled boxes coincide, as a rider and a bicycle may, the detection's own class gets the benefit.
    best = closest(rows, overlap + (sample.labels[rows] == split.labels[objects]))
    return rows[best], objects[best], float((overlap[best] - _ON).sum())


def _alternatives(sample: Results, split: Split, image_ids: bool) -> dict[str, Results]:
    """The sample under each other convention, by the end of the sentence that refuses it."""
    written = corners_to_xywh(sample.boxes)
    centred = sample.boxes - np.tile(written[:, 2:] / 2, 2)
    remedy = "Write each as [x, y, width, height], from its top left corner."
    alternatives = {
        f"as corners, [x1, y1, x2, y2]. {remedy}": replace(sample, boxes=written),
        f"if x and y are their centres. {remedy}": replace(sample, boxes=centred),
    }
    if image_ids:
        order = split.image_ids.argsort()
        ranks = order.argsort()[sample.images]
        for step, word in ((1, "next"), (-1, "previous")):
            fault = f"on the {word} image, so its image ids seem off by one. Correct them, or give each a file_name."
            alternatives[fault] = replace(sample, images=order[(ranks + step) % len(order)])
    return alternatives


def _check_classes(path: Path, found: np.ndarray, true: np.ndarray, categories: Sequence[Category]) -> None:
    """From the classes of detections and of the objects that they lie on."""
    meant, support = {}, {}
    for label in np.unique(found).tolist():
        beneath = np.bincount(true[found == label])
        other = int(beneath.argmax())
        one_to_one = beneath[other] >= _NEARLY_ALL * max(beneath.sum(), (true == other).sum())
        right = ((true == label) & (found == label)).sum()
        if other != label and one_to_one and right <= (1 - _NEARLY_ALL) * (true == label).sum():
            meant[label], support[label] = other, int(beneath[other])
    # A model may well mistake one rare class for another. It does not do so for most boxes, nor along a chain.
    well_supported = {label: other for label, other in meant.items() if support[label] >= _FEWEST}
    chained = any(other in well_supported for other in well_supported.values())
    if chained or sum(support.values()) >= _NEARLY_ALL * len(found):
        titles = [f"{category.id} ({category.name})" for category in categories]
        swaps = [f"{titles[label]} lies on {titles[other]}" for label, other in meant.items()]
        raise UserError(
            f"The boxes in {path} fit the labels, but its class ids seem shifted or in another order: category_id "
            f"{listing(swaps, 5)}. Use the labels' ids, or give each result its class's name."
        )
