"""Writing a folder of results: data, tables, figures, README and summary."""

import math
import shlex
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from muzero.core.files import write_atomically, write_csv, write_json, writing
from muzero.core.formatting import (
    HEADINGS,
    as_markdown,
    as_prose,
    figures_table,
    latex_table,
    markdown_table,
    usual_columns,
    with_interval,
)
from muzero.evaluation.elo import elo
from muzero.experiments.results import analysis, figures
from muzero.experiments.results.data import Results, Row
from muzero.experiments.spec.plan import FORMAT_VERSION, Plan
from muzero.reports.style import FORMATS
from muzero.runs import provenance


def _rate(plan: Plan, rows: list[Row], matches: list[Row]) -> None:
    """Give each row its Elo in its own seed's round robin."""
    for seed in plan.seeds:
        own = [row for row in rows if row["seed"] == seed]
        index = {row["variant"]: i for i, row in enumerate(own)}
        points = np.zeros((len(own), len(own)))
        for match in (m for m in matches if m["seed"] == seed):
            a, b = index[match["variant"]], index[match["opponent"]]
            points[a, b], points[b, a] = match["points"], match["games"] - match["points"]
        if own:
            ratings = elo(points)
            zero = np.mean(
                [ratings[index[a]] for a in plan.report.anchors if a in index] or ratings
            )
            for row, rating in zip(own, ratings, strict=True):
                row["elo"] = round(float(rating - zero), 1)


def gathered(plan: Plan, done: list[Row], record: Row) -> Results:
    """From what the finished jobs wrote."""
    order = {variant.name: i for i, variant in enumerate(plan.variants)}
    rows, matches, curves = (
        [row for result in done for row in result[key]] for key in ("rows", "matches", "curves")
    )
    rows.sort(key=lambda row: order[row["variant"]])
    if plan.is_tournament:
        _rate(plan, rows, matches)
    made_by = [result["made_by"] for result in done]
    record = record | {
        "job_seconds": round(sum(result["seconds"] for result in done), 1),
        "made_by": [made for i, made in enumerate(made_by) if made not in made_by[:i]],
    }
    return Results(plan, rows, matches, curves, record)


def _tidy(results: Results) -> list[Row]:
    """A row for each variant and seed, with a column for each grid key."""
    variants = {variant.name: variant for variant in results.plan.variants}
    keys = list({key: 0 for variant in variants.values() for key in variant.grid})
    rows = []
    for row in results.rows:
        variant = variants[row["variant"]]
        grid = {key: variant.grid.get(key, "") for key in keys}
        grid = {key: str(v).lower() if isinstance(v, bool) else v for key, v in grid.items()}
        if grid.pop("env", "") not in ("", variant.measure.env):
            grid["train_env"] = variant.grid["env"]
        rows.append(row | {"env": variant.measure.env} | grid)
    return rows


def _tables(results: Results, table: list[Row]) -> list[tuple[list[str], list[list[str]]]]:
    report, variants = results.plan.report, {v.name: v for v in results.plan.variants}
    is_timed = report.time or any(v.is_timed for v in variants.values())
    headings, rows = figures_table(table, report.columns or usual_columns(table, is_timed))
    best = analysis.best(results, table)
    for row, cells in zip(table, rows, strict=True):
        variant = variants[row["variant"]]
        cells[0] = results.plan.in_words(report.name_of(variant))
        if (main := HEADINGS[variant.measure.figure]) in headings:
            text = cells[headings.index(main)]
            text = f"**{text}**" if variant.name in best else text
            cells[headings.index(main)] = text + "†" * analysis.is_significant(row)
    mains = {HEADINGS[v.measure.figure] for v in variants.values()}
    tables = [([report.y_label if report.y_label and x in mains else x for x in headings], rows)]
    if scores := analysis.overall(results):
        headings = ["Over all tasks", "Interquartile mean of normalised scores"]
        named = {results.plan.in_words(report.shown(name)): x for name, x in scores.items()}
        tables.append((headings, [[name, with_interval(*x)] for name, x in named.items()]))
    return tables


def _method(results: Results) -> str:
    plan, report = results.plan, results.plan.report
    centre = "Interquartile means" if report.statistic == "iqm" else "Means"
    text = f"{centre} over the seeds {', '.join(map(str, plan.seeds))}, with 95% t intervals."
    if len(plan.seeds) < 2:
        return f"One run, with seed {plan.seeds[0]}."
    text += " The best mean is bold." * any(len(x) > 1 for x in results.tasks().values())
    if report.baseline:
        names = [as_markdown(name) for name in report.baseline]
        source = " or ".join(names) if len(names) < 3 else "each environment's baseline"
        text += f" Differences are from {source}, paired by seed. † marks a significant one."
    if analysis.overall(results):
        is_set = all(v.measure.env in report.scale for v in plan.variants)
        ends = "`report.scale`" if is_set else "a task's worst and best run, or `report.scale`"
        text += f" Normalised scores go from 0 to 1 between the ends given by {ends}."
    return text


def _markdown(results: Results, table: list[Row]) -> list[str]:
    tables = [
        markdown_table(
            list(map(as_markdown, headings)), ([as_markdown(name), *rest] for name, *rest in rows)
        )
        for headings, rows in _tables(results, table)
    ]
    if verdicts := analysis.verdicts(results, table):
        tests = "By paired t-tests, with Holm's correction to a 5% chance of any false claim:"
        verdicts = [tests] * (len(results.plan.seeds) > 1) + verdicts
    return [*tables, _method(results), as_markdown(_true_state(results.plan)), *verdicts]


def _rerun(out: Path) -> list[str]:
    """A path from the working directory, since a whole one would tell of this machine."""
    if out.is_relative_to(here := Path.cwd().resolve()) and str(out).isprintable():
        return [f"    muzero reproduce {shlex.quote(str(out.relative_to(here)))}"]
    return ["In this folder:", "    muzero reproduce ."]


def _true_state(plan: Plan) -> str:
    seeing = [plan.report.name_of(v) for v in plan.variants if plan.sees_state(v)]
    who = {0: "No variant", len(plan.variants): "Every variant"}.get(len(seeing))
    said = "planned on the simulator, which shows the true state"
    return f"{who} {said}." if who else f"These {said}: {'; '.join(seeing)}."


def _readme(results: Results, table: list[Row], pictures: Sequence[str], out: Path) -> str:
    plan, record = results.plan, results.record
    finding = list(map(as_prose, filter(str.strip, plan.finding.split("\n\n"))))
    lines = [f"# {as_markdown(plan.name)}", as_prose(plan.question)]
    if stale := record.get("stale"):
        reasons = as_markdown("; ".join(stale))
        lines.append(f"**Stale jobs were kept on purpose.** Since they ran: {reasons}.")
    lines += [
        *(["## Finding", *finding] if finding else []),
        "## Figures",
        *(f"![{name}]({name})" for name in pictures),
        *_markdown(results, table),
        "[data.csv](data.csv) has every seed and its times, and [config.toml](config.toml) every "
        "setting.",
    ]
    if plan.is_tournament:
        zero = ", ".join(map(as_markdown, plan.report.anchors)) or "all variants"
        lines.append(
            f"Each seed is a round robin ([matches.csv](matches.csv)). Elo 0 is the mean of {zero}."
        )
    if record["failed"]:
        failures = (
            f"- {as_markdown(f['job'])}: {as_markdown(f['error'])}" for f in record["failed"]
        )
        lines += ["## Failed jobs", "\n".join(failures)]
    lines += ["## Rerun", *_rerun(out.resolve())]
    lines += dict.fromkeys(map(provenance.sentence, record["made_by"]))
    lines.append(f"The jobs took {math.ceil(record['job_seconds'] / 60)} min in all.")
    return "\n\n".join(lines) + "\n"


def _contents(results: Results, table: list[Row], kind: str) -> dict[str, bytes | str]:
    latex = "\n\n".join(latex_table(*each) for each in _tables(results, table)) + "\n"
    latex += f"% {' '.join(_true_state(results.plan).split())}\n"
    return {**figures.draw(results, table, kind), "table.tex": latex}


def _summary(results: Results, table: list[Row]) -> Row:
    scores = {name: found.as_list() for name, found in analysis.overall(results).items()}
    found = {"table": table, "overall": scores, "true_state": _true_state(results.plan)}
    return {"question": results.plan.question} | found


def write_report(out: Path, results: Results, kind: str) -> Row:
    """Tables and figures alone."""
    table = analysis.table(results)
    files = _contents(results, table, kind)
    files["table.md"] = "\n\n".join(_markdown(results, table)) + "\n"
    _remove_figures(out, (kind,))
    for name, content in files.items():
        write_atomically(out / name, content)
    write_csv(out / "table.csv", _tidy(results))
    return _summary(results, table) | {"files": [*files, "table.csv"]}


def _remove_figures(out: Path, kinds: Sequence[str]) -> None:
    with writing(out):
        for name in figures.NAMES:
            for kind in kinds:
                (out / f"{name}.{kind}").unlink(missing_ok=True)


def write_results(out: Path, results: Results, kind: str = "png") -> Row:
    """Write everything, the summary last, and return that."""
    plan, table = results.plan, analysis.table(results)
    files = _contents(results, table, "png")
    pictures = [name for name in files if name.endswith(".png")]
    files["README.md"] = _readme(results, table, pictures, out)
    files["config.toml"] = plan.to_toml()
    if kind != "png":
        files |= figures.draw(results, table, kind)
    _remove_figures(out, FORMATS)
    for name, content in files.items():
        write_atomically(out / name, content)
    tables = {"data": _tidy(results), "matches": results.matches, "curves": results.curves}
    for name, data in tables.items():
        if data:
            write_csv(out / f"{name}.csv", data)
        else:
            with writing(out):
                (out / f"{name}.csv").unlink(missing_ok=True)
    summary = {"format_version": FORMAT_VERSION, "name": plan.name, **_summary(results, table)}
    summary |= {key: value for key, value in results.record.items() if key not in summary}
    write_json(out / "summary.json", summary)
    return summary
