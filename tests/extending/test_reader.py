"""The reader in docs/extending.md, installed as the page says."""

import re
from pathlib import Path
from types import ModuleType

import pytest
from PIL import Image

from vision.data.dataset import open_dataset
from vision.data.formats.recognition import READERS
from vision.errors import UserError

PAGE = Path(__file__).parents[2] / "docs/extending.md"
ROWS = "image,split,class,x1,y1,x2,y2\na.png,train,dog,1,2,11,22\nb.png,train,,,,,\nc.png,valid,cat,3,4,13,24\n"


@pytest.fixture
def labels(tmp_path, monkeypatch):
    reader = ModuleType("reader")
    exec(re.findall("```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[-1], vars(reader))
    monkeypatch.setitem(READERS, "csv", reader)
    for name in "abc":
        Image.new("RGB", (32, 32)).save(tmp_path / f"{name}.png")
    (tmp_path / "labels.csv").write_text(ROWS)
    return tmp_path / "labels.csv"


def test_it_reads_boxes_classes_and_splits(labels):
    dataset = open_dataset(labels.parent)
    assert [(one.id, one.name) for one in dataset.categories] == [(1, "cat"), (2, "dog")]
    read = {name: (len(split), split.boxes.tolist()) for name, split in dataset.splits.items()}
    assert read == {"train": (2, [[1, 2, 11, 22]]), "val": (1, [[3, 4, 13, 24]])}


def test_of_two_files_the_named_one_is_read(labels):
    labels.with_name("earlier.csv").write_text(ROWS.replace("dog", "wolf"))
    assert open_dataset(labels).categories[1].name == "dog"
    with pytest.raises(UserError, match=r"several label files: .*earlier.csv, .*labels.csv"):
        open_dataset(labels.parent)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("valid", "dev", "a split that is not known: 'dev'"),
        ("13", "wide", "line 4: 'wide' is not a finite number"),
        ("b.png", "absent.png", "absent.png"),
        ("image,", "file,", "No labels were found .* COCO, Pascal VOC, YOLO or CSV dataset"),
    ],
)
def test_faults_are_explained(labels, old, new, message):
    labels.write_text(ROWS.replace(old, new))
    with pytest.raises(UserError, match=message):
        open_dataset(labels.parent)
