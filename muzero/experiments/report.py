"""The folder of results: data, figures, summary and README."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from muzero.core.files import write_atomically, write_csv, write_json, writing
from muzero.core.formatting import HEADINGS, cell, markdown_table, with_interval
from muzero.evaluation.statistics import Estimate, elo, estimate
from muzero.experiments.plan import FORMAT_VERSION, Plan, Variant
from muzero.reports.plots import CURVES, Panel, Point, by_budget, learning_curves
from muzero.runs import provenance
from muzero.runs.folder import Row

MAIN_FIGURE = {"return": "return", "elo": "elo", "mistakes": "mistakes", "nodes": "nodes_per_move"}


def _text(words: str) -> str:
    """A user's words as Markdown that shows them as they are."""
    return re.sub(r"([\\`*<>|\[\]&])", r"\\\1", " ".join(words.split()))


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


def _table(plan: Plan, rows: list[Row]) -> dict[str, dict[str, Estimate]]:
    table = {}
    for variant in plan.variants:
        if own := [row for row in rows if row["variant"] == variant.name]:
            keys = [key for key in HEADINGS if all(key in row for row in own)]
            table[variant.name] = {
                k: estimate([r[k] for r in own], plan.report.statistic) for k in keys
            }
    return table


def _by_env(plan: Plan, table: dict[str, Any]) -> dict[str, list[Variant]]:
    groups: dict[str, list[Variant]] = {}
    for variant in plan.variants:
        if variant.name in table:
            groups.setdefault(variant.measure.env, []).append(variant)
    return groups


def _figure(plan: Plan, table: dict[str, dict[str, Estimate]]) -> bytes:
    panels = []
    for env, variants in _by_env(plan, table).items():
        main = MAIN_FIGURE[variants[0].measure.what]
        by_nodes, points = plan.report.x == "nodes", []
        keys = [v.x_key for v in variants if v.x_key]
        # Unless most variants lie along one key, each gets a row of its own.
        along_key = len(set(keys)) == 1 and 2 * len(keys) > len(variants)
        for v in variants:
            x = (
                (table[v.name]["nodes_per_move"].value or None)
                if by_nodes
                else v.x
                if along_key
                else None
            )
            points.append(
                Point(v.name, v.series, x, table[v.name][main], table[v.name]["ms_per_move"].value)
            )
        x_label = HEADINGS["nodes_per_move"] if by_nodes else "".join(keys[:1])
        panels.append(Panel(env, points, x_label, HEADINGS[main], main == "nodes_per_move"))
    return by_budget(panels)


def _curves_figure(curves: list[Row]) -> bytes:
    key = [key for key in CURVES if any(row["curve"] == key for row in curves)][-1]
    by_run: dict[str, dict[int, list[float]]] = {}
    for row in curves:
        if row["curve"] == key:
            by_run.setdefault(row["run"], {}).setdefault(row["env_steps"], []).append(row["value"])
    return learning_curves(by_run, CURVES[key])


def _verdicts(plan: Plan, table: dict[str, dict[str, Estimate]]) -> list[str]:
    """For each environment, the best variant and how many cannot be told from it."""
    verdicts = []
    for env, variants in _by_env(plan, table).items():
        main = MAIN_FIGURE[variants[0].measure.what]
        sign = 1 if main in ("return", "elo") else -1
        found = {v.name: table[v.name][main] for v in variants}
        name = max(found, key=lambda name: sign * found[name].value)
        best = found.pop(name)
        close = sum(other.low <= best.high and best.low <= other.high for other in found.values())
        verdicts.append(
            f"On {_text(env)}, {_text(name)} has the {'highest' if sign > 0 else 'lowest'} figure, "
            f"{with_interval(*best)}. The intervals of {close} of the {len(found)} other "
            "variants overlap it."
        )
    return verdicts


def _readme(
    plan: Plan,
    table: dict[str, dict[str, Estimate]],
    summary: Row,
    figures: Sequence[str],
    out: Path,
) -> str:
    columns = [key for key in HEADINGS if any(key in row for row in table.values())]

    lines = [
        f"# {_text(plan.name)}",
        _text(plan.question),
        "## Finding",
        *map(_text, filter(str.strip, plan.finding.split("\n\n"))),
        *([] if plan.finding else _verdicts(plan, table)),
        *(f"![{name}]({name})" for name in figures),
        markdown_table(
            ["Variant", *(HEADINGS[key] for key in columns)],
            ([_text(name), *(cell(row, key) for key in columns)] for name, row in table.items()),
        ),
        f"{'Interquartile means' if plan.report.statistic == 'iqm' else 'Means'} over the seeds "
        f"{', '.join(map(str, plan.seeds))}, with 95% bootstrap intervals. "
        "[data.csv](data.csv) has every seed, and [config.toml](config.toml) every setting.",
    ]
    if plan.is_tournament:
        zero = ", ".join(map(_text, plan.report.anchors)) or "all variants"
        lines.append(
            f"Each seed is a round robin ([matches.csv](matches.csv)). Elo 0 is the mean of {zero}."
        )
    if summary["failed"]:
        failures = (f"- {_text(f['job'])}: {_text(f['error'])}" for f in summary["failed"])
        lines += ["## Failed jobs", "\n".join(failures)]
    lines += ["## Rerun", f"    muzero reproduce results/{' '.join(out.resolve().name.split())}"]
    lines += dict.fromkeys(map(provenance.sentence, summary["made_by"]))
    lines.append(f"The jobs took {math.ceil(summary['job_seconds'] / 60)} min in all.")
    return "\n\n".join(lines) + "\n"


def write_results(
    out: Path, plan: Plan, results: list[Row], failed: list[Row], seconds: float
) -> Row:
    """Write everything, the summary last, and return that."""
    order = {variant.name: i for i, variant in enumerate(plan.variants)}
    rows, matches, curves = (
        [row for r in results for row in r[key]] for key in ("rows", "matches", "curves")
    )
    rows.sort(key=lambda row: order[row["variant"]])
    if plan.is_tournament:
        _rate(plan, rows, matches)
    table = _table(plan, rows)
    made_by = [result["made_by"] for result in results]
    summary = {
        "format_version": FORMAT_VERSION,
        "name": plan.name,
        "question": plan.question,
        "table": [
            {"variant": name, **{k: list(v) for k, v in row.items()}} for name, row in table.items()
        ],
        "failed": failed,
        "last_call_seconds": round(seconds, 1),
        "job_seconds": round(sum(result["seconds"] for result in results), 1),
        "made_by": [made for i, made in enumerate(made_by) if made not in made_by[:i]],
    }
    with writing(out):
        for stale in (
            "summary.json",
            "figure.png",
            "curves.png",
            "data.csv",
            "matches.csv",
            "curves.csv",
        ):
            (out / stale).unlink(missing_ok=True)
    write_atomically(out / "config.toml", plan.to_toml())
    for name, data in (("data.csv", rows), ("matches.csv", matches), ("curves.csv", curves)):
        if data:
            write_csv(out / name, data)
    figures = {"figure.png": _figure(plan, table)} if table else {}
    if curves:
        figures["curves.png"] = _curves_figure(curves)
    for name, picture in figures.items():
        write_atomically(out / name, picture)
    write_atomically(out / "README.md", _readme(plan, table, summary, list(figures), out))
    write_json(out / "summary.json", summary)
    return summary
