"""Write a dataset, as it was understood, into one COCO file."""

import json
import os
import re
from pathlib import Path
from typing import Any

from vision.data.records import Dataset, Split
from vision.errors import UserError
from vision.utils.atomic import write_atomically
from vision.utils.limits import read_start

_INFO = {"description": "Written by viper-detr check_data"}
_OUR_START = re.compile(  # version 0.1 left `info` empty
    rf'{{"info": ({re.escape(json.dumps(_INFO))}|{{}}), "images": \[{{"id": [^,]+, "file_name": "[^"]+", '
    r'"width": \d+, "height": \d+, "split": "(train|val|test|all)"'
)


def check_replaceable(path: Path) -> None:
    """Refuse a `path` that holds anything but an earlier output of `write_coco`."""
    if path.exists() and not (path.is_file() and _OUR_START.match(read_start(path, "utf-8"))):
        raise UserError(f"{path} exists, and check_data did not write it. Choose another --to-coco, or remove it.")


def write_coco(dataset: Dataset, path: Path) -> None:
    """Images keep their ids unless two splits share one. Their names are relative to the dataset's folder."""
    check_replaceable(path)
    own = [key for split in dataset.splits.values() for key in split.image_ids.tolist()]
    ids = iter(own if len(set(own)) == len(own) else range(1, len(own) + 1))
    images, objects = list[dict[str, Any]](), list[dict[str, Any]]()
    for name, split in dataset.splits.items():
        for index in range(len(split)):
            width, height = split.size(index)
            file = Path(os.path.relpath(split.path(index), dataset.root)).as_posix()
            image = {"id": next(ids), "file_name": file, "width": width, "height": height, "split": name}
            if split.times[index]:
                image["time"] = str(split.times[index])
            images.append(image)
            for row in range(split.starts[index], split.starts[index + 1]):
                category = dataset.categories[split.labels[row]]
                keys = {"id": len(objects) + 1, "image_id": image["id"], "category_id": category.id}
                objects.append(keys | _box(split, row))
    categories = [{"id": category.id, "name": category.name} for category in dataset.categories]
    content = {"info": _INFO, "images": images, "annotations": objects, "categories": categories}
    write_atomically(path, json.dumps(content).encode())


def _box(split: Split, row: int) -> dict[str, Any]:
    left, top, right, bottom = split.boxes[row].tolist()
    box = {"bbox": [left, top, right - left, bottom - top], "area": float(split.areas[row])}
    box["iscrowd"] = int(split.ignored[row])  # a difficult box too, as other tools know no other way to ignore one
    if split.difficult[row]:
        box["difficult"] = 1
    if split.occluded[row]:
        box["occlusion"] = 2
    return box
