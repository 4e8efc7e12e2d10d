"""Jobs on this machine, one process per core."""

import time
from collections.abc import Iterator
from typing import Any

from muzero.experiments import worker
from muzero.experiments.jobs import Job
from muzero.runs.provenance import usable_cores


def run_jobs(jobs: list[Job], workers: int | None) -> Iterator[Job]:
    """Yield each job as it ends, done or not."""
    cores = usable_cores()
    waiting = list(jobs)
    running: dict[int, tuple[Job, Any]] = {}
    try:
        while waiting or running:
            for slot in range(min(workers or len(cores), len(jobs))):
                if slot not in running and waiting:
                    job = waiting.pop(0)
                    running[slot] = job, worker.start(job.file(".plan"), cores[slot % len(cores)])
                if slot in running and running[slot][1].poll() is not None:
                    job, process = running.pop(slot)
                    process.communicate()
                    if process.returncode < 0:
                        with job.file(".log").open("a") as log:
                            log.write(f"killed by signal {-process.returncode}\n")
                    yield job
            time.sleep(0.05)
    finally:
        worker.stop(*(process for _, process in running.values()))
