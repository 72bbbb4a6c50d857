"""Public datasets and labelling tools' exports, from the folder that VIPER_DATA names."""

import json

import pytest

from vision.data.dataset import open_dataset
from vision.errors import UserError


def test_exports(shared_data):
    for name, expected in json.loads((shared_data / "exports/expected.json").read_text()).items():
        if "message_names" in expected:
            with pytest.raises(UserError) as caught:
                open_dataset(shared_data / "exports" / name)
            assert all(file in str(caught.value) for file in expected["message_names"]), name
            continue
        dataset = open_dataset(shared_data / "exports" / name)
        found = {split.path(index).name: [] for split in dataset.splits.values() for index in range(len(split))}
        for split in dataset.splits.values():
            for owner, label, (x1, y1, x2, y2) in zip(split.owners(), split.labels, split.boxes, strict=True):
                found[split.path(owner).name].append([dataset.categories[label].name, x1, y1, x2 - x1, y2 - y1])
        boxes = {file: [pytest.approx(box, abs=1) for box in boxes] for file, boxes in expected["boxes"].items()}
        assert found == boxes, name


@pytest.mark.parametrize(
    ("name", "classes", "train", "val", "val_boxes", "folder"),
    [
        ("bccd", 3, 205, 87, 1138, "JPEGImages"),
        ("aquarium", 7, 448, 127, 909, "images"),
        ("coco_mini", 80, 40, 206, 1786, "val2017"),
        ("msrs", 3, 291, 100, 407, "visible"),
    ],
)
def test_public_sets(shared_data, name, classes, train, val, val_boxes, folder):
    dataset = open_dataset(shared_data / name)
    assert len(dataset.categories) == classes
    assert {name: len(split) for name, split in dataset.splits.items()} == {"train": train, "val": val}
    assert len(dataset.splits["val"].boxes) == val_boxes
    assert {dataset.splits["val"].path(index).parent.name for index in range(val)} == {folder}
