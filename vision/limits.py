"""Read a user's file, unless it is far larger than any real one of its kind."""

from pathlib import Path

from vision.errors import UserError

_MEGABYTES = {".json": 4096, ".xml": 64, ".txt": 256, ".csv": 256}
_OTHER_MEGABYTES = 4  # YAML, and lists of class names


def within_limit(path: Path) -> Path:
    size, limit = path.stat().st_size >> 20, _MEGABYTES.get(path.suffix.lower(), _OTHER_MEGABYTES)
    if size > limit:
        raise UserError(
            f"{path} has {size:,} MB, past the limit of {limit:,} MB for such a file. Split it, or remove it."
        )
    return path
