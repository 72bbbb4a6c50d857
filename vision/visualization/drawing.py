"""Boxes drawn on images."""

import colorsys
import unicodedata
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from vision.structures import Detections
from vision.visualization.fonts import can_draw, font_for

_GAP = 8
_GOLDEN_TURN = 0.618034  # keeps the hues of neighbouring ids far apart


def draw(pixels: np.ndarray, found: Detections, scores: bool = True, most: int | None = None) -> Image.Image:
    """`pixels` with the boxes `found`, each with its class's name, or its id if no font has the name's letters.

    With `most`, the longer side is first scaled to that many pixels, so that the labels are legible in a sheet.
    """
    image = Image.fromarray(pixels)
    zoom = most / max(image.size) if most else 1
    if most:
        image = image.resize((max(1, round(image.width * zoom)), max(1, round(image.height * zoom))), reducing_gap=2)
    pen, unit = ImageDraw.Draw(image), max(1, round(max(image.size) / 320))
    for index in reversed(range(len(found))):  # the best end on top
        hue = int(found.category_ids[index]) * _GOLDEN_TURN % 1
        colour = tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.65, 1))
        left, top, right, bottom = (found.boxes[index] * zoom).tolist()
        pen.rectangle((left, top, right, bottom), outline=colour, width=unit)

        label = found.names[index] if can_draw(found.names[index]) else f"#{found.category_ids[index]}"
        if scores:
            label += f" {found.scores[index]:.2f}"
        is_dense = any(unicodedata.east_asian_width(letter) == "W" for letter in label)  # as Chinese is
        font = font_for(label, max(14 if is_dense else 10, 6 * unit))
        _, _, width, height = pen.textbbox((0, 0), label, font)
        left, top = max(0, min(left, image.width - width)), max(0, top - height)
        pen.rectangle((left, top, left + width, top + height), colour)
        pen.text((left, top), label, "black", font)
    return image


def captioned(image: Image.Image, caption: str) -> Image.Image:
    if not can_draw(caption):
        caption = caption.encode("ascii", "replace").decode()
    font = font_for(caption, max(10, max(image.size) // 36))
    ImageDraw.Draw(image).text((6, 4), caption, "white", font, stroke_width=2, stroke_fill="black")
    return image


def contact_sheet(images: Sequence[Image.Image], columns: int = 3, cell: tuple[int, int] = (560, 420)) -> Image.Image:
    columns, across, down = min(columns, len(images)), cell[0] + _GAP, cell[1] + _GAP
    sheet = Image.new("RGB", (columns * across - _GAP, -(-len(images) // columns) * down - _GAP), "white")
    for index, image in enumerate(images):
        sheet.paste(ImageOps.pad(image, cell, color="white"), (index % columns * across, index // columns * down))
    return sheet
