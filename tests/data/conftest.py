import json
import tempfile
from pathlib import Path

import pytest
from PIL import Image

from vision.data.dataset import open_dataset
from vision.errors import UserError


class Files:
    """Writes small datasets. Images are 100x50 unless told otherwise, and a box is (name, x, y, width, height)."""

    def __init__(self, root):
        self.root = root

    def fresh(self):
        return Files(Path(tempfile.mkdtemp(dir=self.root)))

    def text(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def images(self, *names, size=(100, 50)):
        for name in names:
            Image.new("RGB", size, "teal").save(self.text(name, b""))

    def coco(self, name, images, classes=None, edit=None, size=(100, 50)):
        """`images` maps file names to boxes and `classes` names to ids. `edit` may change the content."""
        classes = classes or {"cat": 1, "dog": 2}
        boxes = [(index, box) for index, boxes in enumerate(images.values(), 1) for box in boxes]
        content = {
            "images": [
                {"id": index, "file_name": file, "width": size[0], "height": size[1]}
                for index, file in enumerate(images, 1)
            ],
            "categories": [{"id": key, "name": label} for label, key in classes.items()],
            "annotations": [
                {"id": index, "image_id": image, "category_id": classes[label], "bbox": bbox}
                for index, (image, (label, *bbox)) in enumerate(boxes, 1)
            ],
        }
        if edit:
            edit(content)
        return self.text(name, json.dumps(content))

    def voc(self, name, boxes=(), size=(100, 50), filename="", extra=""):
        """`extra` goes into each <object>."""
        objects = "".join(
            f"<object><name>{label}</name>{extra}<bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
            f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>"
            for label, x, y, w, h in boxes
        )
        head = f"<filename>{filename}</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
        return self.text(name, f"<annotation>{head}{objects}</annotation>")

    def yolo(self, name, boxes=(), classes=("cat", "dog"), size=(100, 50)):
        width, height = size
        lines = [
            f"{classes.index(label)} {(x + w / 2) / width} {(y + h / 2) / height} {w / width} {h / height}\n"
            for label, x, y, w, h in boxes
        ]
        return self.text(name, "".join(lines))

    def dataset(self, format, splits, classes=("cat", "dog"), size=(100, 50)):
        """`splits` maps 'train' and 'val' to {image stem: boxes}. Each format gets its official layout."""
        for split, images in splits.items():
            folder = {"COCO": f"{split}2017", "Pascal VOC": "JPEGImages", "YOLO": f"images/{split}"}[format]
            self.images(*(f"{folder}/{stem}.jpg" for stem in images), size=size)
            if format == "COCO":
                named = {f"{stem}.jpg": boxes for stem, boxes in images.items()}
                ids = {name: index for index, name in enumerate(classes, 1)}
                self.coco(f"annotations/instances_{split}2017.json", named, ids, size=size)
            elif format == "Pascal VOC":
                self.text(f"ImageSets/Main/{split}.txt", "\n".join(images))
                for stem, boxes in images.items():
                    self.voc(f"Annotations/{stem}.xml", boxes, size)
            else:
                self.text("data.yaml", "".join(f"{s}: images/{s}\n" for s in splits) + f"names: {list(classes)}")
                for stem, boxes in images.items():
                    self.yolo(f"labels/{split}/{stem}.txt", boxes, classes, size)

    def open(self, name="", **options):
        return open_dataset(self.root / name, **options)

    def boxes(self, name="", **options):
        """{split: {image's path below the root: boxes}}."""
        dataset = self.open(name, **options)
        return {
            split_name: {
                split.path(index).relative_to(self.root).as_posix(): [
                    (dataset.categories[label].name, *(round(v, 6) for v in (x1, y1, x2 - x1, y2 - y1)))
                    for label, (x1, y1, x2, y2) in zip(split.labels[rows], split.boxes[rows].tolist(), strict=True)
                ]
                for index, rows in enumerate(map(split.rows, range(len(split))))
            }
            for split_name, split in dataset.splits.items()
        }

    def notes(self, name=""):
        return "\n".join(self.open(name).notes)

    def refusal(self, name="", **options):
        with pytest.raises(UserError) as caught:
            self.open(name, **options)
        return str(caught.value).replace(f"{self.root}/", "")


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@pytest.fixture(params=["COCO", "Pascal VOC", "YOLO"])
def format(request):
    return request.param
