"""Where jobs run."""

from typing import Protocol

from muzero.core.errors import UserError, unknown
from muzero.core.files import write_atomically, write_json
from muzero.experiments.execution.jobs import Job
from muzero.experiments.execution.local import Local
from muzero.experiments.execution.slurm import SlurmQueue
from muzero.experiments.spec.plan import Slurm

EXECUTORS = ("local", "slurm")


class Executor(Protocol):
    pause: float
    """Seconds between calls of `ended`."""
    width: int
    """Most jobs that run at once."""

    def submit(self, jobs: list[Job]) -> None: ...

    def ended(self) -> list[Job]:
        """The jobs that have ended since the last call, done or not."""

    def cancel(self, job: Job) -> None: ...
    def close(self) -> None: ...


def make_executor(name: str, workers: int | None, slurm: Slurm) -> Executor:
    if name.lower() not in EXECUTORS:
        raise unknown("executor", name, EXECUTORS)
    if workers is not None and workers < 1:
        raise UserError(f"workers must be at least 1, not {workers}")
    return Local(workers) if name.lower() == "local" else SlurmQueue(workers or slurm.parallel)


def launch(executor: Executor, jobs: list[Job], keep_stale: bool = False) -> None:
    for job in jobs:
        write_json(job.file(".plan"), job.plan.model_dump(mode="json") | {"keep_stale": keep_stale})
    if jobs:
        write_atomically(jobs[0].work / ".gitignore", "*\n")
        executor.submit(jobs)
