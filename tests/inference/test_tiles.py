import time

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision.ops import box_convert, box_iou

import vision
from vision.data.frames import Frame
from vision.inference.tiles import detect_in_tiles
from vision.runtime.device import Hardware
from vision.structures import Category, Detections, Output, Sizing


def blobs(scenes):
    """A perfect detector of each grey level's pixels, which is blind in anything larger than a tile."""
    for scene in scenes:
        levels = np.unique(scene.pixels)[1:] if max(scene.size) <= 100 else []
        places = [np.argwhere(scene.pixels[..., 0] == level)[:, ::-1] for level in levels]
        boxes = np.array([[*one.min(0), *one.max(0) + 1] for one in places], np.float32).reshape(-1, 4)
        yield Detections(
            boxes, np.random.default_rng(len(boxes)).random(len(boxes)), np.ones(len(boxes), int), ["a"] * len(boxes)
        )


@given(st.integers(0, 2**31), st.integers(101, 400), st.integers(60, 400))
def test_each_object_comes_out_once_and_whole_wherever_the_seams_fall(seed, width, height):
    rng, pixels, truth = np.random.default_rng(seed), np.zeros((height, width, 1), np.uint8), []
    for level in range(1, 30):
        size = rng.integers(3, np.minimum(rng.choice([20, 220]), [width, height]))
        left, top = rng.integers([width, height] - size + 1)
        if not (area := pixels[top : top + size[1], left : left + size[0]]).any():
            area[:] = level
            truth.append([left, top, left + size[0], top + size[1]])
    found = detect_in_tiles(blobs, Frame(pixels, (width, height)), 100)
    assert sorted(found.boxes.tolist()) == sorted(truth) and (np.diff(found.scores) <= 0).all()


class NoisyBlobs(torch.nn.Module):
    """Finds each grey level's pixels roughly, with duplicates, junk and misses. An image always gives the same."""

    def __init__(self, misses):
        super().__init__()
        self.misses = misses

    def forward(self, images):
        pixels, rows = images[0, 0].numpy(), []
        rng = np.random.default_rng(int(pixels.sum()))
        levels, counts = np.unique(pixels, return_counts=True)
        for level in levels[(levels % 16 == 0) & (levels > 0) & (counts > 8)]:
            places = np.argwhere((pixels == level) & (images[0, 1].numpy() == 255))[:, ::-1]
            if len(places) and rng.random() >= self.misses:
                box = np.array([*places.min(0), *places.max(0) + 1])
                rows.append([*box + rng.uniform(-1, 1, 4), rng.uniform(0.6, 0.95)])
                rows.append([*box + rng.uniform(-3, 3, 4), rng.uniform(0.01, 0.3)])
        for _ in range(30):
            rows.append([*np.sort(rng.uniform(0, 100, (2, 2)), 0).flatten(), rng.uniform(0.001, 0.1)])
        rows = torch.tensor(rows, dtype=torch.float32)[None]
        logits = torch.logit(rows[..., 4:] * torch.tensor([1, 0.3]))
        return Output(logits, box_convert(rows[..., :4] / 100, "xyxy", "cxcywh"))


@settings(max_examples=15)
@given(st.integers(0, 2**31), st.sampled_from([0, 0.2]), st.floats(0.01, 0.9))
def test_a_noisy_detector_gives_what_evaluation_sees_at_any_threshold(seed, misses, threshold):
    rng, pixels, truth = np.random.default_rng(seed), np.zeros((240, 300, 3), np.uint8), []
    for level in range(16, 256, 16):
        size = rng.integers(14, rng.choice([40, 98]), 2)
        left, top = rng.integers([300, 240] - size + 1)
        if not (area := pixels[top : top + size[1], left : left + size[0]]).any():
            area[:] = level, 255, 0
            truth.append([left, top, left + size[0], top + size[1]])
    model = vision.Model(NoisyBlobs(misses), [Category(1, "a"), Category(2, "b")], Sizing(100), Hardware.choose("cpu"))
    (evaluated,) = model.detect(model.read, [pixels], 0, tile=100, all_labels=True)
    found, expected = model.predict(pixels, threshold, tile=100), evaluated[evaluated.scores >= threshold]
    assert np.array_equal(found.boxes, expected.boxes) and np.array_equal(found.scores, expected.scores)
    if not misses:
        ious = box_iou(torch.tensor(truth), torch.tensor(evaluated.boxes[evaluated.scores > 0.5]))
        assert ((ious > 0.6).sum(1) == 1).all()


def merged(left, right, whole=()):
    """What a 175 x 100 image gives. Its tiles span x from 0 to 100 and from 75 to 175. A row is a box and a score."""
    parts = []
    for rows, start in ((whole, 0), (left, 0), (right, 75)):
        rows = np.array(rows, np.float64).reshape(-1, 5) - [start, 0, start, 0, 0]
        parts.append(Detections(rows[:, :4], rows[:, 4], np.ones(len(rows), int), ["a"] * len(rows)))
    found = detect_in_tiles(lambda _: parts, Frame(np.zeros((100, 175, 3), np.uint8), (175, 100)), 100)
    return np.c_[found.boxes, found.scores].tolist()


def test_a_strong_box_at_a_seam_outlives_a_weak_twin_and_a_blind_neighbour():
    strong = [80, 10, 100, 40, 0.85]
    assert merged([strong], []) == [strong]
    assert merged([strong], [[82, 14, 160, 44, 0.01]]) == [strong]
    assert merged([strong], [[80, 11, 110, 41, 0.6]]) == [[80, 11, 110, 41, 0.85]]


def test_the_pieces_of_a_large_round_object_give_way_to_it():
    disc, cap = [10, 5, 98, 93, 0.7], [75, 30, 96, 68, 0.8]
    assert merged([disc], [cap], [disc]) == [[10, 5, 98, 93, 0.8]]


def test_parts_of_a_large_object_give_way_to_it_but_objects_in_front_of_it_stay():
    large, part, tiny = [5, 5, 70, 90, 0.9], [8, 20, 30, 60, 0.7], [50, 50, 58, 58, 0.6]
    assert merged([part, tiny], [], [large]) == [large, tiny]
    assert merged([part], [], [large, [9, 21, 30, 60, 0.5]]) == [large, part]
    assert merged([part], [], [[*large[:4], 0.2]])[0] == part
    assert merged([], []) == []


def test_a_hundred_full_tiles_merge_in_seconds():
    def junk(scenes, rng=np.random.default_rng(0)):  # noqa: B008
        for scene in scenes:
            boxes = np.sort(rng.uniform(0, scene.size[0], (300, 2, 2)), 1).reshape(-1, 4)
            yield Detections(boxes, rng.random(300) ** 4, np.ones(300, int), ["a"] * 300)

    started = time.process_time()
    found = detect_in_tiles(junk, Frame(np.zeros((775, 775, 1), np.uint8), (775, 775)), 100)
    assert time.process_time() - started < 10 and 10_000 < len(found) < 30_300


def test_tiles_find_what_the_whole_image_hides(trained, blocks, cli, tmp_path):
    model = vision.load(trained.best)
    photos = [Image.open(blocks / f"val/val{index}.png").resize((120, 120)) for index in range(2, 11)]
    large = Image.new("RGB", (720, 720), (115, 115, 115))
    for index, photo in enumerate(photos):
        large.paste(photo, (index % 3 * 240 + 60, index // 3 * 240 + 60))
    single = np.concatenate(
        [
            model.predict(photo).boxes + np.tile([i % 3 * 240 + 60, i // 3 * 240 + 60], 2)
            for i, photo in enumerate(photos)
        ]
    )

    def recalled(found):
        return np.mean([(abs(found.boxes - box).max(1) < 12).any() for box in single])

    assert recalled(model.predict(large, tile=120)) > 0.7 > 0.3 > recalled(model.predict(large))
    assert np.array_equal(model.predict(photos[0], tile=500).boxes, model.predict(photos[0]).boxes)
    with pytest.raises(vision.UserError, match="too small"):
        model.predict(large, tile=1)
