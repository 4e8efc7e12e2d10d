"""An experiment from its file to its folder of results."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from muzero.core.errors import UserError, unknown
from muzero.core.files import contents, locked, read_json, write_atomically
from muzero.core.progress import progress_bar, say
from muzero.experiments import local, slurm
from muzero.experiments.jobs import Job, first_jobs, slug, tournaments
from muzero.experiments.plan import Plan, read_plan
from muzero.experiments.report import write_results
from muzero.experiments.source import load_plan

EXECUTORS = ("local", "slurm")


def work_folder(out: Path) -> Path:
    """Runs and checkpoints lie beside the results, which stay small enough to commit."""
    out = out.resolve()
    return out.with_name(out.name + ".runs")


def _execute(jobs: list[Job], workers: int | None, executor: str) -> list[Job]:
    """Do the jobs that are not yet done, and return those that failed."""
    todo, failed = [job for job in jobs if not job.is_done], []
    if kept := len(jobs) - len(todo):
        say(f"{kept} of {len(jobs)} jobs are already done, in {jobs[0].work}")
    if not todo:
        return []
    for job in todo:
        write_atomically(job.file(".plan"), job.plan.model_dump_json())
    ended: Any = slurm.run_jobs(todo) if executor == "slurm" else local.run_jobs(todo, workers)
    with closing(ended), progress_bar("jobs", len(jobs)) as bar:
        bar.update(kept)
        for count, job in enumerate(ended, kept + 1):
            bar.update(count, job.label)
            if not job.is_done:
                failed.append(job)
                say(f"failed: {job.label}: {job.failure()} (see {job.file('.log')})")
    return failed


def run_plan(plan: Plan, out: Path, workers: int | None, executor: str) -> dict[str, Any]:
    started, work = time.monotonic(), work_folder(out)
    if executor not in EXECUTORS:
        raise unknown("executor", executor, EXECUTORS)
    if workers is not None and workers < 1:
        raise UserError(f"workers must be at least 1, not {workers}")
    if executor == "slurm":
        slurm.require_slurm()
    with locked(work):
        write_atomically(work / ".gitignore", "*\n")
        jobs = first_jobs(plan, work)
        failed = _execute(jobs, workers, executor)
        matches = tournaments(plan, work, failed)
        failed += _execute(matches, workers, executor)
        results = [job.result() for job in jobs + matches if job.is_done]
        failures = [
            {"job": job.label, "error": job.failure().replace(str(work), "")} for job in failed
        ]
        summary = write_results(out, plan, results, failures, time.monotonic() - started)
    say(f"The results are in {out}")
    return summary


def _is_unfinished(out: Path, plan: Plan) -> bool:
    """Whether `out` holds this very experiment, with jobs still to be made good."""
    try:
        same = read_plan(out / "config.toml") == plan
        return same and (
            not (out / "summary.json").exists() or bool(read_json(out / "summary.json")["failed"])
        )
    except UserError:
        return False


def _listing(plan: Plan, work: Path) -> Iterator[dict[str, Any]]:
    for job in first_jobs(plan, work) + tournaments(plan, work, []):
        yield {
            "job": job.title,
            "seed": job.seed,
            "train_steps": job.trains * sum(config.steps for config in job.plan.runs.values()),
            "variants": [variant.name for variant in job.plan.variants],
            "done": job.is_done,
        }


def experiment(
    file: str | Path,
    out: str | Path | None = None,
    *,
    workers: int | None = None,
    executor: str = "local",
    dry_run: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Run an experiment file into `out`, by default results/NAME, and return its summary.

    Finished jobs are kept in `OUT.runs` and are not done again. `dry_run` only lists the jobs.
    """
    plan = load_plan(Path(file).expanduser())
    out = Path(out or f"results/{slug(plan.name)}").expanduser()
    if dry_run:
        return {"name": plan.name, "jobs": list(_listing(plan, work_folder(out)))}
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Choose a folder with --out")
    if contents(out) and not (overwrite or _is_unfinished(out, plan)):
        raise UserError(
            f"{out} is not empty. Check stored results with `muzero reproduce {out}`, "
            "choose another folder with --out, or add --overwrite"
        )
    return run_plan(plan, out, workers, executor.lower())
