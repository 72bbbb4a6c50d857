"""The time of a run and the request to stop it, on which all ranks agree."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # the process that only starts the ranks does without torch
    from vision.runtime.distributed import Distributed


class Clock:
    def __init__(self, world: "Distributed", started: float) -> None:
        self.world, self.started = world, started
        self.signal = self._received = 0

    def read(self) -> float:
        """Seconds since the start. It also sets `signal` once any rank has had one."""
        now, number = self.world.all_gather_numbers(time.monotonic() - self.started, self._received).amax(0).tolist()
        self.signal = int(number)
        return now

    def hear(self, number: int, _: object) -> None:
        """A signal handler that only asks to stop. A second Ctrl-C stops at once."""
        if number == self._received == signal.SIGINT:
            raise KeyboardInterrupt
        self._received = number


@contextmanager
def handling_stops(handler: Callable[[int, Any], None]) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier or signal.SIG_DFL)
