"""Stopping a run cleanly at Ctrl-C or SIGTERM."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from muzero.envs.host.contract import HostTask
from muzero.envs.host.vector import VectorEnv

_SECONDS_TO_HANG = 2.0


class Hung(KeyboardInterrupt):
    """After a signal to stop, an environment was still in the same step."""


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM instead of dying of them. A second Ctrl-C acts at once."""
    received: list[int] = []
    last_step: list[Any] = [None]

    def note(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        if not received and hasattr(signal, "setitimer"):
            before[signal.SIGALRM] = signal.signal(signal.SIGALRM, look)
            signal.setitimer(signal.ITIMER_REAL, _SECONDS_TO_HANG, _SECONDS_TO_HANG)
        received.append(number)

    def look(_: int, frame: Any) -> None:
        while frame and frame.f_code not in (HostTask.checked.__code__, VectorEnv.step.__code__):
            frame = frame.f_back
        is_same, last_step[0] = frame and frame is last_step[0], frame
        if is_same:
            raise Hung

    is_main = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM) if is_main}
    try:
        yield received
    finally:
        if received and hasattr(signal, "setitimer"):
            signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
