"""Share work among the cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8


def usable_cores() -> int:
    """Under Slurm or taskset, these are fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(work: Callable[[Item], Result], items: Iterable[Item], ahead: int = 0) -> Iterator[Result]:
    """Like `map`, on threads and in flat memory.

    While the caller uses a result, up to `ahead` more are worked on. That suits a caller which waits for a GPU. With
    none, threads and caller take turns, and so never fight for the cores.
    """
    threads, items = min(usable_cores(), _MOST_THREADS), iter(items)
    with ThreadPoolExecutor(threads) as pool:
        if not ahead:
            while chunk := list(islice(items, threads)):
                yield from list(pool.map(work, chunk))
            return
        waiting = deque(pool.submit(work, item) for item in islice(items, ahead))
        while waiting:
            waiting.extend(pool.submit(work, item) for item in islice(items, 1))
            yield waiting.popleft().result()
