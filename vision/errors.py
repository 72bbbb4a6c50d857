"""The exceptions for mistakes that a user can fix, and the phrases their messages share."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Names the file or setting, the cause and the remedy. The CLI prints it and exits with code 2."""


class NonFiniteOutput(UserError):
    """A network gave NaN or infinity, which must not pass for an image with nothing in it."""


class NotRegistered(UserError):
    """A config or a checkpoint names a part that no imported module has registered."""


def counted(number: float, noun: str) -> str:
    """'1 image', '1,200 images', '2 boxes'."""
    plural = noun + ("es" if noun.endswith(("s", "x")) else "s")
    return f"{number:,.12g} {noun if number == 1 else plural}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """' Did you mean ...?' with the nearest known words, or '' when none is near."""
    near = difflib.get_close_matches(word, list(known), n=3)
    return f" Did you mean {' or '.join(near)}?" if near else ""


def listing(items: Iterable[object], most: int = 10) -> str:
    """'a, b, c and 4 more'."""
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")
