"""Refuse an image file that holds more than one grey or colour picture, of which a model would see only a part."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from vision.errors import UserError

_REMEDY = "Save what the model should see as one grey or RGB image, and a thermal band as a file of its own."
_COLOUR_BANDS = {0: 1, 1: 1, 3: 1, 5: 4}  # by TIFF's PhotometricInterpretation; the others have three
_REDUCED_OR_MASK = 0b101  # bits of NewSubfileType
_ALPHA = (1, 2)  # values of ExtraSamples
_BIG_TIFF = 43
_LEAST_OPAQUE = 0.1  # of the visible pixels, in a cut-out
_MOST_LEVELS = 16  # in transparency that was drawn, not measured

Tags = dict[int, Any]


def check_tiff(path: str | os.PathLike[str]) -> None:
    """Goes by the tags, as Pillow drops the bands that it does not know, or cannot open the file at all."""
    if not (pages := _tiff_pages(Path(path))):
        return
    first, *others = pages
    if extra_pages := sum(not _is_preview(page, first) for page in others):
        raise UserError(f"{path} has {1 + extra_pages} pages, and a model would see only the first. {_REMEDY}")
    bands = first.get(Tag.SamplesPerPixel, 1)
    extra_bands = bands - _COLOUR_BANDS.get(first.get(Tag.PhotometricInterpretation, 0), 3)
    may_be_alpha = all(kind in _ALPHA for kind in first.get(Tag.ExtraSamples, ()))
    if extra_bands > 1 or (extra_bands == 1 and not may_be_alpha):
        raise UserError(f"{path} has {bands} bands, and a model would not see them all. {_REMEDY}")


def check_frames(image: Image.Image, source: object) -> None:
    """Phones put previews and depth maps after the photo in MPO and HEIF files. Those are no frames."""
    if image.format not in ("MPO", "HEIF", "TIFF") and (frames := getattr(image, "n_frames", 1)) > 1:
        raise UserError(f"{source} has {frames} frames, and a model would see only the first. Save each as an image.")


def check_alpha(image: Image.Image, source: object) -> None:
    """Many tools store an infrared band where transparency belongs, and call it that."""
    if image.mode in ("RGBA", "LA") and _is_measured(image):
        raise UserError(
            f"{source} has {len(image.getbands())} bands, and the last seems to be a picture such as infrared, not "
            f"transparency: hardly a pixel is opaque. {_REMEDY}"
        )


def _is_measured(image: Image.Image) -> bool:
    """Real transparency is a cut-out, a few even levels or a smooth fade."""
    alpha = image.getchannel("A")
    visible = np.array(alpha.histogram()[1:])
    if visible[-1] >= _LEAST_OPAQUE * visible.sum():
        return False
    is_tiff = image.format == "TIFF"
    if is_tiff and Tag.ExtraSamples not in image.getexif():
        return True
    if np.count_nonzero(visible) <= (1 if is_tiff else _MOST_LEVELS):  # TIFF is where extra bands are usual
        return False
    values = np.asarray(alpha, np.int16)
    return any(abs(np.diff(values, 2, axis)).max(initial=0) > 2 for axis in (0, 1))


def _tiff_pages(path: Path) -> list[Tags]:
    """Empty if the file is no TIFF."""
    with path.open("rb") as file:
        header = file.read(16)
        if len(header) < 16 or header[:4] not in TiffImagePlugin.PREFIXES:
            return []
        directory = TiffImagePlugin.ImageFileDirectory_v2(header if header[2] == _BIG_TIFF else header[:8])
        pages: dict[int, Tags] = {}
        while (offset := directory.next) and offset not in pages:
            file.seek(offset)
            directory.load(file)
            pages[offset] = dict(directory)
    return list(pages.values())


def _is_preview(page: Tags, first: Tags) -> bool:
    """A thumbnail, a level of a pyramid or a mask. Not every writer marks them."""
    if not page or page.get(Tag.NewSubfileType, 0) & _REDUCED_OR_MASK:
        return True
    halved = all(2 * page.get(side, 0) <= first.get(side, 0) + 1 for side in (Tag.ImageWidth, Tag.ImageLength))
    return halved and page.get(Tag.BitsPerSample) == first.get(Tag.BitsPerSample)
