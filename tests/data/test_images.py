import numpy as np
import pytest
from PIL import Image

from vision.data.images import read_image
from vision.errors import UserError

UPRIGHT = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
STORED = {  # how a camera stores UPRIGHT under each EXIF orientation
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.swapaxes(0, 1),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(UPRIGHT, -1),
}


@pytest.mark.parametrize("suffix", ["png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", STORED)
def test_orientations(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED[orientation]).save(path := tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    np.testing.assert_array_equal(read_image(path), UPRIGHT)
    with Image.open(path) as image:
        np.testing.assert_array_equal(read_image(image), UPRIGHT)


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("1", 1, "png", (255, 255, 255)),
        ("L", 90, "jpg", (90, 90, 90)),
        ("P", (200, 30, 60), "png", (200, 30, 60)),
        ("RGBA", (200, 30, 60, 255), "png", (200, 30, 60)),
        ("RGBA", (200, 30, 60, 0), "png", (255, 255, 255)),
        ("LA", (0, 128), "png", (127, 127, 127)),
        ("CMYK", (0, 255, 255, 0), "jpg", (255, 0, 0)),
    ],
)
def test_modes(tmp_path, mode, colour, suffix, expected):
    Image.new(mode, (10, 6), colour).save(path := tmp_path / f"a.{suffix}")
    pixels = read_image(path)
    assert (pixels.shape, pixels.dtype) == ((6, 10, 3), np.uint8)
    np.testing.assert_allclose(pixels, np.broadcast_to(expected, pixels.shape), atol=1)


@pytest.mark.parametrize(("dtype", "suffix"), [(np.uint16, "png"), (np.uint16, "tiff"), (np.float32, "tiff")])
def test_deep_pixels_keep_their_contrast(tmp_path, dtype, suffix):
    ramp = np.arange(256).reshape(16, 16)
    Image.fromarray((7000 + 7 * ramp).astype(dtype)).save(path := tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_image(path), np.dstack([ramp] * 3))


def test_arrays():
    np.testing.assert_array_equal(read_image(UPRIGHT), UPRIGHT)
    np.testing.assert_array_equal(read_image(UPRIGHT[..., :1]), UPRIGHT[..., [0, 0, 0]])
    with pytest.raises(UserError, match="not an image"):
        read_image(UPRIGHT / 255)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_missing_and_truncated_files_are_named(tmp_path, suffix):
    with pytest.raises(UserError, match=f"a.{suffix} does not exist"):
        read_image(path := tmp_path / f"a.{suffix}")
    Image.effect_noise((64, 64), 64).save(path)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(UserError, match=f"a.{suffix} cannot be read"):
        read_image(path)
