"""Labels and files that could be misread, or passed over, without a word."""

import json
import shutil

import pytest
from PIL import Image

import vision
from vision.data.checks.findings import findings
from vision.data.formats.coco_writer import write_coco
from vision.structures import Layout, Sizing
from vision.visualization.overview import describe

CAT, DOG = ("cat", 10, 5, 30, 20), ("dog", 50, 10, 20, 30)
NAMES = "names: [cat, dog]\n"


def names(dataset, split):
    return [dataset.splits[split].path(index).name for index in range(len(dataset.splits[split]))]


@pytest.mark.parametrize(
    "settings",
    [
        "path: {0}\ntrain: images/train\n",
        "train: {0}/images/train\n",
        "path: {0}\ntrain: .\n",
        "path: {0}\ntrain: list.txt\n",
        "train: list.txt\n",
    ],
)
def test_a_copy_reads_its_own_labels(files, settings):
    files.images("first/images/train/a.jpg")
    files.yolo("first/labels/train/a.txt", [CAT])
    files.text("first/data.yaml", settings.format(files.root / "first") + NAMES)
    files.text("first/list.txt", f"{files.root}/first/images/train/a.jpg")
    shutil.copytree(files.root / "first", files.root / "copy")
    files.yolo("copy/labels/train/a.txt", [DOG])
    assert files.boxes("copy") == {"train": {"copy/images/train/a.jpg": [DOG]}}
    assert files.boxes("first") == {"train": {"first/images/train/a.jpg": [CAT]}}


def test_absolute_paths_that_are_meant(files):
    for name, box in (("A", CAT), ("B", DOG)):
        files.images(f"{name}/images/train/a.jpg")
        files.yolo(f"{name}/labels/train/a.txt", [box])
    files.text("A/data.yaml", f"train: [{files.root}/A/images/train, {files.root}/B/images/train]\n{NAMES}")
    assert files.boxes("A")["train"] == {"A/images/train/a.jpg": [CAT], "B/images/train/a.jpg": [DOG]}
    files.text("configs/b.yaml", f"path: {files.root}/B\ntrain: images/train\n{NAMES}")
    assert files.boxes("configs/b.yaml")["train"] == {"B/images/train/a.jpg": [DOG]}


def test_repeated_boxes_are_dropped_also_for_scoring(files, format):
    files.dataset(format, {"val": {"a": [CAT, DOG, CAT, DOG, CAT], "b": [CAT]}})
    assert list(files.boxes()["val"].values()) == [[CAT, DOG], [CAT]]
    assert "Repeated boxes dropped from 'val': 3 (a.jpg)" in files.notes()
    ids = {category.name: category.id for category in files.open().categories}
    perfect = [("a.jpg", CAT), ("a.jpg", DOG), ("b.jpg", CAT)]
    rows = [{"file_name": file, "category_id": ids[box[0]], "bbox": box[1:], "score": 1} for file, box in perfect]
    found = files.text(".found.json", json.dumps(rows))
    for data in (files.root, *files.root.glob("annotations/*.json")):
        assert vision.evaluate_results(found, data)["AP"] == pytest.approx(1)


def test_twin_boxes_and_similar_names_are_noted(files, format):
    boxes = [CAT, ("dog", *CAT[1:]), DOG, ("dog", 50.1, 10, 20, 30), ("Cat", 1, 1, 9, 9), ("dog\u200b", 80, 1, 9, 9)]
    classes = ["cat", "dog", "Cat", "dog\u200b"]
    files.dataset(format, {"train": {"a": boxes}}, classes)
    if format == "YOLO":
        files.text("data.yaml", f"names: [{', '.join(classes)}]")
    assert [box[0] for boxes in files.boxes()["train"].values() for box in boxes][-2:] == ["Cat", "dog"]
    for words in ("cat and dog in a.jpg", "nearly repeat another: 1", "'Cat'", "'dog\\u200b' is 'dog'"):
        assert words in files.notes()


def test_thin_boxes_are_noted(files):
    files.dataset("COCO", {"train": {"wire": [("cat", 5, 5, 90, 0.25)]}}, ["cat"])
    dataset = files.open()
    (note,) = findings(dataset.splits, dataset.categories, Sizing(448), 100)
    assert "too thin" in note and "wire.jpg" in note
    assert not findings(dataset.splits, dataset.categories, Sizing(1024), 100)


@pytest.mark.parametrize("format", ["COCO", "Pascal VOC"])
def test_class_names_in_the_config_are_refused_outside_yolo(files, format):
    files.dataset(format, {"train": {"a": [CAT, DOG]}})
    assert "Remove data.classes" in files.refusal(layout=Layout(classes=["cat"]))


def test_labels_on_rotated_images_are_noted_unless_a_size_vouches_for_them(files, format):
    files.dataset(format, {"train": {"side": [CAT], "over": [CAT], "plain": [CAT]}})
    for stem, orientation, size in (("side", 6, (50, 100)), ("over", 3, (100, 50))):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.new("RGB", size).save(next(files.root.rglob(f"{stem}.jpg")), exif=exif)
    for notes in (files.notes(), files.notes()):  # the second time from the cache
        assert "over.jpg" in notes and "plain.jpg" not in notes and ("side.jpg" in notes) == (format == "YOLO")


def test_wide_and_tall_images_are_two_sizes(files):
    files.dataset("YOLO", {"train": {"a": [CAT], "b": [CAT]}})
    files.images("images/train/b.jpg", size=(50, 100))
    assert "2 images of 50x100 and 100x50" in list(describe(files.open()))[1]


@pytest.mark.parametrize("format", ["Pascal VOC", "YOLO"])
def test_our_own_pictures_are_no_training_images(files, format):
    files.images("a.jpg", "bare.jpg", "a.jpg.boxes.jpg", "a.jpg.attention.jpg", "labels.jpg", "augmented.jpg")
    files.images("predictions.jpg", "curves.png", "out/bare.jpg.boxes.jpg")
    for name, content in (("log.jsonl", "{}"), ("detections.json", "[]"), ("labels.txt", "cat")):
        files.text(name, content)
    files.yolo("a.txt", [CAT]) if format == "YOLO" else files.voc("a.xml", [CAT])
    assert files.boxes() == {"all": {"a.jpg": [CAT], "bare.jpg": []}}
    assert "drew them: 6" in files.notes()
    (files.root / "log.jsonl").unlink()
    assert "curves.png" in files.boxes()["all"]


def test_images_of_an_unread_kind_are_named(files, format):
    files.dataset(format, {"train": {"a": [CAT], "b": [CAT]}})
    image = next(files.root.rglob("b.jpg"))
    for name in ("a.cr2", "spare.jxl"):
        image.with_name(name).write_bytes(b"pixels")
    assert names(files.open(), "train") == ["a.jpg", "b.jpg"]
    assert "spare.jxl" in files.notes() and "a.cr2" not in files.notes()
    image.rename(image.with_suffix(".jxl"))
    for labels in files.root.rglob("*.json"):
        labels.write_text(labels.read_text().replace("b.jpg", "b.jxl"))
    assert "b.jxl is a kind of image that is not read" in files.refusal() and "missing" not in files.refusal()


def test_a_voc_box_with_equal_corners_is_one_pixel_wide(files):
    lines = [("cat", 10, 5, 0, 20), ("cat", 10, 5, 30, 0), ("cat", 100, 5, 0, 20), ("cat", 0, 0, 0, 0), DOG]
    files.dataset("Pascal VOC", {"train": {"a": lines}})
    expected = [("cat", 10, 5, 1, 20), ("cat", 10, 5, 30, 1), ("cat", 99, 5, 1, 20), DOG]
    assert files.boxes()["train"]["JPEGImages/a.jpg"] == expected


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_one_encoding_serves_every_text_file(files, format, encoding):
    box = ("纸箱", *CAT[1:])
    files.dataset(format, {"train": {"货架": [box]}}, ["纸箱"])
    expected = files.boxes()
    for path in files.root.rglob("*.*"):
        if path.suffix != ".jpg":
            text = path.read_text("utf-8")
            text = json.dumps(json.loads(text), ensure_ascii=False) if path.suffix == ".json" else text
            path.write_text(
                f'<?xml version="1.0" encoding="{encoding}"?>{text}' if path.suffix == ".xml" else text, encoding
            )
    assert files.boxes(layout=Layout(encoding=encoding)) == expected
    assert "data.encoding" in files.refusal()
    assert "data.encoding is 'hex'" in files.refusal(layout=Layout(encoding="hex"))


def test_difficult_boxes_survive_the_way_to_coco(files):
    files.images("a.jpg", "b.jpg")
    files.voc("a.xml", [CAT], extra="<difficult>1</difficult>")
    files.voc("b.xml", [CAT])
    write_coco(files.open(), files.root / "whole.json")
    split = files.open("whole.json").splits["all"]
    assert split.difficult.tolist() == split.ignored.tolist() == [True, False]


def test_to_coco_replaces_only_its_own_output(cli, files):
    other = files.coco("mine.json", {"a.jpg": [DOG]})
    before, data = other.read_bytes(), files.fresh()
    data.dataset("YOLO", {"train": {"a": [CAT]}})
    code, printed = cli("check_data", data.root, "--to-coco", other)
    assert code == 2 and "mine.json exists" in printed and other.read_bytes() == before
    write_coco(data.open(), ours := files.root / "ours.json")
    data.yolo("labels/train/a.txt", [CAT, DOG])
    write_coco(data.open(), ours)
    assert len(json.loads(ours.read_text())["annotations"]) == 2
