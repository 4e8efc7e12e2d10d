"""Progress and warnings, on stderr: a live bar on a terminal, an occasional line in a log."""

import functools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

SECONDS_BETWEEN_LINES = 10

_console = Console(stderr=True, markup=False, highlight=False, emoji=False)
_columns = (
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    TextColumn("{task.fields[note]}", markup=False),
    TimeElapsedColumn(),
)
_display = Progress(*_columns, console=_console, transient=True, refresh_per_second=4)


def say(message: str) -> None:
    _console.print(message, soft_wrap=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


warn_once = functools.cache(warn)


Bar = Callable[..., None]  # (done, note="")


@contextmanager
def progress_bar(label: str, total: float | None, shown: bool = True) -> Iterator[Bar]:
    """Opened inside another, it becomes a second row of the same display."""
    is_live, printed_at = shown and _console.is_terminal, time.monotonic()

    def update(done: float, note: str = "") -> None:
        nonlocal printed_at
        note = f"{done:,.0f}" + (f"/{total:,.0f}" if total else "") + f"  {note}"
        if is_live:
            _display.update(task, completed=done, note=note)
        elif shown and time.monotonic() - printed_at > SECONDS_BETWEEN_LINES:
            printed_at = time.monotonic()
            say(f"{label}: {note}".rstrip())

    if is_live:
        task = _display.add_task(label, total=total, note="")
        _display.start()
    try:
        yield update
    finally:
        if is_live:
            _display.remove_task(task)
        if is_live and not _display.tasks:
            _display.stop()
