"""A font that has the letters of a text: matplotlib's DejaVu, or else one of the system's."""

import functools
from importlib.resources import files
from pathlib import Path

from PIL import ImageFont

_USUAL = str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf")  # far more scripts than Pillow's default
_UNUSUAL_STYLES = ("black", "bold", "italic", "light", "oblique", "serif", "thin")

_font = functools.cache(ImageFont.truetype)


def can_draw(text: str) -> bool:
    return _font_file(text) is not None


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont:
    """A font of `size` pixels, which has all the letters of `text` if any font does."""
    return _font(_font_file(text) or _USUAL, size)


def _font_file(text: str) -> str | None:
    if text.isascii():
        return _USUAL
    needed = set(map(ord, text))
    if needed <= _letters(_USUAL):
        return _USUAL
    return next((file for file in _system_fonts() if needed <= _letters(file)), None)


@functools.cache
def _system_fonts() -> list[str]:
    """Plain styles first."""
    from matplotlib.font_manager import findSystemFonts  # slow to import, and rarely needed

    names = {file: Path(file).stem.lower() for file in sorted(findSystemFonts())}
    real = [file for file, name in names.items() if "lastresort" not in name]  # it draws every letter as a square
    return sorted(real, key=lambda file: any(style in names[file] for style in _UNUSUAL_STYLES))


@functools.cache
def _letters(file: str) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(file)
    except (OSError, RuntimeError):  # a damaged font
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())
