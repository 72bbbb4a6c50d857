import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from vision.data.records import Split
from vision.evaluation.coco import coco_metrics
from vision.evaluation.results import Results
from vision.structures import Category

CATEGORIES = [Category(0, "a"), Category(23, "b")]


def random_split(rng, counts, crowds=0.0):
    corner, size = rng.uniform(0, 200, (sum(counts), 2)), rng.uniform(5, 150, (sum(counts), 2))
    return Split(
        paths=np.array([b"x"] * len(counts)),
        inputs=np.array([[b"x"]] * len(counts)),
        digests=np.arange(len(counts)),
        times=np.full(len(counts), ""),
        occluded=np.zeros(len(size), bool),
        image_ids=rng.permutation(len(counts)) * 7,
        sizes=np.full((len(counts), 2), 400),
        starts=np.cumsum([0, *counts]),
        boxes=np.hstack([corner, corner + size]),
        labels=rng.integers(2, size=len(size)),
        areas=size.prod(1) * 0.8,
        ignored=rng.random(len(size)) < crowds,
    )


def perfect(split):
    return Results(split.owners(), split.labels, split.boxes, np.full(len(split.boxes), 0.5))


def records(split, images, labels, boxes, **columns):
    return [
        {
            "image_id": int(split.image_ids[image]),
            "category_id": CATEGORIES[label].id,
            "bbox": [*box[:2], *(box[2:] - box[:2])],
        }
        | {name: column[row] for name, column in columns.items()}
        for row, (image, label, box) in enumerate(zip(images, labels, boxes, strict=True))
    ]


@given(st.integers(0, 2**31), st.lists(st.integers(0, 8), min_size=1, max_size=5).filter(sum))
def test_all_twelve_numbers_equal_pycocotools(seed, counts):
    split = random_split(rng := np.random.default_rng(seed), counts, crowds=0.2)
    picks = rng.integers(len(split.boxes), size=30)
    boxes, tied_scores = split.boxes[picks] + rng.uniform(-2, 2, (30, 4)), rng.integers(1, 6, 30) / 5
    results = Results(split.owners()[picks], split.labels[picks] ^ (rng.random(30) < 0.2), boxes, tied_scores)

    truth, ids = COCO(), range(1, len(split.boxes) + 1)
    truth.dataset = {
        "info": {},
        "images": [{"id": int(i)} for i in split.image_ids],
        "categories": [vars(category) for category in CATEGORIES],
        "annotations": records(
            split, split.owners(), split.labels, split.boxes, id=ids, area=split.areas, iscrowd=split.ignored
        ),
    }
    truth.createIndex()
    oracle = COCOeval(
        truth, truth.loadRes(records(split, results.images, results.labels, boxes, score=tied_scores)), "bbox"
    )
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    *numbers, _ = coco_metrics(split, CATEGORIES, results).values()
    assert [-1 if number is None else number for number in numbers] == pytest.approx(oracle.stats, abs=1e-9)


def test_truth_scores_one_while_nothing_and_nan_score_zero():
    split = random_split(np.random.default_rng(0), [3, 4])
    truth = perfect(split)
    assert coco_metrics(split, CATEGORIES, truth)["AP"] == pytest.approx(1)
    assert coco_metrics(split, CATEGORIES, Results(*(column[:0] for column in vars(truth).values())))["AP"] == 0
    assert (
        coco_metrics(split, CATEGORIES, Results(truth.images, truth.labels, truth.boxes * np.nan, truth.scores))["AP"]
        == 0
    )


def test_detections_on_an_empty_image_lower_ap():
    split = random_split(np.random.default_rng(0), [3, 0])
    extra = [1], split.labels[:1], split.boxes[:1], [0.9]
    results = Results(*map(np.concatenate, zip(vars(perfect(split)).values(), extra, strict=True)))
    assert coco_metrics(split, CATEGORIES, results)["AP"] < 0.9
