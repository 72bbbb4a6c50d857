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


def test_a_missing_frame_is_not_replaced_by_its_namesake_in_another_sequence(files):
    files.images("seq1/1.jpg", "seq2/2.jpg")
    files.coco("train.json", {"seq1/1.jpg": [CAT]}), files.coco("val.json", {"seq2/1.jpg": [DOG], "seq2/2.jpg": [DOG]})
    assert "seq2/1.jpg, in val.json, is missing" in files.refusal()


def test_a_folder_named_for_the_class_mask_is_no_folder_of_masks(files):
    for name, box in (("mask/1", CAT), ("no_mask/1", DOG)):
        files.images(f"{name}.jpg"), files.yolo(f"{name}.txt", [box])
    files.text("classes.txt", "cat\ndog")
    assert files.boxes() == {"all": {"mask/1.jpg": [CAT], "no_mask/1.jpg": [DOG]}}


@pytest.mark.parametrize("format", ["Pascal VOC", "YOLO"])
def test_lists_count_when_the_dataset_lies_further_down(files, format):
    for split, stem in (("train", "a"), ("val", "b")):
        files.images(f"unpacked/images/{stem}.jpg"), files.text(f"unpacked/{split}.txt", f"{stem}.jpg")
        files.voc(f"unpacked/labels/{stem}.xml", [CAT]) if format == "Pascal VOC" else files.yolo(
            f"unpacked/labels/{stem}.txt", [CAT]
        )
    assert {split: list(images) for split, images in names(files).items()} == {"train": ["a.jpg"], "val": ["b.jpg"]}


def test_darknets_own_list_of_names_counts(files):
    files.text("obj.data", "train = train.txt\nnames = data/mine.list"), files.text("train.txt", "a.jpg")
    files.text("mine.list", "cat\ndog"), files.text("coco.names", "person\nbicycle")
    files.images("a.jpg"), files.yolo("a.txt", [DOG])
    assert names(files) == {"train": {"a.jpg": [DOG]}}


def test_a_data_yaml_kept_apart_from_its_lists(files):
    (
        files.text("project/data.yaml", "path: ../set\ntrain: train.txt\nnames: [cat]"),
        files.text("set/train.txt", "./images/a.jpg"),
    )
    files.images("set/images/a.jpg"), files.yolo("set/labels/a.txt", [CAT])
    assert files.boxes("project/data.yaml") == {"train": {"set/images/a.jpg": [CAT]}}


def test_coco_with_its_panoptic_pictures(files):
    files.dataset("COCO", {"val": {"a": [CAT]}}), files.images("annotations/panoptic_val2017/a.png")
    assert files.boxes("annotations/instances_val2017.json") == {"val": {"val2017/a.jpg": [CAT]}}
