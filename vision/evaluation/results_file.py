"""Read any tool's detections, as COCO JSON or as KAIST's lines, and write ours."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import from_json

from vision.atomic import atomic_file
from vision.data.formats.coco import loose_id
from vision.data.formats.draft import collector_paused
from vision.data.formats.tree import portable, read_text
from vision.data.records import Dataset, Split
from vision.errors import UserError, listing
from vision.evaluation.results import Results, corners_to_xywh
from vision.folders import shortest_names
from vision.structures import Category

_ROWS_AT_ONCE = 10_000
_KAIST_TEST_IMAGES = 2252


@collector_paused()
def read_results(path: Path, dataset: Dataset, split: Split) -> Results:
    text = read_text(path)
    if not text.strip():
        raise UserError(f"{path} is empty. Write it again or, if nothing was detected, put [] in it.")
    if text.lstrip().startswith(("[", "{")):
        images, labels, boxes, scores = _from_json(text, path, dataset, split)
    else:
        images, labels, boxes, scores = _from_lines(text, path, dataset, split)
    return Results(images, labels, np.concatenate([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1), scores)


def write_results(path: Path, results: Results, split: Split, categories: Sequence[Category]) -> None:
    image_ids, names = split.image_ids.tolist(), shortest_names([split.path(index) for index in range(len(split))])
    with atomic_file(path) as file:
        file.write(b"[")
        for start in range(0, len(results), _ROWS_AT_ONCE):
            part = results[np.arange(start, min(start + _ROWS_AT_ONCE, len(results)))]
            columns = part.images, part.labels, corners_to_xywh(part.boxes), part.scores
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
            file.write(b", " * (start > 0) + json.dumps(rows)[1:-1].encode())
        file.write(b"]")


def _from_json(text: str, path: Path, dataset: Dataset, split: Split) -> tuple[np.ndarray, ...]:
    try:
        rows = from_json(text)
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Correct it there, or write it again.") from None
    try:
        rows = rows["annotations"] if isinstance(rows, dict) else rows
        # Only COCO labels give their images ids that another tool could know.
        by_name = bool(rows) and "file_name" in rows[0] and (dataset.format != "COCO" or "image_id" not in rows[0])
        images, classes = (
            [row[key] for row in rows] for key in ("file_name" if by_name else "image_id", "category_id")
        )
        boxes = np.array([row["bbox"] for row in rows], np.float64).reshape(len(rows), 4)
        scores = np.array([row["score"] for row in rows], np.float64).reshape(len(rows))
        image_of = _by_name(split) if by_name else _by_id(split, stems=dataset.format != "COCO")
        label_of: dict[int | str, int] = {category.id: label for label, category in enumerate(dataset.categories)}
        return (
            _indices(images, image_of, path, "images"),
            _indices(
                classes, lambda key: label_of.get(loose_id(key)), path, f"category ids (it has {listing(label_of)})"
            ),
            boxes,
            scores,
        )
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(
            f"{path} is not a list of COCO results ({cause}). Each needs image_id, category_id, score and "
            "bbox as [x, y, width, height]."
        ) from None


def _from_lines(text: str, path: Path, dataset: Dataset, split: Split) -> tuple[np.ndarray, ...]:
    """KAIST's results, which number the images from 1 in their order."""
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        if words := re.findall(r'[^\s,;"]+', line):
            try:
                image, x, y, width, height, score = map(float, words)
            except ValueError:
                raise UserError(
                    f"{path}, line {number}: {line!r:.60} is not image,x,y,width,height,score, nor is the file JSON."
                ) from None
            rows.append((image, x, y, width, height, score))
    if len(labels := np.unique(split.labels)) != 1:
        raise UserError(f"{path} names no classes, but the labels have {len(labels)}. Give COCO results instead.")
    if dataset.format != "COCO" and len(split) != _KAIST_TEST_IMAGES:
        raise UserError(f"{path} numbers KAIST's {_KAIST_TEST_IMAGES:,} test images, but the split has {len(split):,}.")
    table, ids = np.array(rows).reshape(-1, 6), split.image_ids.tolist()
    numbers = {key + 1: index for index, key in enumerate(ids)} if 0 in ids else {i + 1: i for i in range(len(ids))}
    images = _indices(table[:, 0].tolist(), numbers.get, path, "images")
    return images, np.full(len(table), labels[0]), table[:, 1:5], table[:, 5]


def _by_id(split: Split, stems: bool) -> Callable[[Any], int | None]:
    keys = [split.path(index).stem for index in range(len(split))] if stems else split.image_ids.tolist()
    index_of = _unique([loose_id(key) for key in keys])
    return lambda key: index_of.get(loose_id(key))


def _by_name(split: Split) -> Callable[[Any], int | None]:
    """A name with folders matches on its longest end that tells one image from the others."""
    parts = [split.path(index).parts for index in range(len(split))]
    tails = cache(lambda depth: _unique([own[-depth:] for own in parts]))

    def find(name: Any) -> int | None:
        given = portable(str(name)).parts
        ends = (given[start:] for start in range(len(given)))
        return next((tails(len(end))[end] for end in ends if end in tails(len(end))), None)

    return find


def _unique(keys: list[Any]) -> dict[Any, int]:
    counts = Counter(keys)
    return {key: index for index, key in enumerate(keys) if counts[key] == 1}


def _indices(keys: list[Any], find: Callable[[Any], int | None], path: Path, what: str) -> np.ndarray:
    found = {key: find(key) for key in dict.fromkeys(keys)}
    if unknown := [key for key, index in found.items() if index is None]:
        raise UserError(
            f"{path} has results for {what} that the labels lack: {listing(unknown)}. "
            "Check that both are of the same split, and number things alike."
        )
    return np.fromiter(map(found.__getitem__, keys), np.int64, len(keys))
