import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vision
from vision.data.scenes import Scene
from vision.inference.tiles import detect_in_tiles
from vision.structures import Detections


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
    found = detect_in_tiles(blobs, Scene(pixels, (width, height)), 100)
    assert sorted(found.boxes.tolist()) == sorted(truth) and (np.diff(found.scores) <= 0).all()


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
