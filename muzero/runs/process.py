"""Settings for a whole process.

Commands and workers apply them; importing the package never does.
"""

import hashlib
import os
from pathlib import Path

import jax

from muzero.core.errors import UserError
from muzero.runs.provenance import processor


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
