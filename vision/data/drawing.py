"""Boxes drawn on images."""

import colorsys
import functools
from collections.abc import Sequence
from importlib.resources import files

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from vision.structures import Detections

_GOLDEN_TURN = 0.618034  # keeps the hues of neighbouring ids far apart


def draw(pixels: np.ndarray, found: Detections) -> Image.Image:
    image = Image.fromarray(pixels)
    pen, unit = ImageDraw.Draw(image), max(1, round(max(image.size) / 320))
    font = _font(max(10, 6 * unit))
    for index in reversed(range(len(found))):  # the best end on top
        hue = int(found.category_ids[index]) * _GOLDEN_TURN % 1
        colour = tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.65, 1))
        left, top, right, bottom = found.boxes[index].tolist()
        pen.rectangle((left, top, right, bottom), outline=colour, width=unit)

        label = f"{found.names[index]} {found.scores[index]:.2f}"
        _, _, width, height = pen.textbbox((0, 0), label, font)
        left, top = max(0, min(left, image.width - width)), max(0, top - height)
        pen.rectangle((left, top, left + width, top + height), colour)
        pen.text((left, top), label, "black", font)
    return image


def contact_sheet(images: Sequence[Image.Image], columns: int = 3, cell: tuple[int, int] = (560, 420)) -> Image.Image:
    columns = min(columns, len(images))
    sheet = Image.new("RGB", (columns * cell[0], -(-len(images) // columns) * cell[1]), "white")
    for index, image in enumerate(images):
        sheet.paste(ImageOps.pad(image, cell, color="white"), (index % columns * cell[0], index // columns * cell[1]))
    return sheet


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's DejaVu, which has far more scripts than Pillow's default font."""
    return ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), size)
