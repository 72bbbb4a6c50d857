"""Write a dataset, as it was understood, into one COCO file."""

import json
import os
from pathlib import Path
from typing import Any

from vision.atomic import write_atomically
from vision.data.records import Dataset


def write_coco(dataset: Dataset, path: Path) -> None:
    """Images keep their ids unless two splits share one. Their names are relative to the dataset's folder."""
    own = [key for split in dataset.splits.values() for key in split.image_ids.tolist()]
    ids = iter(own if len(set(own)) == len(own) else range(1, len(own) + 1))
    images, objects = list[dict[str, Any]](), list[dict[str, Any]]()
    for name, split in dataset.splits.items():
        for index in range(len(split)):
            (width, height), rows = split.size(index), split.rows(index)
            file = Path(os.path.relpath(split.path(index), dataset.root)).as_posix()
            image = {"id": next(ids), "file_name": file, "width": width, "height": height, "split": name}
            images.append(image | {"time": str(split.times[index])} if split.times[index] else image)
            columns = (
                one[rows].tolist() for one in (split.boxes, split.labels, split.areas, split.ignored, split.occluded)
            )
            for (left, top, right, bottom), label, area, ignored, occluded in zip(*columns, strict=True):
                where = {"id": len(objects) + 1, "image_id": image["id"], "category_id": dataset.categories[label].id}
                box = {"bbox": [left, top, right - left, bottom - top], "area": area, "iscrowd": int(ignored)}
                objects.append(where | box | ({"occlusion": 2} if occluded else {}))
    categories = [{"id": category.id, "name": category.name} for category in dataset.categories]
    content = {"info": {}, "images": images, "annotations": objects, "categories": categories}
    write_atomically(path, json.dumps(content).encode())
