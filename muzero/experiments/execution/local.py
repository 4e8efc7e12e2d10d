"""Jobs on this machine, one process per core, spread over any GPUs."""

import os
from typing import Any

import jax

from muzero.experiments.execution import worker
from muzero.experiments.execution.jobs import Job
from muzero.runs.provenance import usable_cores

_WORKERS_PER_GPU = 4


def _gpus() -> list[str]:
    """Their names for CUDA_VISIBLE_DEVICES."""
    count = jax.local_device_count() * (jax.default_backend() == "gpu")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (visible.split(",") if visible else list(map(str, range(count))))[:count]


class Local:
    pause = 0.05

    def __init__(self, workers: int | None) -> None:
        self.cores = usable_cores()
        self.gpus = _gpus()
        self.width = workers or len(self.cores[: _WORKERS_PER_GPU * len(self.gpus) or None])
        self.waiting: list[Job] = []
        self.running: dict[int, tuple[Job, Any]] = {}

    def submit(self, jobs: list[Job]) -> None:
        self.waiting += jobs

    def ended(self) -> list[Job]:
        ended = []
        for slot, (job, process) in list(self.running.items()):
            if process.poll() is not None:
                del self.running[slot]
                process.communicate()
                if process.returncode < 0:
                    with job.file(".log").open("a") as log:
                        log.write(f"killed by signal {-process.returncode}\n")
                ended.append(job)
        while self.waiting and len(self.running) < self.width:
            slot = next(i for i in range(self.width) if i not in self.running)
            job, core = self.waiting.pop(0), self.cores[slot % len(self.cores)]
            is_single = all(run.devices == 1 for run in job.plan.runs.values())
            gpu = self.gpus[slot % len(self.gpus)] if self.gpus and is_single else None
            self.running[slot] = job, worker.start(job.file(".plan"), core, gpu)
        return ended

    def cancel(self, job: Job) -> None:
        self.waiting = [other for other in self.waiting if other is not job]
        for slot, (other, process) in list(self.running.items()):
            if other is job:
                worker.stop(process)
                del self.running[slot]

    def close(self) -> None:
        worker.stop(*(process for _, process in self.running.values()))
