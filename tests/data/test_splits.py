import pytest

from vision.data.splits import training_splits
from vision.errors import UserError

CAT = ("cat", 10, 5, 30, 20)


def test_a_validation_split_is_used_as_it_is(files):
    files.dataset("COCO", {"train": {"a": [CAT]}, "val": {"b": [CAT]}})
    dataset = files.open()
    train, val, notes = training_splits(dataset, seed=0, holdout=0.5)
    assert train is dataset.splits["train"] and val is dataset.splits["val"] and not notes


@pytest.mark.parametrize(("holdout", "count"), [(0.0, 1), (0.2, 2), (1.0, 9)])
def test_holdout(files, holdout, count):
    files.dataset("COCO", {"train": {f"{i}": [CAT] * (i < 2) for i in range(10)}, "test": {"t": [CAT]}})
    dataset, draws = files.open(), set()
    for seed in range(10):
        train, val, notes = training_splits(dataset, seed, holdout)
        assert sorted([*train.paths, *val.paths]) == sorted(dataset.splits["train"].paths)
        assert (len(val), len(val.boxes), len(train.boxes)) == (count, 1, 1)
        assert notes == [f"There is no validation split, so {count} of the 10 images are held out by seed {seed}."]
        assert val.paths.tolist() == training_splits(dataset, seed, holdout)[1].paths.tolist()
        draws.add(tuple(val.paths))
    assert len(draws) > 1


def test_the_only_boxes_go_to_training(files):
    files.dataset("COCO", {"train": {"a": [], "b": [CAT], "c": []}})
    train, _, notes = training_splits(files.open(), 0, 0.9)
    assert len(train.boxes) == 1 and "Only one image has boxes" in notes[1]


@pytest.mark.parametrize(
    ("splits", "cause"),
    [
        ({"train": {"a": [], "b": []}, "val": {"c": [CAT]}}, "no boxes to learn from"),
        ({"train": {"a": [CAT]}}, "one image"),
        ({"test": {"a": [CAT], "b": [CAT]}}, "only a test split"),
    ],
)
def test_data_that_cannot_train(files, splits, cause):
    files.dataset("COCO", splits)
    with pytest.raises(UserError, match=cause):
        training_splits(files.open(), 0, 0.2)
