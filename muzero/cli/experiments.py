"""The commands that run, report, reproduce and tune experiments."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import muzero
from muzero.cli import show
from muzero.cli.calling import Json, Trust, answer

Workers = Annotated[int | None, Option(help="Processes at once; by default one per core.")]
Executor = Annotated[str, Option(help="local or slurm.")]
KeepStale = Annotated[
    bool,
    Option("--keep-stale", help="Keep finished jobs whose code, weights or data have changed."),
]


def experiment(
    file: Annotated[Path, Argument(help="The experiment's TOML file.")],
    out: Annotated[Path | None, Option(help="The results; by default results/NAME.")] = None,
    workers: Workers = None,
    executor: Executor = "local",
    dry_run: Annotated[bool, Option("--dry-run", help="Check the file and list the jobs.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the results in --out.")] = False,
    keep_stale: KeepStale = False,
    json: Json = False,
    trust: Trust = False,
) -> None:
    """Run an experiment, or go on with one. Exits with 1 if a job failed."""
    if answer(muzero.experiment, show.jobs if dry_run else show.findings, **locals()).get("failed"):
        raise typer.Exit(1)


def reproduce(
    results: Annotated[Path, Argument(help="A folder such as results/pruning.")],
    out: Annotated[
        Path | None, Option(help="The new results; by default runs/reproduce-NAME.")
    ] = None,
    variant: Annotated[str | None, Option(help="Rerun only this variant.")] = None,
    seeds: Annotated[int | None, Option(help="Rerun only the first N seeds.")] = None,
    workers: Workers = None,
    executor: Executor = "local",
    json: Json = False,
    trust: Trust = False,
) -> None:
    """Rerun stored results and compare. Exits with 1 if they disagree."""
    if not answer(muzero.reproduce, show.reproduction, **locals())["agrees"]:
        raise typer.Exit(1)


def report(
    results: Annotated[list[Path], Argument(help="One or several folders of results.")],
    out: Annotated[
        Path | None,
        Option(help="By default runs/report-NAME. The folder itself renews its README."),
    ] = None,
    kind: Annotated[str, Option("--format", help="Of the figures: png, pdf or svg.")] = "png",
    baseline: Annotated[str | None, Option(help="The variant to take differences from.")] = None,
    json: Json = False,
    assignments: Annotated[
        list[str] | None, Option("--set", help="KEY=VALUE of [report], such as size=[3.3,2.2].")
    ] = None,
) -> None:
    """Make tables and figures from stored results, with no run."""
    from muzero.config.loading import parse_assignments

    settings = parse_assignments(assignments or [])
    options = {"format": kind, "baseline": baseline, "settings": settings, "json": json}
    answer(muzero.report, show.findings, results=results, out=out, **options)


def tune(
    file: Annotated[Path, Argument(help="The TOML file with the ranges.")],
    out: Annotated[Path | None, Option(help="The study; by default runs/tune-NAME.")] = None,
    workers: Workers = None,
    executor: Executor = "local",
    keep_stale: KeepStale = False,
    json: Json = False,
    trust: Trust = False,
) -> None:
    """Search for a config, or go on searching, and confirm the best on other seeds."""
    answer(muzero.tune, show.tuning, **locals())
