import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from vision.data.splits import training_splits
from vision.errors import UserError

CAT = ("cat", 10, 5, 30, 20)


def scene(seed, frame=0):
    """A smooth picture, over which the camera moves a pixel for each frame."""
    ground = np.random.default_rng(list(str(seed).encode())).integers(256, size=(4, 28, 3), dtype=np.uint8)
    return Image.fromarray(ground).resize((500, 50), Image.Resampling.BICUBIC).crop((frame, 0, frame + 100, 50))


def labelled(files, images, name="labels.json", boxes=lambda _: [CAT]):
    for file, image in images.items():
        image.save(files.text(file, b""))
    files.coco(name, {file: boxes(file) for file in images})
    return files.open()


def photos(numbers, pattern="IMG_{:04}.png"):
    return {pattern.format(number): scene(number) for number in numbers}


def names(split):
    return {split.path(index).name for index in range(len(split))}


def test_a_validation_split_is_used_as_it_is(files):
    labelled(files, photos([1]), "train.json")
    dataset = labelled(files, photos([2]), "val.json")
    splits = training_splits(dataset, 0.5)
    assert splits.train is dataset.splits["train"] and splits.val is dataset.splits["val"] and not splits.notes


@pytest.mark.parametrize("pattern", ["IMG_{:04}.png", "{}.png", "a{}_jpg.rf.0af3.png"])
def test_an_image_keeps_its_side_when_others_are_added(files, pattern):
    dataset = labelled(files, photos(range(300), pattern))
    pool, whole = dataset.splits["all"], training_splits(dataset, 0.15)
    assert 30 <= len(whole.val) <= 60 and len(whole.train) + len(whole.val) == 300
    for seed in range(3):
        fewer = pool.subset(np.random.default_rng(seed).permutation(300)[:100])
        splits = training_splits(replace(dataset, splits={"all": fewer}), 0.15)
        assert names(splits.val) == names(whole.val) & names(fewer)


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 999), st.integers(3, 12), st.integers(1, 3), st.floats(0.01, 0.99))
def test_both_sides_get_boxes_and_the_record_gives_the_same_split_again(files, first, count, with_boxes, share):
    images = photos(range(first, first + count))
    dataset = labelled(files.fresh(), images, boxes=lambda file: [CAT] * (file in list(images)[:with_boxes]))
    splits = training_splits(dataset, share)
    assert len(splits.train.boxes) and len(splits.val) and bool(len(splits.val.boxes)) == (with_boxes > 1)
    assert names(splits.train).isdisjoint(names(splits.val))
    again = training_splits(dataset, share, splits.record)
    assert (names(again.train), names(again.val)) == (names(splits.train), names(splits.val))


def test_a_models_record_holds_for_renamed_images_and_another_share(files):
    first = training_splits(labelled(files.fresh(), photos(range(40))), 0.15)
    second = training_splits(labelled(files.fresh(), photos(range(80), "new{}.png")), 0.4, first.record)
    assert set(first.val.digests) < set(second.val.digests) and set(first.train.digests) < set(second.train.digests)
    assert set(second.record.trained) == set(second.train.digests)


def test_what_the_starting_model_trained_on_is_never_validated_on(files):
    old = files.fresh()
    labelled(old, photos([1, 2]), "train.json")
    record = training_splits(labelled(old, photos([3]), "val.json"), 0.15).record
    labelled(files := files.fresh(), photos([3]), "train.json")
    splits = training_splits(labelled(files, photos([2, 4]), "val.json"), 0.15, record)
    assert names(splits.val) == {"IMG_0004.png"} and "IMG_0002.png" in splits.notes[0]
    assert len(splits.record.trained) == 3 and list(splits.record.held_out) == list(splits.val.digests)
    with pytest.raises(UserError, match="trained on every validation image"):
        training_splits(labelled(files, photos([1]), "val.json"), 0.15, record)
    with pytest.raises(UserError, match="trained on them all"):
        training_splits(labelled(files.fresh(), photos([1, 2])), 0.15, record)


@pytest.mark.parametrize("pattern", ["{}_{:03}.png", "{}/{:06}.png", "{}_mp4-{}_jpg.rf.1c.png"])
def test_short_clips_stay_whole(files, pattern):
    clips = [f"gate {letter}" for letter in "abcdefghijklmnopqrst"]
    images = {pattern.format(clip, 5 * frame): scene(clip, frame) for clip in clips for frame in range(6)}
    splits = training_splits(labelled(files, images), 0.2)
    train, val = (
        {clip for clip in clips if clip.encode() in b"".join(one.paths)} for one in (splits.train, splits.val)
    )
    assert train.isdisjoint(val) and 1 <= len(val) <= 8 and len(splits.train) + len(splits.val) == len(images)


@pytest.mark.parametrize("frames", [30, 260])
def test_one_video_is_cut_in_blocks_with_gaps_between(files, frames):
    splits = training_splits(labelled(files, {f"{frame}.png": scene(0, frame) for frame in range(frames)}), 0.15)
    train, val = (np.array([int(name[:-4]) for name in names(one)]) for one in (splits.train, splits.val))
    assert abs(train[:, None] - val).min() > 3 and 0.1 < len(val) / frames < 0.2 and len(train) > 0.7 * frames


def test_copies_share_a_side(files):
    splits = training_splits(labelled(files, photos(range(30)) | photos(range(30), "copy of {}.png")), 0.3)
    assert len(splits.train) + len(splits.val) == 60 and set(splits.train.digests).isdisjoint(splits.val.digests)


def test_a_validation_split_of_copies_is_no_validation_split(files):
    labelled(files, photos(range(8)), "train.json")
    splits = training_splits(labelled(files, photos(range(8), "copy{}.png"), "val.json"), 0.3)
    assert set(splits.train.digests).isdisjoint(splits.val.digests) and len(splits.train) + len(splits.val) == 8


@pytest.mark.parametrize("with_val", [True, False])
def test_test_images_are_never_trained_on_under_any_name(files, format, with_val):
    splits = {"train": {stem: [CAT] for stem in "abcd"}, "test": {"t": [CAT]}}
    files.dataset(format, splits | ({"val": {"v": [CAT]}} if with_val else {}))
    images = {path.stem: path for path in files.root.rglob("*.jpg")}
    for stem, path in images.items():
        scene(stem).save(path)
    shutil.copy(images["b"], images["t"])
    found = training_splits(files.open(splits=["train", "val"]), 0.3)
    assert names(found.train) | names(found.val) == {"a.jpg", "c.jpg", "d.jpg"} | ({"v.jpg"} if with_val else set())
    assert "in 'test' too: 1 (b.jpg)" in found.notes[0]


@pytest.mark.parametrize(
    ("splits", "cause"),
    [
        ({"train": {"a": [], "b": []}, "val": {"c": [CAT]}}, "no boxes to learn from"),
        ({"train": {"a": [CAT]}}, "one image"),
        ({"train": {"a": [CAT], "b": [CAT]}}, "copies of one"),
        ({"test": {"a": [CAT], "b": [CAT]}}, "only a test split"),
    ],
)
def test_data_that_cannot_train(files, splits, cause):
    files.dataset("COCO", splits)
    with pytest.raises(UserError, match=cause):
        training_splits(files.open(), 0.2)
