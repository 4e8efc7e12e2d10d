"""Run a study's trials: several at once, and the runs of each one after another."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from muzero.core.errors import UserError
from muzero.core.files import read_json
from muzero.core.formatting import number as shown
from muzero.core.progress import say
from muzero.experiments.execution import inputs
from muzero.experiments.execution.executors import Executor, launch
from muzero.experiments.execution.jobs import Job, set_aside
from muzero.experiments.spec.plan import Plan, Report
from muzero.experiments.tuning.study import Study
from muzero.runs.storage.folder import RunFolder

_RUN = "trial"
_SECONDS_BETWEEN_LOOKS = 0.5
# On a large cluster, trials that all start at once could learn nothing from each other.
_FEWEST_ROUNDS = 4


@dataclass
class _Active:
    number: int
    jobs: list[Job]
    current: int = -1
    seen: int = 0  # evaluations that pruning has looked at


def _evaluations(job: Job) -> list[float]:
    rows = RunFolder(job.run(_RUN)).read_metrics()
    return [row[key] for row in rows for key in ("eval_return", "score") if key in row]


class Runner:
    def __init__(self, study: Study, executor: Executor, work: Path, keep_stale: bool) -> None:
        self.study, self.space, self.executor = study, study.space, executor
        self.work, self.keep_stale = work, keep_stale
        self.active: list[_Active] = []

    def run(self) -> None:
        study, wanted = self.study, self.space.settings.trials
        if not self.keep_stale:
            self._reopen_stale()
        waiting = [i for i, trial in enumerate(study.trials) if trial.state == "running"]
        width = min(self.executor.width, max(2, wanted // _FEWEST_ROUNDS))
        while self.active or waiting or len(study.trials) < wanted:
            if len(self.active) < width and (waiting or len(study.trials) < wanted):
                self._start(waiting.pop(0) if waiting else study.ask())
                continue
            time.sleep(max(self.executor.pause, _SECONDS_BETWEEN_LOOKS))
            ended = self.executor.ended()
            for trial in list(self.active):
                job = trial.jobs[trial.current]
                if job not in ended:
                    self._consider_pruning(trial)
                elif job.is_done:
                    self._advance(trial)
                else:
                    self._end(trial, "failed", error=job.failure().replace(str(self.work), ""))

    def _reopen_stale(self) -> None:
        for number, trial in enumerate(self.study.trials):
            if reasons := inputs.changes(trial.inputs):
                say(f"trial {number} will run again, since {' and '.join(reasons[:5])}")
                self.study.update(
                    number, state="running", score=None, curve=[], error="", inputs={}
                )

    def _start(self, number: int) -> None:
        settings, values = self.space.settings, self.study.trials[number].values
        self.active.append(trial := _Active(number, []))
        try:
            configs = [self.space.config(env, values) for env in self.space.envs]
        except UserError as error:  # Values that are each in range may not go together.
            self._end(trial, "failed", error=str(error))
            return
        blank = {"name": self.space.name, "question": "", "report": Report(), "variants": []}
        for seed in settings.seeds:
            for config in configs:
                plan = Plan.parse(
                    blank | {"seeds": [seed], "slurm": settings.slurm, "runs": {_RUN: config}}
                )
                trial.jobs.append(Job(_RUN, plan, self.work))
        self._advance(trial)

    def _advance(self, trial: _Active) -> None:
        """Start the next of its runs that is not done, or else finish it."""
        for job in trial.jobs[trial.current + 1 :]:
            trial.current += 1
            if not self.keep_stale and job.why_stale():
                set_aside(job.file(".json"), self.work)
            if not job.is_done:
                # Another trial may have drawn the same values. Then both wait for the one job.
                if not self._is_shared(trial):
                    launch(self.executor, [job], self.keep_stale)
                return
        runs = self._scores(trial)
        is_final = self.space.settings.objective == "final"
        self._end(
            trial,
            "complete",
            float(np.mean([r[-1] if is_final else sum(r) / len(r) for r in runs])),
        )

    def _is_shared(self, trial: _Active) -> bool:
        job = trial.jobs[trial.current]
        return any(t is not trial and t.jobs[t.current] == job for t in self.active)

    def _stamp(self, job: Job) -> inputs.Inputs:
        path = inputs.stamp_of(job.run(_RUN))
        return read_json(path) if path.exists() else {}

    def _scores(self, trial: _Active) -> list[list[float]]:
        """The normalised evaluations of each run so far."""
        return [
            [self.space.normalised(job.plan.runs[_RUN].env, x) for x in _evaluations(job)]
            for job in trial.jobs[: trial.current + 1]
        ]

    def _curve(self, trial: _Active) -> list[float]:
        scores = [score for run in self._scores(trial) for score in run]
        return (np.cumsum(scores) / np.arange(1, len(scores) + 1)).tolist()

    def _consider_pruning(self, trial: _Active) -> None:
        job, curve = trial.jobs[trial.current], self._curve(trial)
        if not self.space.settings.prune or len(curve) == trial.seen:
            return
        trial.seen = len(curve)
        # Until its worker has set it aside, a stale run still shows its old evaluations.
        if not self.keep_stale and inputs.changes(self._stamp(job)):
            return
        if self.study.should_prune(trial.number, curve, job.plan.runs[_RUN].monitor.times // 3):
            if not self._is_shared(trial):
                self.executor.cancel(job)
            self._end(trial, "pruned")

    def _end(self, trial: _Active, state: str, score: float | None = None, error: str = "") -> None:
        self.active.remove(trial)
        stamps = [self._stamp(job) for job in trial.jobs[: trial.current + 1]]
        made_from = {name: value for stamp in stamps for name, value in stamp.items()}
        curve = [] if error else self._curve(trial)
        self.study.update(
            trial.number, state=state, score=score, curve=curve, error=error, inputs=made_from
        )
        values = self.study.trials[trial.number].values.items()
        told = ", ".join(f"{k}={shown(v) if isinstance(v, float) else v}" for k, v in values)
        say(f"trial {trial.number}: {told}: {error or (state if score is None else shown(score))}")
