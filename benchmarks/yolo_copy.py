"""A dataset in the layout of Roboflow's YOLO exports, which both rfdetr and ultralytics read."""

from pathlib import Path

import numpy as np
import yaml

from vision.data.records import Dataset, Split


def write_yolo_copy(dataset: Dataset, folder: Path) -> None:
    """The images are links, named so that they sort in their split's order. Ignore regions are left out."""
    _write_split(dataset.splits["train"], folder / "train")
    _write_split(dataset.splits["val"], folder / "valid")
    names = [category.name for category in dataset.categories]
    (folder / "data.yaml").write_text(yaml.safe_dump({"train": "train/images", "val": "valid/images", "names": names}))


def _write_split(split: Split, folder: Path) -> None:
    (folder / "images").mkdir(parents=True)
    (folder / "labels").mkdir()
    for index in range(len(split)):
        image, rows = split.path(index), split.rows(index)
        (folder / "images" / f"{index:08}{image.suffix}").symlink_to(image.absolute())
        kept = ~split.ignored[rows]
        corners = split.boxes[rows][kept] / np.tile(split.size(index), 2)
        low, high = corners[:, :2], corners[:, 2:]
        lines = np.column_stack([split.labels[rows][kept], (low + high) / 2, high - low])
        np.savetxt(folder / "labels" / f"{index:08}.txt", lines, fmt="%d %.6f %.6f %.6f %.6f")
