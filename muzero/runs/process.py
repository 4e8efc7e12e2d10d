"""The whole process: its compilation cache, its signals and its fellows on other hosts.

Importing the package changes none of these.
"""

import hashlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax

from muzero.core.errors import UserError
from muzero.runs.provenance import processor
from muzero.training.devices import highest_on_any_host


def cache_compilations() -> None:
    """Keep compiled programs between runs, where JAX_COMPILATION_CACHE_DIR says or in ~/.cache."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        # Machine code does not carry over between the processors that share a home folder.
        folder = home / "muzero" / hashlib.sha256(processor().encode()).hexdigest()[:12]
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError:
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def join_hosts(coordinator: str, processes: int | None, process_id: int | None) -> None:
    """Become one of the processes of a run. `auto` takes all three from Slurm or MPI."""
    options = {}
    if coordinator.lower() != "auto":
        if processes is None or process_id is None or not 0 <= process_id < processes:
            raise UserError("--coordinator needs --processes N and a --process-id from 0 to N − 1")
        if not coordinator.rpartition(":")[2].isdigit():
            raise UserError(f"--coordinator must be HOST:PORT or auto, not {coordinator!r}")
        options = {
            "coordinator_address": coordinator,
            "coordinator_bind_address": coordinator,
            "num_processes": processes,
            "process_id": process_id,
        }
    try:
        jax.distributed.initialize(**options)  # type: ignore[arg-type]
    except (ValueError, RuntimeError) as error:
        raise UserError(f"cannot join the other processes: {error}") from None


def in_first_process(action: Callable[[], None]) -> None:
    """Run `action` in the first process, which alone writes, and let all fail if it does."""
    failure = None
    if jax.process_index() == 0:
        try:
            action()
        except UserError as error:
            failure = error
    if highest_on_any_host(failure is not None):
        raise failure or UserError("the first process stopped; see its message")


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM instead of dying of them. A second Ctrl-C acts at once."""
    received: list[int] = []

    def note(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    is_main = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM) if is_main}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
