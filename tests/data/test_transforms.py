import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vision
from vision.data.dataset import open_dataset
from vision.data.loader import BatchSpec
from vision.data.transforms import Sample
from vision.training.batches import training_batches
from vision.utils import registry

SEEDS = st.integers(0, 2**31)
CROP = {"name": "RandomCrop", "height": "50", "width": "60"}
GEOMETRIC = {
    "vertical_flip": {"vertical_flip": 0.7},
    "quarter_turns": {"quarter_turns": True},
    "rotate": {"rotate": 180},
    "crop_and_pad": {
        "transforms": [{"name": "Sequential", "p": 1, "transforms": [CROP, {"name": "Pad", "padding": 9}]}]
    },
    "affine": {"transforms": [{"name": "Affine", "scale": ["0.7", "1.3"], "translate_px": [-20, 20], "p": "1"}]},
    "nested": {"transforms": [{"name": "SomeOf", "n": 2, "transforms": [{"name": "D4"}, {"name": "Transpose"}]}]},
}


@pytest.fixture(scope="module")
def batches_of(make_blocks):
    root = make_blocks({1: "red"}, train=4, val=1, paired=True)

    def make(**augment):
        config = vision.load_config("detr_swin_rgbt", {f"augment.{key}": value for key, value in augment.items()})
        return training_batches(config, open_dataset(root, cameras=config.cameras()).splits["train"])

    return make


@pytest.fixture
def register(monkeypatch):
    monkeypatch.setitem(registry._PARTS, "transform", dict(registry._PARTS["transform"]))
    return lambda name, factory: vision.register("transform", name)(factory)


def pair(rng):
    """An object that is white in red and thermal, and an ignore region that is white in green."""
    size = rng.integers(80, 160, 2)
    pixels, boxes = np.zeros((size[1], size[0], 4), np.uint8), []
    for channels in ([0, 3], [1]):
        corner = rng.integers(size - 40)
        x1, y1, x2, y2 = *corner, *corner + rng.integers(20, 41, 2)
        pixels[y1:y2, x1:x2, channels] = 255
        boxes.append(np.array([[x1, y1, x2, y2]], float))
    return Sample(pixels, boxes[0], np.array([5]), None, boxes[1], np.array([7]))


def assert_encloses(box, channel, tolerance):
    ys, xs = np.nonzero(channel > 150)
    np.testing.assert_allclose(box, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=tolerance)


@pytest.mark.parametrize("kind", GEOMETRIC)
def test_boxes_and_regions_follow_the_pixels_of_both_cameras(kind, batches_of):
    (transform,) = batches_of(**GEOMETRIC[kind]).augmentation.transforms
    tolerance, moved = {"rotate": 3, "affine": 1.5}.get(kind, 1e-3), 0
    for seed in range(40):
        sample = pair(rng := np.random.default_rng(seed))
        result = transform(sample, rng)
        moved += not np.array_equal(result.boxes, sample.boxes)
        assert (result.pixels[..., 0] == result.pixels[..., 3]).all()
        if len(result.boxes):
            assert result.labels.tolist() == [5]
            assert_encloses(result.boxes[0], result.pixels[..., 3], tolerance)
        else:
            assert (result.pixels[..., 3] > 150).sum() < 0.45 * (sample.pixels[..., 3] > 150).sum()
        if (result.pixels[..., 1] > 150).sum() > 100:
            assert result.region_labels.tolist() == [7]
            assert_encloses(result.regions[0], result.pixels[..., 1], tolerance)
    assert moved > 15


def test_boxes_follow_both_cameras_through_the_whole_augmentation(batches_of):
    off = {"colour": 0, "drop_camera": 0, "misalign": 0}
    augmentation = batches_of(vertical_flip=0.5, quarter_turns=True, **off).augmentation

    @given(SEEDS)
    def check(seed):
        result = augmentation([pair(rng := np.random.default_rng(seed))], 128, rng)
        for box in result.boxes:
            assert_encloses(box, result.pixels[..., 0], 1)
            assert_encloses(box, result.pixels[..., 3], 1)

    check()


def test_a_round_object_keeps_a_tight_box(batches_of):
    entry = {"name": "rotate", "degrees": "180", "outline": "ellipse"}
    (transform,) = batches_of(transforms=[entry]).augmentation.transforms
    ys, xs = np.mgrid[:100, :120] + 0.5
    disc = ((xs - 50) / 30) ** 2 + ((ys - 45) / 15) ** 2 < 1
    sample = Sample(np.dstack([disc] * 3).astype(np.uint8) * 255, np.array([[20.0, 30, 80, 60]]), np.array([0]))
    for seed in range(10):
        result = transform(sample, np.random.default_rng(seed))
        assert_encloses(result.boxes[0], result.pixels[..., 0], 1.5)


def test_an_object_that_fills_a_crop_stays(batches_of):
    (transform,) = batches_of(transforms=[CROP]).augmentation.transforms
    sample = Sample(np.zeros((400, 400, 3), np.uint8), np.array([[0.0, 0, 400, 400]]), np.array([0]))
    np.testing.assert_allclose(transform(sample, np.random.default_rng(0)).boxes, [[0, 0, 60, 50]])


def test_pixel_level_transforms_leave_thermal_alone_and_nested_ones_draw_apart(batches_of):
    entry = {"name": "Sequential", "p": 1, "transforms": [{"name": "InvertImg"}, {"name": "VerticalFlip"}]}
    (transform,) = batches_of(transforms=[entry]).augmentation.transforms
    sample, outcomes = pair(np.random.default_rng(0)), set()
    for seed in range(30):
        result = transform(sample, np.random.default_rng(seed))
        flipped = not np.allclose(result.boxes, sample.boxes, atol=0.01)
        assert (result.pixels[..., 3] == sample.pixels[:: -1 if flipped else 1, :, 3]).all()
        outcomes.add((flipped, int(result.pixels[0, 0, 2])))
    assert len(outcomes) == 4


def test_a_batch_depends_on_its_position_alone(batches_of):
    choice = {"name": "OneOf", "p": 1, "transforms": [{"name": "GaussNoise"}, {"name": "Perspective"}]}
    batches = batches_of(transforms=[choice], vertical_flip=0.5, quarter_turns=True, rotate=20)
    specs = [BatchSpec(range(start, start + 2), 64, mosaic=0.5) for start in (0, 2, 4)]
    backwards = [pickle.loads(pickle.dumps(batches))[spec] for spec in reversed(specs)]
    for (ours,), (theirs,) in zip(reversed(backwards), batches.stream(specs, workers=2), strict=True):
        assert torch.equal(ours.images, theirs.images) and torch.equal(ours.targets.boxes, theirs.targets.boxes)
    assert not torch.equal(batches_of()[specs[0]][0].images, backwards[-1][0].images)


def test_a_registered_transform_gets_typed_options_and_comes_before_albumentations(batches_of, register):
    def fill(level: int):
        return lambda sample, rng: replace(sample, pixels=np.full_like(sample.pixels, level + 1))

    register("Blur", fill)
    batches = batches_of(transforms=[{"name": "Blur", "level": "6"}], colour=0, drop_camera=0)
    assert set(np.unique(batches.sample(0, 64, 0)[1].pixels)) - {114} == {7}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"p": 1}, "has no name"),
        ({"name": "GausianBlur"}, "Did you mean GaussianBlur"),
        ({"name": "Blur", "blur_limt": 3}, "Did you mean blur_limit"),
        ({"name": "Blur", "p": 2}, "p: Input should be less"),
        ({"name": "rotate", "degrees": 9, "p": 2}, "cannot take p=2"),
        ({"name": "OneOf"}, "holds no others"),
        ({"name": "OneOf", "transforms": [{"name": "quarter_turns"}]}, "Move 'quarter_turns' out"),
        ({"name": "OneOf", "p": 0.01, "transforms": [{"name": "Blur"}, {"name": "Normalize"}]}, "float32 pixels"),
        ({"name": "ToTensorV2"}, "no uint8 image"),
        ({"name": "DualTransform"}, "cannot move boxes"),
        (CROP | {"height": 65, "p": 0.01}, "fails on an image of 96x64"),
        ({"name": "mirror"}, "inside out"),
    ],
)
def test_faulty_transforms_are_refused(entry, message, batches_of, register):
    register("mirror", lambda: lambda sample, rng: sample.moved(sample.pixels, lambda boxes: 64 - boxes))
    with pytest.raises(vision.UserError, match=message):
        batches_of(transforms=[entry])


def test_a_refused_run_leaves_no_folder(make_blocks, tiny, tmp_path):
    overrides = tiny | {"augment.transforms": [{"name": "Normalize"}]}
    with pytest.raises(vision.UserError, match="normalises its own input"):
        vision.train("detr_swin", make_blocks({1: "red"}, train=2, val=1), tmp_path / "run", overrides=overrides)
    assert not (tmp_path / "run").exists()
