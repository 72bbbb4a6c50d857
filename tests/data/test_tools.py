"""Datasets in the shapes that labelling tools export."""

import pytest

CAT, DOG = ("cat", 10, 5, 30, 20), ("dog", 50, 10, 40, 30)


def names(files):
    return {
        split: {path.rpartition("/")[2]: boxes for path, boxes in images.items()}
        for split, images in files.boxes().items()
    }


def test_cvat_coco(files):
    files.images("images/default/sub/a.jpg", "images/default/other/a.jpg")
    files.coco("annotations/instances_default.json", {"sub/a.jpg": [CAT], "other/a.jpg": [DOG]})
    assert files.boxes() == {"all": {"images/default/sub/a.jpg": [CAT], "images/default/other/a.jpg": [DOG]}}


def test_cvat_voc(files):
    files.images("JPEGImages/a.jpg", "SegmentationClass/a.png"), files.voc("Annotations/a.xml", [CAT], filename="a.jpg")
    files.text("ImageSets/Main/default.txt", "a\n"), files.text("ImageSets/Action/default.txt", "a\n")
    files.text("labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:1,2,3::\n")
    assert files.boxes() == {"all": {"JPEGImages/a.jpg": [CAT]}}


@pytest.mark.parametrize("lists", [["train.txt", "test.txt"], ["Train.txt", "Validation.txt"], ["one.txt", "two.txt"]])
def test_darknet_and_cvat_yolo(files, lists):
    files.text(
        "obj.data",
        f"classes = 2\r\ntrain  = data/{lists[0]}\r\nvalid = data/{lists[1]}\r\nnames = data/obj.names",
    )
    files.text("obj.names", "cat\r\ndog\r\n")
    for name, stem, box in zip(lists, "ab", (CAT, DOG), strict=True):
        (
            files.images(f"obj/{stem}.jpg"),
            files.yolo(f"obj/{stem}.txt", [box]),
            files.text(name, f"data/obj/{stem}.jpg\r\n"),
        )
    assert names(files) == {"train": {"a.jpg": [CAT]}, "val": {"b.jpg": [DOG]}}


def test_cvat_ultralytics(files):
    files.text("data.yaml", "Train: Train.txt\nnames:\n  0: cat\n  1: dog\npath: .\n")
    (
        files.text("Train.txt", "data/images/Train/a.jpg\n"),
        files.images("images/Train/a.jpg"),
        files.yolo("labels/Train/a.txt", [DOG]),
    )
    assert names(files) == {"train": {"a.jpg": [DOG]}}


@pytest.mark.parametrize(
    "written",
    [
        "/data/upload/3/0a1b2c3d-my cat.jpg",
        "/data/local-files/?d=photos%5Cmy%20cat.jpg",
        "https://example.org/my%20cat.jpg?key=a/b",
    ],
)
def test_label_studio_names(files, written):
    files.images("images/my cat.jpg"), files.coco("result.json", {written: [CAT]}, {"cat": 0})
    assert files.boxes() == {"all": {"images/my cat.jpg": [CAT]}}


def test_labelme_converters(files):
    coco, voc = files.fresh(), files.fresh()
    coco.images("JPEGImages/a.jpg", "Visualization/a.jpg")
    coco.coco("annotations.json", {"JPEGImages\\a.jpg": [CAT]}, {"_background_": 0, "cat": 1})
    (
        voc.images("JPEGImages/a.jpg", "AnnotationsVisualization/a.jpg"),
        voc.voc("Annotations/a.xml", [CAT], filename="a.jpg"),
    )
    voc.text("class_names.txt", "_background_\ncat")
    for one in (coco, voc):
        assert one.boxes() == {"all": {"JPEGImages/a.jpg": [CAT]}} and [c.name for c in one.open().categories] == [
            "cat"
        ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '{"version": "5", "shapes": [], "imagePath": "a.jpg"}'),
        ("via.json", '{"a.jpg1": {"filename": "a.jpg", "regions": []}}'),
        ("annotations.xml", '<annotations><image name="a.jpg"/></annotations>'),
    ],
)
def test_a_tools_own_format_is_refused_with_the_export_to_choose(files, name, content):
    files.images("a.jpg"), files.text(name, content)
    assert name in files.refusal() and "Export the labels as" in files.refusal()
