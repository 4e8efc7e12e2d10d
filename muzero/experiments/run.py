"""An experiment from its file to its folder of results."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from muzero.core.errors import UserError
from muzero.core.files import contents, locked, read_json, writing
from muzero.core.progress import progress_bar, say
from muzero.core.trust import takes_trust
from muzero.experiments.execution import inputs
from muzero.experiments.execution.executors import Executor, launch, make_executor
from muzero.experiments.execution.jobs import Job, first_jobs, folder_name, set_aside, tournaments
from muzero.experiments.results.folder import gathered, write_results
from muzero.experiments.spec.datasets import make_missing
from muzero.experiments.spec.plan import Plan, read_plan
from muzero.experiments.spec.source import load_plan


def work_folder(out: Path) -> Path:
    """Runs and checkpoints lie beside the results, which stay small enough to commit."""
    out = out.resolve()
    return out.with_name(out.name + ".runs")


def _set_aside_stale(jobs: list[Job]) -> None:
    stale = [(job, reasons) for job in jobs if (reasons := job.why_stale())]
    if stale:
        reasons = list(dict.fromkeys(reason for _, reasons in stale for reason in reasons))
        say(
            f"{len(stale)} finished job(s) will run again, since {' and '.join(reasons[:5])}. "
            "--keep-stale would keep them"
        )
    for job, _ in stale:
        set_aside(job.file(".json"), job.work)


def _execute(jobs: list[Job], executor: Executor, keep_stale: bool) -> list[Job]:
    """Do the jobs that are not yet done, and return those that failed."""
    if not keep_stale:
        _set_aside_stale(jobs)
    todo, failed = [job for job in jobs if not job.is_done], []
    if count := len(jobs) - len(todo):
        say(f"{count} of {len(jobs)} jobs are already done, in {jobs[0].work}")
    launch(executor, todo, keep_stale)
    with progress_bar("jobs", len(jobs), bool(todo)) as bar:
        bar(count)
        while count < len(jobs):
            time.sleep(executor.pause)
            for job in executor.ended():
                bar(count := count + 1, job.label)
                if not job.is_done:
                    failed.append(job)
                    say(f"failed: {job.label}: {job.failure()} (see {job.file('.log')})")
    return failed


def run_plan(
    plan: Plan, out: Path, workers: int | None, executor: str, keep_stale: bool = False
) -> dict[str, Any]:
    make_missing(plan.datasets)
    started, work = time.monotonic(), work_folder(out)
    with closing(make_executor(executor, workers, plan.slurm)) as queue, locked(work):
        jobs = first_jobs(plan, work)
        failed = _execute(jobs, queue, keep_stale)
        matches = tournaments(plan, work, failed)
        failed += _execute(matches, queue, keep_stale)
        done = [job for job in jobs + matches if job.is_done]
        results = [job.result() for job in done]
        record = {
            "failed": [
                {"job": job.label, "error": job.failure().replace(str(work), "")} for job in failed
            ],
            # Without the flag, these come from an edit made while the jobs ran.
            "stale": list(dict.fromkeys(reason for job in done for reason in job.why_stale())),
            "inputs": {
                k: v for r in results for k, v in inputs.particular(r.get("inputs", {})).items()
            },
            "last_call_seconds": round(time.monotonic() - started, 1),
        }
        with writing(out):
            (out / "summary.json").unlink(missing_ok=True)
        summary = write_results(out, gathered(plan, results, record))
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


def _listing(plan: Plan, work: Path, keep_stale: bool) -> Iterator[dict[str, Any]]:
    for job in first_jobs(plan, work) + tournaments(plan, work, []):
        stale = job.why_stale()
        yield {
            "job": job.title,
            "seed": job.seed,
            "train_steps": job.trains * sum(config.steps for config in job.plan.runs.values()),
            "variants": [variant.name for variant in job.plan.variants],
            "done": job.is_done and (keep_stale or not stale),
            "stale": stale,
        }


@takes_trust
def experiment(
    file: str | Path,
    out: str | Path | None = None,
    *,
    workers: int | None = None,
    executor: str = "local",
    dry_run: bool = False,
    overwrite: bool = False,
    keep_stale: bool = False,
    trust: bool = False,
) -> dict[str, Any]:
    """Run an experiment file into `out`, by default results/NAME, and return its summary.

    Finished jobs are kept in `OUT.runs`. They are done again only if their code, weights or data
    have changed, and with `keep_stale` not even then. `dry_run` only lists the jobs.
    """
    plan = load_plan(Path(file).expanduser(), executor)
    out = Path(out or f"results/{folder_name(plan.name)}").expanduser()
    if dry_run:
        return {"name": plan.name, "jobs": list(_listing(plan, work_folder(out), keep_stale))}
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Choose a folder with --out")
    if contents(out) and not (overwrite or _is_unfinished(out, plan)):
        raise UserError(
            f"{out} is not empty. Check stored results with `muzero reproduce {out}`, "
            "choose another folder with --out, or add --overwrite"
        )
    return run_plan(plan, out, workers, executor, keep_stale)
