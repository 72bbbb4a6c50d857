"""What the user sees while work goes on: a live bar on a terminal, plain lines elsewhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

_SECONDS_BETWEEN_LINES = 30


class _Escaping:
    """A stream that writes what its encoding lacks as escapes such as \\u732b, where the plain one would raise."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        encoding = getattr(self._stream, "encoding", None) or "utf-8"
        return self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _Console(Console):
    @property
    def file(self) -> Any:
        return _Escaping(super().file)

    @file.setter
    def file(self, stream: IO[str]) -> None:
        self._file = stream


console = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)  # users' names stay text


def say(message: str) -> None:
    console.print(message)


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


@contextmanager
def progress(title: str, start: float = 0.0) -> Iterator[Callable[[float, str], None]]:
    """Yields a function that takes the share done, from 0 to 1, and a few words on the state."""
    name, state = (TextColumn(text, markup=False) for text in ("{task.fields[title]}", "{task.description}"))
    columns = name, BarColumn(), TaskProgressColumn(), state
    live = console.is_terminal and not console.quiet
    started = printed = time.monotonic()
    with Progress(*columns, console=console, transient=True, disable=not live, refresh_per_second=2) as bar:
        task = bar.add_task("", total=1, title=title)

        def update(done: float, state: str) -> None:
            nonlocal printed
            now = time.monotonic()
            state = f"{state}  ETA {clock((now - started) * (1 - done) / max(done - start, 1e-9))}"
            bar.update(task, completed=done, description=state)
            if bar.disable and now - printed >= _SECONDS_BETWEEN_LINES:
                printed = now
                say(f"{title} {done:4.0%}  {state}")

        yield update
