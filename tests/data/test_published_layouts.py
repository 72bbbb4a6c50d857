"""Datasets as their publishers ship them, with their leftovers and gaps."""

import shutil

import numpy as np
import pytest
from pycocotools import mask

CAT, DOG = ("cat", 10, 5, 30, 20), ("dog", 50, 10, 20, 30)
NAMES = "names: [cat, dog]\n"


def held_back(files, name=""):
    return sorted(file.name for file in files.open(name, splits=["train", "val"]).test_files)


def test_a_few_label_files_without_images_are_leftovers(files):
    files.dataset("YOLO", {"train": {"a": [CAT], "b": [DOG]}})
    for stem in ("x", "y"):
        files.yolo(f"labels/train/{stem}.txt", [CAT])
    assert len(files.boxes()["train"]) == 2 and "match no image: 2" in files.notes()
    files.yolo("labels/train/z.txt", [CAT])
    assert "z.txt is missing" in files.refusal()


def test_a_misnamed_label_file_is_no_leftover(files):
    files.dataset("YOLO", {"train": {"a": [CAT], "b": [DOG]}})
    (files.root / "labels/train/b.txt").rename(files.root / "labels/train/b.jpg.txt")
    assert "b.jpg.txt" in files.refusal()


def test_a_path_from_the_datasets_folder(files):
    files.images("datasets/pets/images/train/a.jpg", "datasets/other/images/train/a.jpg")
    files.yolo("datasets/pets/labels/train/a.txt", [CAT])
    files.text("pets.yaml", "path: pets\ntrain: images/train\n" + NAMES)
    assert files.boxes("pets.yaml") == {"train": {"datasets/pets/images/train/a.jpg": [CAT]}}


@pytest.mark.parametrize("raw", ["10,5,30,20,1,1,0,0", "0 10 5 30 20", "cat 10 5 40 25"])
def test_raw_labels_beside_converted_ones(files, raw):
    files.images("train/images/a.jpg")
    files.yolo("train/labels/a.txt", [CAT])
    files.text("train/annotations/a.txt", raw)
    files.text("classes.txt", "cat")
    assert files.boxes() == {"train": {"train/images/a.jpg": [CAT]}}
    assert "train/annotations" in files.notes() and "match no image" not in files.notes()


def test_the_years_of_a_devkit_are_joined(files):
    for year, lists in (("VOC2007", {"train": "a", "val": "b", "test": "c"}), ("VOC2012", {"trainval": "a"})):
        for split, stem in lists.items():
            files.images(f"{year}/JPEGImages/{stem}.jpg")
            files.voc(f"{year}/Annotations/{stem}.xml", [CAT if year == "VOC2007" else DOG])
            files.text(f"{year}/ImageSets/Main/{split}.txt", stem)
    assert files.boxes()["train"] == {"VOC2007/JPEGImages/a.jpg": [CAT], "VOC2012/JPEGImages/a.jpg": [DOG]}
    assert held_back(files) == ["c.jpg"]


@pytest.mark.parametrize("point", ["<pt><x>{1}</x><y>{2}</y></pt>", "<x{0}>{1}</x{0}><y{0}>{2}</y{0}>"])
def test_voc_polygons(files, point):
    points = "".join(point.format(index, *xy) for index, xy in enumerate([(20, 5), (40, 10), (10, 25)], 1))
    files.images("a.jpg")
    files.text("a.xml", f"<annotation><object><name>cat</name><polygon>{points}</polygon></object></annotation>")
    assert files.boxes() == {"all": {"a.jpg": [CAT]}}


def test_coco_masks_without_boxes(files):
    pixels = np.zeros((50, 100), np.uint8, order="F")
    pixels[5:25, 10:40] = 1
    runs = [505, *[20, 30] * 29, 20, 3025]
    files.images("a.jpg")

    def write(counts):
        rle = {"bbox": [], "segmentation": {"size": [50, 100], "counts": counts}}
        files.coco("labels.json", {"a.jpg": [CAT]}, edit=lambda content: content["annotations"][0].update(rle))

    for counts in (mask.encode(pixels)["counts"].decode(), runs):
        write(counts)
        assert files.boxes() == {"all": {"a.jpg": [CAT]}}
    for counts in (runs[:-1], "~é", "o" * 40):
        write(counts)
        assert "annotations[0]" in files.refusal()


def test_lvis_names_images_by_url(files):
    def edit(content):
        for image in content["images"]:
            image["coco_url"] = "http://images.example.org/" + image.pop("file_name")

    files.images("train2017/a.jpg", "val2017/b.jpg")
    files.coco("lvis_v1_val.json", {"train2017/a.jpg": [CAT], "val2017/b.jpg": [DOG]}, edit=edit)
    assert files.boxes() == {"val": {"train2017/a.jpg": [CAT], "val2017/b.jpg": [DOG]}}


@pytest.mark.parametrize("beside", ["README.txt", "classes.txt"])
@pytest.mark.parametrize(
    ("name", "content", "format"),
    [
        ("boxes.csv", "filename,class,xmin,ymin,xmax,ymax\na.jpg,cat,1,2,3,4", "CSV"),
        ("label_2/a.txt", "Van 0.00 0 0.10 10 8 40 28 1.9 1.8 4.5 2.0 1.6 20.0 0.2", "KITTI"),
        ("labels/a.txt", "Van 0.00 0 0.10 10 8 40 28 1.9 1.8 4.5 2.0 1.6 20.0 0.2", "KITTI"),
        ("labelTxt/a.txt", "imagesource:GoogleEarth\ngsd:0.1\n1 1 9 1 9 9 1 9 plane 0", "DOTA"),
        ("annotations/a.txt", "10,8,30,20,1,1,0,0", "VisDrone"),
        ("gt/gt.txt", "1,1,912,484,97,109,0,7,1", "MOT"),
        ("_annotations.txt", "a.jpg 10,8,40,28,0", "image names and boxes"),
    ],
)
def test_other_formats_are_named(files, name, content, format, beside):
    files.images("images/a.jpg")
    files.text(name, content)
    files.text(beside, "cat")
    message = files.refusal()
    assert name in message and format in message and "not read" in message


@pytest.mark.parametrize("pool", ["train", "val"])
def test_test_images_are_listed_as_far_as_they_are_there(files, format, pool):
    files.dataset(format, {pool: {"a": [CAT]}, "test": {"t": [CAT], "u": [CAT]}})
    next(files.root.rglob("u.jpg")).unlink()
    assert held_back(files) == ["t.jpg"]
    next(files.root.rglob("t.jpg")).unlink()
    assert held_back(files) == [] and list(files.open().splits) == [pool]


@pytest.mark.parametrize("format", ["COCO", "YOLO"])
def test_a_training_image_does_not_stand_in_for_a_test_image(files, format):
    files.dataset(format, {"train": {"a": [CAT]}, "test": {"a": [DOG], "b": [DOG]}})
    shutil.rmtree(next(files.root.rglob("b.jpg")).parent)
    assert held_back(files) == [] and list(files.open().splits) == ["train"]


def test_a_list_of_test_images_that_were_never_downloaded(files):
    files.dataset("YOLO", {"train": {"a": [CAT]}})
    files.text("data.yaml", "train: images/train\ntest: test-dev.txt\n" + NAMES)
    files.text("test-dev.txt", "./images/test/a.jpg")
    assert list(files.open().splits) == ["train"] and "Images of 'test' that are not there" in files.notes()
    assert "is missing" in files.refusal(splits=["test"])


def test_a_test_folder_without_labels(files, format):
    files.dataset(format, {"train": {"a": [CAT]}})
    files.images("test/t.jpg")
    assert held_back(files) == ["t.jpg"]


def test_a_test_split_in_several_files(files):
    files.dataset("COCO", {"train": {"a": [CAT]}, "test": {"t": [CAT]}})
    files.images("test2017/u.jpg")
    files.text("annotations/test_hard.json", '{"images": [{"id": 1, "file_name": "u.jpg"}]}')
    assert held_back(files) == ["t.jpg", "u.jpg"]

    files = files.fresh()
    files.dataset("Pascal VOC", {"train": {"a": [CAT]}, "test1": {"t": [CAT]}, "test2": {"u": [CAT]}})
    assert held_back(files) == ["t.jpg", "u.jpg"]
