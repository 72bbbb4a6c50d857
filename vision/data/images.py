"""The one image reader, shared by training, evaluation and prediction."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, TiffImagePlugin

from vision.errors import UserError

IMAGE_SUFFIXES = frozenset({".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".ppm", ".pgm", ".tif", ".tiff", ".webp"})
_PREDICTED = re.compile(r".+\.\w+\.(boxes|attention|cls)\.(jpg|mp4)")  # as in photo.png.boxes.jpg
_WRITTEN_BESIDE = {  # a user's photo may have one of these names, but not with that neighbour
    "labels.jpg": "augmented.jpg",
    "augmented.jpg": "labels.jpg",
    "predictions.jpg": "log.jsonl",
    "curves.png": "log.jsonl",
}
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations

# NumPy's default float is 64 bits wide. Pillow can unpack it, but does not expect it in a TIFF.
TiffImagePlugin.OPEN_INFO.setdefault((TiffImagePlugin.II, 1, (3,), 1, (64,), ()), ("F", "F;64F"))

ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray
Levels = tuple[float, float]


def is_image_file(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def is_drawn_output(path: Path) -> bool:
    """Whether `predict`, `check_data` or `train` drew this picture or video, which is then no input."""
    if neighbour := _WRITTEN_BESIDE.get(path.name):
        return path.with_name(neighbour).exists()
    return bool(_PREDICTED.fullmatch(path.name))


def read_image(source: ImageSource, levels: Levels | None = None, grey: bool = False) -> np.ndarray:
    """Upright RGB pixels, [H, W, 3] uint8, or [H, W, 1] if `grey`.

    In a 16-bit or float image, the values `levels` become black and white: by default its own darkest and brightest.
    """
    if isinstance(source, np.ndarray):
        return _pixels(_from_array(source), levels, grey)
    if isinstance(source, Image.Image):
        return _pixels(ImageOps.exif_transpose(source), levels, grey)
    if not isinstance(source, str | os.PathLike):
        raise UserError(f"A {type(source).__name__} is not an image. Pass a path, a PIL image or a NumPy array.")
    with _opened(source) as image:
        if image.mode in ("RGB", "RGBA") and ";16" in str(image.tile) and image.format in ("PNG", "TIFF"):
            return _pixels(_stretched(_deep_colour(source), levels), None, grey)
        ImageOps.exif_transpose(image, in_place=True)
        return _pixels(image, levels, grey)


def checked_size(path: Path) -> tuple[int, int]:
    """The upright width and height, after a decode: nothing less reveals a truncated file."""
    with _opened(path) as image:
        width, height = image.size
        if image.format in ("JPEG", "MPO"):
            image.draft(None, (1, 1))  # at an eighth of the size, which still reads every byte
            image.load()
            return (height, width) if image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS else (width, height)
        ImageOps.exif_transpose(image, in_place=True)
        return image.size


@contextmanager
def _opened(source: str | os.PathLike[str]) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(source) as image:
            yield image
    except FileNotFoundError:
        raise UserError(f"{source} does not exist. Check the path.") from None
    except Image.DecompressionBombError:
        limit = 2 * int(Image.MAX_IMAGE_PIXELS or 0)
        raise UserError(f"{source} is past the limit of {limit:,} pixels. Cut it up, or scale it down.") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise UserError(f"{source} cannot be read as an image ({error}). Replace or remove it.") from None


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    grey = pixels.ndim == 2 and pixels.dtype.kind in "uif"
    colour = pixels.ndim == 3 and pixels.shape[2] in (3, 4) and pixels.dtype == np.uint8
    if not (grey or colour) or pixels.size == 0:
        raise UserError(
            f"An array of shape {pixels.shape} and type {pixels.dtype} is not an image. "
            "Pass uint8 pixels as [height, width, 3] in RGB order, or [height, width] for grey."
        )
    return Image.fromarray(pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32))


def _pixels(image: Image.Image, levels: Levels | None, grey: bool) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        image = _stretched(np.asarray(image, np.float32), levels)
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if grey else "RGB"
    return np.atleast_3d(np.array(image if image.mode == mode else image.convert(mode)))


def _deep_colour(path: str | os.PathLike[str]) -> np.ndarray:
    """Pillow keeps only the upper byte of 16-bit colour, which leaves a few grey levels of a thermal image."""
    import cv2  # slow to import, and rarely needed

    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if pixels is None:
        raise ValueError("its pixels are damaged")
    return pixels[..., ::-1].astype(np.float32)


def _stretched(values: np.ndarray, levels: Levels | None) -> Image.Image:
    """Spread deep pixels over 0..255. Pillow's own conversion clips them to white."""
    low, high = levels or _own_levels(values)
    scaled = np.nan_to_num((values - low) * (255 / ((high - low) or 1)))
    return Image.fromarray(scaled.clip(0, 255).round().astype(np.uint8))


def _own_levels(values: np.ndarray) -> Levels:
    """The darkest and brightest value, leaving out a sensor's dead and hot pixels, which would flatten the rest."""
    import cv2

    if not (finite := np.isfinite(values)).any():
        return 0, 0
    values = np.where(finite, values, np.median(values[finite])) if not finite.all() else values
    smooth = cv2.medianBlur(np.ascontiguousarray(values), 3)
    low, high = float(smooth.min()), float(smooth.max())
    reach = (high - low) or np.inf  # a detail that stands out by less is part of the scene
    plausible = values[(values >= low - reach) & (values <= high + reach)]
    return float(plausible.min()), float(plausible.max())
