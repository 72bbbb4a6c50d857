"""Score a model on a dataset."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vision.atomic import write_atomically
from vision.console import progress, say
from vision.data.dataset import open_dataset
from vision.data.formats.tree import UNSPLIT
from vision.data.records import Split
from vision.errors import UserError, listing
from vision.evaluation.coco import Metrics, Results, coco_metrics, corners_to_xywh
from vision.evaluation.summary import write_metrics
from vision.folders import output_folder
from vision.inference.model import Model, load
from vision.structures import Category


def evaluate(
    model: Model | str | Path, data: str | Path, split: str | None = None, out: str | Path | None = None
) -> Metrics:
    """COCO metrics on `split`, by default the validation split. With `out`, write them and the detections there."""
    folder = None if out is None else output_folder(out, "evaluate")
    dataset = open_dataset(data, splits=[split or "val"])
    model = model if isinstance(model, Model) else load(model)
    name, chosen = next(iter(dataset.splits.items()))
    if name == UNSPLIT and split not in (None, UNSPLIT):
        raise UserError(f"{data} is not split, so it has no '{split}' split. Leave out --split to score all of it.")
    if name == UNSPLIT:
        say("The data is not split, so all of it is scored. If the model was trained on it, the figures are too high.")
    for note in dataset.notes:
        say(note)
    _compare_classes(model, dataset.categories, chosen)
    say(f"Evaluating {len(chosen)} images of the '{name}' split on {model.hardware}.")

    results = detect_split(model, chosen, dataset.categories)
    metrics = coco_metrics(chosen, dataset.categories, results)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        write_metrics(folder, metrics)
        _write_results(folder / "results.json", results, chosen, dataset.categories)
    return metrics


def detect_split(model: Model, split: Split, categories: Sequence[Category]) -> Results:
    """Every detection, however weak, whose class is among `categories` by name."""
    label_of = {category.name: label for label, category in enumerate(categories)}
    columns = []
    with progress("Evaluating") as update:
        for index, found in enumerate(model.stream(map(split.path, range(len(split))), 0, all_labels=True)):
            labels = np.array([label_of.get(name, -1) for name in found.names], np.int64)
            columns.append([c[labels >= 0] for c in (np.full(len(found), index), labels, found.boxes, found.scores)])
            update((index + 1) / len(split), f"{index + 1}/{len(split)} images")
    images, labels, boxes, scores = map(np.concatenate, zip(*columns, strict=True))
    return Results(images, labels, boxes.astype(np.float64), scores.astype(np.float64))


def _compare_classes(model: Model, categories: Sequence[Category], split: Split) -> None:
    known = [category.name for category in model.categories]
    labelled = [categories[label].name for label in np.unique(split.labels)]
    unknown = [name for name in labelled if name not in known]
    if labelled and unknown == labelled:
        raise UserError(
            f"The model knows none of the data's classes. It has {listing(known)}; the data has {listing(labelled)}. "
            "Classes are matched by name: rename them in the data, or train a model on it."
        )
    if unknown:
        say(f"The model lacks these classes, which therefore score 0: {listing(unknown)}.")


def _write_results(path: Path, results: Results, split: Split, categories: Sequence[Category]) -> None:
    image_ids, names = split.image_ids.tolist(), [split.path(index).name for index in range(len(split))]
    columns = results.images, results.labels, corners_to_xywh(results.boxes), results.scores
    rows = [
        {
            "image_id": image_ids[i],
            "file_name": names[i],
            "category_id": categories[label].id,
            "bbox": box,
            "score": score,
        }
        for i, label, box, score in zip(*(column.tolist() for column in columns), strict=True)
    ]
    write_atomically(path, json.dumps(rows).encode())
