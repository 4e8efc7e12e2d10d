"""Jobs as a Slurm array, through submitit."""

import getpass
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from muzero.core.errors import UserError
from muzero.core.files import write_atomically
from muzero.core.progress import say
from muzero.experiments import worker
from muzero.experiments.jobs import Job, slug

MOST_REQUEUES = 100
_SECONDS_TO_SAVE = 60
_SECONDS_BETWEEN_POLLS = 3
_LARGEST_ARRAY = 1000  # Slurm's default limit


class _Task:
    """What a node runs: the same worker as a local job."""

    process: Any = None

    def __call__(self, plan_file: Path) -> None:
        self.process = worker.start(plan_file)
        if self.process.wait() in (worker.STOPPED, -signal.SIGTERM):
            # Slurm is taking the node back. Ending now would count as having completed.
            time.sleep(_SECONDS_TO_SAVE)

    def checkpoint(self, plan_file: Path) -> Any:
        """submitit calls this at pre-emption and before the time limit, and requeues the result."""
        from submitit.helpers import DelayedSubmission

        if self.process:
            worker.stop(self.process)
        return DelayedSubmission(_Task(), plan_file)


def require_slurm() -> None:
    try:
        import submitit  # noqa: F401
    except ImportError:
        raise UserError("the Slurm executor needs submitit: pip install submitit") from None
    if not (shutil.which("sbatch") and shutil.which("squeue")):
        raise UserError("sbatch and squeue were not found. Is this a Slurm login node?")


def _queued() -> set[str] | None:
    """The ids of this user's unfinished jobs, or None if the controller does not answer."""
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    answer = subprocess.run(command, capture_output=True, text=True)
    return None if answer.returncode else set(answer.stdout.split())


def _slurm_id(job: Job) -> str | None:
    return job.file(".slurm").read_text() if job.file(".slurm").exists() else None


def _submit(jobs: list[Job]) -> None:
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
        "array_parallelism": resources.parallel,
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


def run_jobs(jobs: list[Job]) -> Iterator[Job]:
    """Yield each job as it leaves the queue. Jobs that an earlier call queued are waited for."""
    if (queued := _queued()) is None:
        raise UserError("squeue fails, so Slurm's controller seems to be down")
    fresh = [job for job in jobs if _slurm_id(job) not in queued and not job.is_done]
    for first in range(0, len(fresh), _LARGEST_ARRAY):
        _submit(fresh[first : first + _LARGEST_ARRAY])
    say("The jobs stay in Slurm's queue if this command is stopped. Run it again to collect them")
    waiting = list(jobs)
    while waiting:
        time.sleep(_SECONDS_BETWEEN_POLLS)
        queued = _queued()
        for job in list(waiting):
            if job.is_done or (queued is not None and _slurm_id(job) not in queued):
                waiting.remove(job)
                yield job
