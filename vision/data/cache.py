"""Decoded images, kept in memory that a loader's workers share."""

import mmap
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class ImageCache:
    """Has a fixed slot for as many of the images as fit. Memory is taken only as the slots are filled.

    Forked workers share it. Two that fill one slot write the same bytes, so it needs no lock.

    Args:
        lengths: [N] the bytes of each image. One that turns out longer is not kept.
        most_bytes: Of all slots together.
    """

    def __init__(self, lengths: np.ndarray, most_bytes: float) -> None:
        ends = lengths.cumsum()
        self._starts = np.concatenate([[0], ends[ends <= most_bytes]]).astype(np.int64)
        self.slots = len(self._starts) - 1
        self._pixels = _shared(int(self._starts[-1]))
        self._shapes = _shared(12 * self.slots).view(np.int32).reshape(-1, 3)  # zeros until the slot is filled

    def get(self, index: int, decode: Callable[[], np.ndarray]) -> np.ndarray:
        """The image's pixels, [H, W, C] uint8, which the caller may change."""
        if index >= self.slots:
            return decode()
        slot, shape = self._pixels[self._starts[index] : self._starts[index + 1]], self._shapes[index].copy()
        if shape.all():
            return slot[: shape.prod(dtype=np.int64)].reshape(shape).copy()
        pixels = decode()
        if pixels.size <= len(slot):
            slot[: pixels.size] = pixels.ravel()
            self._shapes[index] = pixels.shape
        return pixels

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker that is not forked gets an empty cache, and not a copy of its own."""
        return ImageCache, (np.zeros(0, np.int64), 0)


def usable_memory() -> int:
    """The machine's bytes, or the container's limit. 0 if the system does not say."""
    if not hasattr(os, "sysconf"):
        return 0
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(limit).read_text()))
    if megabytes := os.environ.get("SLURM_MEM_PER_NODE"):
        sizes.append(int(megabytes) << 20)
    return min(size for size in sizes if size)


def _shared(length: int) -> np.ndarray:
    return np.frombuffer(mmap.mmap(-1, max(length, 1)), np.uint8)[:length]
