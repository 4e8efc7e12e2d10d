"""The whole process: its compilation cache, its signals and its fellows on other hosts.

Importing the package changes none of these.
"""

import hashlib
import os
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax

from muzero.core.errors import UserError
from muzero.runs.provenance import processor
from muzero.training.devices import highest_on_any_host

_CACHE_BYTES = 2**30
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w.]+)'")


def _heal(folder: Path) -> None:
    """JAX only warns of a damaged entry, and never replaces it. So drop that program's entries."""
    show = warnings.showwarning

    def drop_or_show(message: Any, *rest: Any, **named: Any) -> None:
        if not (found := _UNREADABLE.match(str(message))):
            return show(message, *rest, **named)
        with suppress(OSError):
            for path in folder.glob(f"{found[1]}-*"):
                path.unlink()

    warnings.showwarning = drop_or_show


def cache_compilations() -> None:
    """Keep compiled programs between runs, where JAX_COMPILATION_CACHE_DIR says or in ~/.cache."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        # Machine code does not carry over between the processors that share a home folder.
        folder = home / "muzero" / hashlib.sha256(processor().encode()).hexdigest()[:16]
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError:
            return
        _heal(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def _bind_address(coordinator: str) -> str | None:
    """Loopback only if that was asked for: a host's own name often maps to 127.0.1.1.

    None leaves it to JAX, which takes its variable, or else listens on every interface.
    """
    host = coordinator.rpartition(":")[0].lower()
    is_local = host in ("localhost", "[::1]") or host.startswith("127.")
    return coordinator if is_local and "JAX_COORDINATOR_BIND_ADDRESS" not in os.environ else None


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
            "coordinator_bind_address": _bind_address(coordinator),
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
