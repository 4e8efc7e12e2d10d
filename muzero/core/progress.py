"""Progress and warnings, on stderr: a live bar on a terminal, an occasional line in a log."""

import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

SECONDS_BETWEEN_LINES = 10

_console = Console(stderr=True, markup=False, highlight=False, emoji=False)
_open_bars: list["Bar"] = []


def say(message: str) -> None:
    _console.print(message, soft_wrap=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


warn_once = functools.cache(warn)


class Bar:
    def __init__(self, label: str, total: float | None, live: Progress | None, shown: bool) -> None:
        self.label, self.total, self.live, self.shown = label, total, live, shown
        self.task = live.add_task(label, total=total, note="") if live else None
        self.printed_at = time.monotonic()

    def update(self, done: float, note: str = "") -> None:
        count = f"{done:,.0f}" + (f"/{self.total:,.0f}" if self.total else "")
        if self.live and self.task is not None:
            self.live.update(self.task, completed=done, note=f"{count}  {note}")
        elif self.shown and time.monotonic() - self.printed_at > SECONDS_BETWEEN_LINES:
            self.printed_at = time.monotonic()
            say(f"{self.label}: {count}  {note}".rstrip())


@contextmanager
def progress_bar(label: str, total: float | None, shown: bool = True) -> Iterator[Bar]:
    """A bar. Opened inside another, it becomes a second row of the same display."""
    live = _open_bars[-1].live if _open_bars else None
    owns_display = shown and live is None and _console.is_terminal
    if owns_display:
        live = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[note]}", markup=False),
            TimeElapsedColumn(),
            console=_console,
            transient=True,
            refresh_per_second=4,
        )
        live.start()
    bar = Bar(label, total, live if shown else None, shown)
    _open_bars.append(bar)
    try:
        yield bar
    finally:
        _open_bars.remove(bar)
        if live and owns_display:
            live.stop()
        elif live and bar.task is not None:
            live.remove_task(bar.task)
