"""Read a user's file, unless it is far larger than any real one of its kind."""

import codecs
from pathlib import Path

from vision.errors import UserError

_MEGABYTES = {".json": 4096, ".xml": 64, ".txt": 256, ".csv": 256}
_OTHER_MEGABYTES = 4  # YAML, and lists of class names
_BYTE_ORDER_MARK = "\ufeff"


def within_limit(path: Path) -> Path:
    size, limit = path.stat().st_size >> 20, _MEGABYTES.get(path.suffix.lower(), _OTHER_MEGABYTES)
    if size > limit:
        raise UserError(
            f"{path} has {size:,} MB, past the limit of {limit:,} MB for such a file. Split it, or remove it."
        )
    return path


def read_text(path: Path, encoding: str | None = None) -> str:
    """`encoding` is that of a dataset's file, from data.encoding. Any other file is UTF-8."""
    try:
        return within_limit(path).read_text(encoding or "utf-8").removeprefix(_BYTE_ORDER_MARK)
    except UnicodeError:
        raise undecodable(path, encoding) from None


def read_markup(path: Path, encoding: str | None) -> str | bytes:
    """XML or YAML. By default it stays bytes, since these formats can declare their own encoding to the parser."""
    if encoding is None or codecs.lookup(encoding).name == "utf-8":
        return within_limit(path).read_bytes()
    return read_text(path, encoding)


def undecodable(source: object, encoding: str | None) -> UserError:
    if encoding is None:
        return UserError(f"{source} is not UTF-8 text. Save it as UTF-8.")
    return UserError(
        f"{source} is not {encoding.upper()} text. Set data.encoding to the encoding of the dataset's files, "
        f"such as gbk or utf-16, or save this one as {encoding.upper()}."
    )


def read_start(path: Path, encoding: str) -> str:
    """Enough of a file to tell what kind it is. It need not be text."""
    with path.open("rb") as file:
        return file.read(1000).decode(encoding, "replace").removeprefix(_BYTE_ORDER_MARK)
