"""The process of one job: `python -m muzero.experiments.execution.worker JOB.plan [CORE]`."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

STOPPED = 128 + signal.SIGTERM


def start(
    plan_file: Path, core: int | None = None, gpu: str | None = None
) -> subprocess.Popen[bytes]:
    """The worker stops, saving first, when its stdin closes: so it never outlives its parent."""
    command = [
        sys.executable,
        "-u",
        "-m",
        __name__,
        str(plan_file),
        *([] if core is None else [str(core)]),
    ]
    # Several workers may share a GPU, which each would otherwise reserve whole.
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ}
    environment |= {"CUDA_VISIBLE_DEVICES": gpu} if gpu else {}
    with plan_file.with_suffix(".log").open("ab") as log:
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment
        )


def stop(*processes: subprocess.Popen[bytes]) -> None:
    for process in processes:
        process.terminate()
    for process in processes:
        process.communicate()


def _stop_with_parent() -> None:
    while os.read(0, 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def _work(plan_file: Path) -> int:
    import filelock

    from muzero.core.errors import UserError
    from muzero.core.files import read_json, write_json
    from muzero.experiments.execution.measure import perform
    from muzero.experiments.spec.plan import Plan
    from muzero.runs.process import cache_compilations

    cache_compilations()
    result = plan_file.with_suffix(".json")
    try:
        # A worker of an earlier call may still be saving, or even finishing, this job.
        with filelock.FileLock(plan_file.with_suffix(".lock")):
            if not result.exists():
                values = read_json(plan_file)
                keep_stale = values.pop("keep_stale", False)
                write_json(result, perform(Plan.parse(values), plan_file.parents[1], keep_stale))
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return STOPPED
    return 0


if __name__ == "__main__":
    if hasattr(signal, "SIGUSR2"):
        # Slurm's warning of the time limit is for the parent, which then asks for a clean stop.
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    # XLA sizes its thread pool when it loads, so JAX is imported only after this.
    if len(sys.argv) > 2 and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {int(sys.argv[2])})
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    sys.exit(_work(Path(sys.argv[1])))
