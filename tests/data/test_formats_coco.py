import json

import numpy as np
import pytest
from pycocotools.coco import COCO

from vision.structures import Category

CAT, DOG = ("cat", 10, 5, 30, 20), ("dog", 50, 10, 20, 30)


def change(section, **values):
    return lambda content: content[section][0].update(values)


@pytest.mark.parametrize("ids", [(0, 1), (1, 2), (1, 23, 56)])
def test_categories_keep_their_ids(files, ids):
    files.images("a.jpg")
    files.coco("labels.json", {"a.jpg": [(f"c{key}", 1, 2, 3, 4) for key in ids[::-1]]}, {f"c{k}": k for k in ids})
    dataset = files.open()
    assert dataset.categories == [Category(key, f"c{key}") for key in ids]
    assert [dataset.categories[label].id for label in dataset.splits["all"].labels] == list(ids[::-1])


def test_splits_that_number_classes_differently_are_matched_by_name(files):
    files.images("train/a.jpg", "valid/a.jpg")
    files.coco("train/_annotations.coco.json", {"a.jpg": [CAT, DOG]}, {"cat": 1, "dog": 2})
    files.coco("valid/_annotations.coco.json", {"a.jpg": [DOG, ("fox", 1, 1, 5, 5)]}, {"dog": 1, "fox": 2})
    assert files.open().categories == [Category(1, "cat"), Category(2, "dog"), Category(3, "fox")]
    assert files.boxes()["val"] == {"valid/a.jpg": [DOG, ("fox", 1, 1, 5, 5)]}
    assert "dog is 2, fox is 3" in files.notes()
    assert list(files.open("valid/_annotations.coco.json").splits) == ["val"]


def test_agrees_with_pycocotools(files):
    random = np.random.default_rng(0)

    def scramble(content):
        for image in content["images"]:
            image["id"] *= 7
        for box in content["annotations"]:
            box.update(image_id=box["image_id"] * 7, area=random.uniform(1, 99), iscrowd=int(random.random() < 0.3))
        random.shuffle(content["annotations"])

    images = {
        f"{index}.jpg": [(random.choice(["cat", "dog"]), *random.uniform(1, 24, 4)) for _ in range(index % 4)]
        for index in range(12)
    }
    files.images(*images)
    oracle = COCO(files.coco("labels.json", images, {"cat": 17, "dog": 3}, scramble))
    dataset = files.open()
    split = dataset.splits["all"]
    assert split.image_ids.tolist() == oracle.getImgIds()
    for index, image_id in enumerate(oracle.getImgIds()):
        expected, rows = oracle.imgToAnns[image_id], split.rows(index)
        corners = [[x, y, x + w, y + h] for x, y, w, h in (box["bbox"] for box in expected)]
        assert split.boxes[rows].tolist() == corners
        assert split.areas[rows].tolist() == [box["area"] for box in expected]
        assert split.ignored[rows].tolist() == [box["iscrowd"] == 1 for box in expected]
        assert [dataset.categories[label].id for label in split.labels[rows]] == [b["category_id"] for b in expected]


@pytest.mark.parametrize(
    "edit",
    [
        change("annotations", image_id="1", category_id=1.0, bbox=["10", "5", "30", "20"], iscrowd="0", area=None),
        change("annotations", bbox=[], segmentation=[[10, 5, 20, 9, 15, 20], [40, 25, 30, 20, 35, 21]]),
        change("images", width=0, height=None),
        change("images", file_name="C:\\Users\\me\\upload\\A.JPG"),
        change("images", file_name="../../media/7/a.jpg"),
        lambda content: content["categories"].append(content["categories"][0]),
        lambda content: (content["images"][0].update(id="x7"), content["annotations"][0].update(image_id="x7")),
    ],
)
def test_loose_exports(files, edit):
    files.images("photos/a.jpg")
    files.coco("result.json", {"a.jpg": [CAT]}, edit=edit)
    assert files.boxes() == {"all": {"photos/a.jpg": [CAT]}}
    split = files.open().splits["all"]
    assert (split.ignored.tolist(), split.areas.tolist(), split.image_ids[0] in (1, "x7")) == ([False], [600], True)


def test_heading_category_is_dropped_but_unused_classes_stay(files):
    categories = [
        {"id": 0, "name": "cat", "supercategory": "none"},
        {"id": 1, "name": "cat", "supercategory": "cat"},
        {"id": 2, "name": "person", "supercategory": "person"},
    ]
    files.images("a.jpg")
    files.coco("labels.json", {"a.jpg": [CAT]}, edit=lambda content: content.update(categories=categories))
    assert files.open().categories == [Category(1, "cat"), Category(2, "person")]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (change("annotations", bbox=[1, 2, float("nan"), 4]), "annotations[0]: nan is not a finite number"),
        (change("annotations", bbox=[1, 2, 3, 4, 45]), "annotations[0]: 'bbox' should be"),
        (change("annotations", bbox=[0.1, 0.2, 0.3, 0.4]), "fractions"),
        (change("annotations", image_id=9), "no image has the id 9"),
        (change("annotations", category_id=0), "no category has the id 0"),
        (change("categories", id=2), "'cat' and 'dog' share the id 2"),
        (change("images", id=2), "a.jpg and b.jpg share the id 2"),
        (change("images", file_name="b.jpg"), "b.jpg is labelled twice"),
        (lambda content: content["annotations"][0].pop("image_id"), "'image_id' is missing"),
        (lambda content: content["images"].append(None), "images[2]"),
        (lambda content: content.pop("categories"), "no 'categories' list"),
    ],
)
def test_faults_are_named(files, edit, cause):
    files.images("a.jpg", "b.jpg")
    files.coco("labels.json", {"a.jpg": [CAT], "b.jpg": []}, edit=edit)
    assert cause in files.refusal()
    assert "labels.json" in files.refusal()


def test_results_and_other_tasks_are_not_annotations(files):
    files.text("val_results.json", json.dumps([{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 1}]))
    assert "results, not annotations" in files.refusal()
    files.dataset("COCO", {"val": {"a": [CAT]}})
    files.coco("annotations/person_keypoints_val2017.json", {"a.jpg": []})
    assert files.boxes() == files.boxes("annotations") == {"val": {"val2017/a.jpg": [CAT]}}
    assert "results, not annotations" in files.refusal("val_results.json")


@pytest.mark.parametrize("damage", [b"", b'{"info": {', "{}".encode("utf-16")])
def test_a_damaged_split_is_not_overlooked(files, damage):
    files.dataset("COCO", {"train": {"a": [CAT]}})
    files.text("annotations/instances_val2017.json", damage)
    assert "instances_val2017.json is not" in files.refusal()


def test_two_files_for_one_split(files):
    files.images("a.jpg")
    files.coco("v1.json", {"a.jpg": [CAT]})
    files.coco("v2.json", {"a.jpg": [DOG]})
    assert "v1.json, v2.json could each be" in files.refusal()
    assert files.boxes("v2.json") == {"all": {"a.jpg": [DOG]}}


def test_the_whole_set_beside_its_splits(files):
    files.images("a.jpg", "b.jpg")
    files.coco("annotations.json", {"a.jpg": [CAT], "b.jpg": [DOG]})
    files.coco("val.json", {"b.jpg": [DOG]})
    assert "the training split or the whole set" in files.refusal()
    files.coco("train.json", {"a.jpg": [CAT]})
    assert files.boxes() == {"train": {"a.jpg": [CAT]}, "val": {"b.jpg": [DOG]}}


@pytest.mark.parametrize(("own", "other"), [("visible", "thermal"), ("colour", "IR"), ("val", "train")])
def test_a_namesake_never_stands_in_for_an_image(files, own, other):
    files.images(f"{own}/a.jpg", f"{own}/b.jpg", f"{other}/a.jpg", f"{other}/b.jpg")
    files.coco("annotations/val.json", {"a.jpg": [CAT], "b.jpg": []})
    assert list(files.boxes()["val"]) == [f"{own}/a.jpg", f"{own}/b.jpg"]
    (files.root / own / "b.jpg").unlink()
    assert "b.jpg, in annotations/val.json, is missing" in files.refusal()


def test_two_images_of_one_name(files):
    files.images("monday/a.jpg", "tuesday/a.jpg")
    files.coco("labels.json", {"a.jpg": [CAT]})
    assert "could be monday/a.jpg or tuesday/a.jpg" in files.refusal()
    files.coco("labels.json", {"/srv/tuesday/a.jpg": [CAT]})
    assert files.boxes() == {"all": {"tuesday/a.jpg": [CAT]}}
