import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vision.data.dataset import open_dataset
from vision.data.loader import BatchSpec, TrainingBatches
from vision.data.synthetic import generate_sample
from vision.data.transforms.augment import Augmentation, Sample
from vision.data.transforms.resize import resize
from vision.structures import Sizing

AUGMENTATION = Augmentation(Sizing(64), flip=0.5, scale=(0.5, 2), crop=0.6, colour=0.3)


def block(rng, label):
    """A black image whose one object fills its box in the channel `label`."""
    width, height = rng.integers(60, 200, 2)
    x, y = rng.integers([width // 2, height // 2])
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[y : y + height // 2, x : x + width // 2, label] = 255
    return Sample(pixels, np.array([[x, y, x + width // 2, y + height // 2]], float), np.array([label]))


@given(st.integers(0, 2**31), st.booleans(), st.sampled_from([None, 400]), st.sampled_from([64, 96]))
def test_boxes_follow_the_pixels(seed, mosaic, max_size, side):
    rng = np.random.default_rng(seed)
    samples = [
        block(rng, 0),
        block(rng, 1),
        block(rng, 2),
        Sample(np.zeros((9, 9, 3), np.uint8), np.zeros((0, 4)), np.zeros(0, int)),
    ]
    result = Augmentation(Sizing(96, max_size), 0.5, (0.5, 2), 0.6, 0)(samples if mosaic else samples[:1], side, rng)
    assert result.pixels.shape == (side, side, 3)
    for box, label in zip(result.boxes, result.labels, strict=True):
        ys, xs = np.nonzero(result.pixels[..., label] > 127)
        np.testing.assert_allclose(box, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=0.75)


@given(st.integers(0, 2**31))
def test_with_everything_off_training_sees_what_prediction_sees(seed):
    sample = block(rng := np.random.default_rng(seed), 0)
    result = Augmentation(Sizing(96), flip=0, scale=(1, 1), crop=1, colour=0)([sample], 96, rng)
    assert (result.pixels == resize(sample.pixels, 96, 96)).all()


@pytest.mark.parametrize("size", [(37, 20), (300, 410)])
def test_resize_equals_pillow(size):
    pixels = np.random.default_rng(0).integers(256, size=(100, 150, 3), dtype=np.uint8)
    expected = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR), int)
    assert np.abs(resize(pixels, *size) - expected).max() <= 1


def test_batches_depend_on_seed_epoch_and_index_alone(make_blocks):
    split = open_dataset(make_blocks({1: "red"}, train=4)).splits["train"]

    def drawn(seed, workers, batch):
        orders = [BatchSpec(range(start, start + batch), 64, mosaic=0.5) for start in range(0, 8, batch)]
        parts = [part for (part,) in TrainingBatches(split, AUGMENTATION, seed).stream(orders, workers)]
        return torch.cat([part.images for part in parts]), [name for part in parts for name in part.names]

    images, names = drawn(seed=0, workers=0, batch=4)
    assert torch.equal(images, drawn(seed=0, workers=2, batch=2)[0])
    assert not torch.equal(images, drawn(seed=1, workers=0, batch=4)[0])
    assert len(set(names[:4])) == len(set(names[4:])) == 4 and len(images.unique(dim=0)) == 8


def test_ignored_boxes_are_never_targets(make_blocks):
    split = open_dataset(make_blocks({1: "red"}, train=2)).splits["train"]
    split.ignored[1:] = True
    (batch,) = TrainingBatches(split, Augmentation(Sizing(64), 0, (1, 1), 1, 0), seed=0)[BatchSpec(range(2), 64, 0)]
    assert sorted(batch.targets.valid.sum(1).tolist()) == [0, 1]
    assert (batch.targets.regions[..., 2] > 0).sum() == 3


def test_the_sample_is_seeded_and_has_thermal_twins(tmp_path):
    first, second = (generate_sample(tmp_path / name, train=6, val=2) for name in "ab")
    assert all(path.read_bytes() == (second / path.relative_to(first)).read_bytes() for path in first.rglob("*.*"))
    dataset = open_dataset(first)
    train = dataset.splits["train"]
    assert (len(train), len(dataset.splits["val"]), len(dataset.categories)) == (6, 2, 4)
    assert train.path(0).parent.name == "visible" and (first / "thermal" / train.path(0).name).is_file()


@given(st.integers(0, 2**31))
def test_ignore_regions_move_as_boxes_do(seed):
    sample = block(np.random.default_rng(seed), 0)
    sample.regions, sample.region_labels = sample.boxes, np.array([2])
    result = AUGMENTATION([sample] * 4, 64, np.random.default_rng(seed))
    assert result.region_labels.tolist() == [2] * 4
    assert all((box == result.regions).all(1).any() for box in result.boxes)


@given(st.integers(0, 2**31), st.booleans())
def test_a_balanced_crop_holds_an_object_at_the_scale_of_the_input(seed, tiled):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(0, 390, 2)
    pixels = np.zeros((400, 400, 3), np.uint8)
    pixels[y : y + 10, x : x + 10] = 255
    sample = Sample(pixels, np.array([[x, y, x + 10, y + 10]], float), np.array([0]))
    sizing = Sizing(200, tile=100) if tiled else Sizing(800)
    result = Augmentation(sizing, 0.5, (1, 1), 1, 0, crop_size=64)([sample], sizing.size, rng, rarity=np.ones(1))
    ys, xs = np.nonzero(result.pixels[..., 0] > 127)
    assert result.pixels.shape == (64, 64, 3) and (result.boxes[0, 2:] - result.boxes[0, :2]).tolist() == [20, 20]
    np.testing.assert_allclose(result.boxes[0], [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=0.75)


def test_an_object_too_large_for_a_tile_is_shown_as_in_the_whole_image():
    sample = Sample(np.zeros((400, 400, 3), np.uint8), np.array([[100.0, 100, 300, 300]]), np.array([0]))
    result = Augmentation(Sizing(64, tile=100), 0, (1, 1), 1, 0)([sample], 64, np.random.default_rng(0), np.ones(1))
    assert result.boxes.tolist() == [[16, 16, 48, 48]]


def test_balance_shows_rare_classes_more_often_and_still_every_image(make_blocks):
    split = open_dataset(make_blocks({1: "red", 2: "blue"}, train=30, empty=2)).splits["train"]
    split.labels[:] = 0
    split.labels[-2:] = 1

    def drawn(balanced):
        batches = TrainingBatches(split, AUGMENTATION, seed=0, balanced=balanced)
        indices, samples = zip(*(batches.sample(position, 64, mosaic=1) for position in range(90)), strict=True)
        assert np.bincount(indices).tolist() == [3] * 30
        return np.bincount(np.concatenate([sample.labels for sample in samples]))

    plain, balanced = drawn(False), drawn(True)
    assert balanced[1] > 2.5 * plain[1] and balanced.sum() > plain.sum()
