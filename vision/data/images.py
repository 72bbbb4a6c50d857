"""The one image reader, shared by training, evaluation and prediction."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from vision.errors import UserError

IMAGE_SUFFIXES = frozenset({".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".ppm", ".pgm", ".tif", ".tiff", ".webp"})
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations

ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray


def is_image_file(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def read_image(source: ImageSource) -> np.ndarray:
    """Upright RGB pixels, [H, W, 3] uint8."""
    if isinstance(source, np.ndarray):
        return _rgb(_from_array(source))
    if isinstance(source, Image.Image):
        return _rgb(ImageOps.exif_transpose(source))
    if not isinstance(source, str | os.PathLike):
        raise UserError(f"A {type(source).__name__} is not an image. Pass a path, a PIL image or a NumPy array.")
    with _opened(source) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return _rgb(image)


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
def _opened(source: str | os.PathLike[str]) -> Iterator[Image.Image]:
    try:
        with Image.open(source) as image:
            yield image
    except FileNotFoundError:
        raise UserError(f"{source} does not exist. Check the path.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"{source} cannot be read as an image ({error}). Replace or remove it.") from None


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    grey = pixels.ndim == 2 and pixels.dtype in (np.uint8, np.uint16)
    colour = pixels.ndim == 3 and pixels.shape[2] in (3, 4) and pixels.dtype == np.uint8
    if not (grey or colour) or pixels.size == 0:
        raise UserError(
            f"An array of shape {pixels.shape} and type {pixels.dtype} is not an image. "
            "Pass uint8 pixels as [height, width, 3] in RGB order, or [height, width] for grey."
        )
    return Image.fromarray(pixels)


def _rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        image = _stretched(np.asarray(image, np.float32))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _stretched(values: np.ndarray) -> Image.Image:
    """Spread deep pixels over 0..255. Pillow's own conversion clips them to white."""
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    scaled = np.nan_to_num((values - low) * (255 / ((high - low) or 1)))
    return Image.fromarray(scaled.clip(0, 255).round().astype(np.uint8))
