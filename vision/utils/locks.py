"""Locks between processes, which end with their holder and leave no file behind."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock


@contextmanager
def locked(path: Path, seconds: float = -1, reentrant: bool = False) -> Iterator[None]:
    """Hold a lock file.

    Args:
        path: The file.
        seconds: How long to wait for it before raising `filelock.Timeout`; by default, for ever.
        reentrant: Whether the thread that holds it may take it again.
    """
    lock = FileLock(path.resolve(), is_singleton=reentrant)
    lock.acquire(timeout=seconds)
    # The last holder may have removed the file just now, and a lock on a removed file keeps nobody out.
    while lock.lock_counter == 1 and not path.exists():
        lock.release()
        lock.acquire(timeout=seconds)
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # Windows cannot remove an open file, so there the release does
                path.unlink()
        lock.release()
