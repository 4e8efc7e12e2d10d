"""The units of work of an experiment, and the files by which they are known to be done."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from muzero.core.errors import UserError
from muzero.core.files import read_json, writing
from muzero.experiments.execution import inputs
from muzero.experiments.spec.plan import Plan, fingerprint


def slug(name: str) -> str:
    words = re.sub(r"(?:[^\w.=]|_)+", "-", name).strip("-.")[:60]
    return words.encode()[:120].decode(errors="ignore") or "x"


def folder_name(name: str) -> str:
    """A slug, with a hash where letters or symbols of the name would be lost in it."""
    kept = slug(name)
    lost = re.sub(r"[\x00-/:-@\[-`{-\x7f]", "", name) != re.sub(r"[-.=]", "", kept)
    return f"{kept}-{fingerprint(name)}" if lost else kept


def set_aside(path: Path, work: Path) -> None:
    """Move what is stale out of the way. It is never deleted."""
    places = (work / "stale" / f"{number}-{path.name}" for number in itertools.count(1))
    with writing(path):
        (work / "stale").mkdir(exist_ok=True)
        path.rename(next(place for place in places if not place.exists()))


def run_folder(work: Path, plan: Plan, run: str, seed: int) -> Path:
    """Named by its config too, so that an edited experiment reuses only what still applies."""
    return work / f"{slug(run)}-{fingerprint(plan.runs[run])}-seed{seed}"


@dataclass(frozen=True)
class Job:
    """One seed of a part of the plan: train its runs, then measure its variants."""

    title: str
    plan: Plan
    work: Path

    @property
    def seed(self) -> int:
        return self.plan.seeds[0]

    def file(self, suffix: str) -> Path:
        content = fingerprint(self.plan.variants, self.plan.runs)
        return self.work / "jobs" / f"{slug(self.title)}-{content}-seed{self.seed}{suffix}"

    def run(self, name: str) -> Path:
        return run_folder(self.work, self.plan, name, self.seed)

    @property
    def trains(self) -> bool:
        """False for a round robin, whose runs earlier jobs have trained."""
        return not self.plan.is_tournament

    @property
    def is_done(self) -> bool:
        return self.file(".json").exists()

    @property
    def label(self) -> str:
        return f"{self.title}, seed {self.seed}"

    def result(self) -> dict[str, Any]:
        return read_json(self.file(".json"))

    def why_stale(self) -> list[str]:
        """Empty unless it is done, and something that decided its result has changed since."""
        try:
            return inputs.changes(self.result().get("inputs")) if self.is_done else []
        except UserError:
            return [f"{self.file('.json').name} is damaged"]

    def failure(self) -> str:
        """The last thing that the job said."""
        log = self.file(".log")
        lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
        return lines[-1].removeprefix("error: ") if lines else "it left no message"


def first_jobs(plan: Plan, work: Path) -> list[Job]:
    """A job for each run and for each series of planners. For a round robin they only train."""
    groups: dict[tuple[bool, str], list[Any]] = {}
    for variant in plan.variants:
        if variant.run or not plan.is_tournament:
            groups.setdefault((not variant.run, variant.run or variant.series), []).append(variant)
    jobs = []
    for seed in plan.seeds:
        for (_, title), variants in groups.items():
            part = plan.subset(variants, [seed])
            jobs.append(
                Job(
                    title,
                    part.model_copy(update={"variants": []}) if plan.is_tournament else part,
                    work,
                )
            )
    return jobs


def tournaments(plan: Plan, work: Path, failed: list[Job]) -> list[Job]:
    """A round robin for each seed, among the variants whose training did not fail."""
    jobs = []
    for seed in plan.seeds if plan.is_tournament else ():
        lost = {job.title for job in failed if job.seed == seed}
        if len(variants := [v for v in plan.variants if v.run not in lost]) > 1:
            jobs.append(Job("matches", plan.subset(variants, [seed]), work))
    return jobs
