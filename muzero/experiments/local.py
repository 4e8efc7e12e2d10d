"""Jobs on this machine, one process per core."""

from typing import Any

from muzero.experiments import worker
from muzero.experiments.jobs import Job
from muzero.runs.provenance import usable_cores


class Local:
    pause = 0.05

    def __init__(self, workers: int | None) -> None:
        self.cores = usable_cores()
        self.width = workers or len(self.cores)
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
            self.running[slot] = job, worker.start(job.file(".plan"), core)
        return ended

    def cancel(self, job: Job) -> None:
        self.waiting = [other for other in self.waiting if other is not job]
        for slot, (other, process) in list(self.running.items()):
            if other is job:
                worker.stop(process)
                del self.running[slot]

    def close(self) -> None:
        worker.stop(*(process for _, process in self.running.values()))
