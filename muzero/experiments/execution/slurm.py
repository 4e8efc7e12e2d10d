"""Jobs as a Slurm array, through submitit."""

import getpass
import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from muzero.core.errors import UserError
from muzero.core.files import write_atomically
from muzero.core.progress import say
from muzero.experiments.execution import worker
from muzero.experiments.execution.jobs import Job, slug

MOST_REQUEUES = 100
_SECONDS_TO_SAVE = 60
_LARGEST_ARRAY = 1000  # Slurm's default limit


class _Task:
    """What a node runs: the same worker as a local job."""

    process: Any = None

    def __call__(self, plan_file: Path) -> None:
        self.process = worker.start(plan_file)
        # Not `wait`: it holds a lock that `checkpoint`, called from a signal handler, would need.
        while self.process.poll() is None:
            time.sleep(0.2)
        if self.process.returncode in (worker.STOPPED, -signal.SIGTERM, -signal.SIGUSR2):
            # Slurm is taking the node back. Ending now would count as having completed.
            time.sleep(_SECONDS_TO_SAVE)

    def checkpoint(self, plan_file: Path) -> Any:
        """submitit calls this at pre-emption and before the time limit, and requeues the result."""
        from submitit.helpers import DelayedSubmission

        if self.process and self.process.returncode is None:
            self.process.terminate()
            # The signal may have come inside `poll`, which holds that lock too.
            with suppress(ChildProcessError):
                os.waitpid(self.process.pid, 0)
        return DelayedSubmission(_Task(), plan_file)


def _require_slurm() -> None:
    try:
        import submitit  # noqa: F401
    except ImportError:
        raise UserError("the Slurm executor needs submitit: pip install submitit") from None
    if not (shutil.which("sbatch") and shutil.which("squeue")):
        raise UserError("sbatch and squeue were not found. Is this a Slurm login node?")


def _queued() -> set[str] | None:
    """The ids of this user's unfinished jobs, or None if the controller does not answer."""
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    # SQUEUE_STATES and its like would hide live jobs, and so would a hidden partition.
    plain = {name: x for name, x in os.environ.items() if not name.startswith("SQUEUE_")}
    answer = subprocess.run([*command, "--all"], capture_output=True, text=True, env=plain)
    return None if answer.returncode else set(answer.stdout.split())


def _slurm_id(job: Job) -> str | None:
    return job.file(".slurm").read_text() if job.file(".slurm").exists() else None


def _submit(jobs: list[Job], parallel: int) -> None:
    import submitit

    plan, resources = jobs[0].plan, jobs[0].plan.slurm
    executor = submitit.SlurmExecutor(jobs[0].work / "slurm", max_num_timeout=MOST_REQUEUES)
    options = {
        "job_name": slug(plan.name),
        "time": resources.minutes,
        "cpus_per_task": resources.cpus,
        "partition": resources.partition,
        "account": resources.account,
        "gpus_per_node": resources.gpus,
        "mem": resources.memory_gb and f"{round(resources.memory_gb * 1024)}M",
        "array_parallelism": parallel,
        "signal_delay_s": _SECONDS_TO_SAVE,
        "additional_parameters": {"requeue": True, **resources.options},
    }
    executor.update_parameters(**{key: value for key, value in options.items() if value})
    try:
        submitted = executor.map_array(_Task(), [job.file(".plan") for job in jobs])
    except submitit.core.utils.FailedJobError as error:
        raise UserError(f"Slurm refused the jobs: {str(error).strip()}") from None
    for job, handle in zip(jobs, submitted, strict=True):
        write_atomically(job.file(".slurm"), str(handle.job_id))


class SlurmQueue:
    pause = 15.0

    def __init__(self, width: int) -> None:
        _require_slurm()
        self.width = width
        self.waiting: list[Job] = []

    def submit(self, jobs: list[Job]) -> None:
        """Jobs that an earlier call queued are only waited for."""
        if (queued := _queued()) is None:
            raise UserError("squeue fails, so Slurm's controller seems to be down")
        fresh = [job for job in jobs if _slurm_id(job) not in queued and not job.is_done]
        for first in range(0, len(fresh), _LARGEST_ARRAY):
            _submit(fresh[first : first + _LARGEST_ARRAY], self.width)
        self.waiting += jobs

    def ended(self) -> list[Job]:
        queued = _queued()
        ended = [
            job
            for job in self.waiting
            if job.is_done or (queued is not None and _slurm_id(job) not in queued)
        ]
        self.waiting = [job for job in self.waiting if job not in ended]
        return ended

    def cancel(self, job: Job) -> None:
        self.waiting.remove(job)
        subprocess.run(["scancel", _slurm_id(job) or ""], capture_output=True)

    def close(self) -> None:
        if self.waiting:
            say("The jobs stay in Slurm's queue. Run the same command again to collect them")
