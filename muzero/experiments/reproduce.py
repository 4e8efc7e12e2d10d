"""Rerun stored results from their folder alone, and judge old against new."""

import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from muzero.core.errors import UserError, unknown
from muzero.core.files import contents, write_json
from muzero.core.formatting import HEADINGS, TIMINGS
from muzero.core.trust import require, takes_trust
from muzero.envs.builtin.board import BoardGame
from muzero.envs.names import make_task
from muzero.evaluation.agreement import Samples, agreements
from muzero.experiments.execution.jobs import folder_name
from muzero.experiments.results.data import Results, Row, read_results
from muzero.experiments.run import run_plan, work_folder
from muzero.experiments.spec.plan import FORMAT_VERSION, Plan, Variant
from muzero.runs.planner_names import split

_VERDICT = "verdict.json"
_SOURCE = "source"
_WITHOUT_ARITHMETIC = ("", "random", "minimax", "alphabeta", "expectimax")

# (variant, figure) -> seed -> value
Figures = dict[tuple[str, str], dict[int, float]]


def figures_of(results: Results, with_matches: bool) -> Figures:
    found: Figures = {}
    for row in results.rows:
        for key in filter(row.__contains__, HEADINGS):
            found.setdefault((row["variant"], key), {})[row["seed"]] = row[key]
    for row in results.matches if with_matches else ():
        match = (row["variant"], f"score against {row['opponent']}")
        found.setdefault(match, {})[row["seed"]] = row["points"] / max(row["games"], 1)
    return found


def _part(plan: Plan, variant: str | None, seeds: int | None) -> Plan:
    if seeds is not None and not 1 <= seeds <= len(plan.seeds):
        raise UserError(f"--seeds must be from 1 to {len(plan.seeds)}, the number stored")
    variants = plan.variants
    if variant is not None:
        wanted = variant.strip().lower()
        variants = [v for v in plan.variants if v.name.lower() == wanted]
        variants = variants or [
            v for v in plan.variants if wanted in (v.group.lower(), v.series.lower())
        ]
        if not variants:
            raise unknown("variant", variant, [v.name for v in plan.variants])
        if plan.is_tournament:
            # It needs opponents: those that take no training, or else one that does.
            others = [v for v in plan.variants if v not in variants]
            variants += [v for v in others if not v.run] or others[: len(variants) < 2]
    return plan.subset([v for v in plan.variants if v in variants], plan.seeds[:seeds])


def _platform(made_by: Row) -> Row:
    """What the arithmetic depends on."""
    versions = {k: v for k, v in made_by["versions"].items() if k not in ("muzero", "python")}
    hardware = {key: made_by["hardware"][key] for key in ("system", "processor", "device")}
    return versions | hardware | {_SOURCE: made_by.get(_SOURCE)}


def _differences(old: Row, new: Row) -> list[str]:
    platforms = [_platform(made) for made in old["made_by"] + new["made_by"]]
    found = sorted({key for p in platforms for key in p if p[key] != platforms[0].get(key)})
    if any(p["device"] != "cpu" for p in platforms):
        found.append("an accelerator's order of sums")
    was = old.get("inputs", {})
    return found + [name for name, now in new["inputs"].items() if was.get(name, now) != now]


def _is_exact(variant: Variant) -> bool:
    """Whether every machine gives the same figures: exact search counts and compares, no more."""
    planners = (variant.planner or "a run", split(variant.measure.opponent)[0])
    if variant.is_timed or any(name.lower() not in _WITHOUT_ARITHMETIC for name in planners):
        return False
    measure = variant.measure
    return measure.what == "nodes" or isinstance(make_task(measure.env).simulator, BoardGame)


def judge(plan: Plan, old: Figures, new: Figures, same_platform: bool) -> list[Row]:
    """A row for each figure of `new`, and for each that it lacks."""
    variants, rows, tested = {v.name: v for v in plan.variants}, [], []
    exact = {name: _is_exact(v) for name, v in variants.items()}
    lacking = [key for key in old if key not in new and key[0] in variants and key[1] in HEADINGS]
    for name, figure in [*new, *lacking]:
        was, now = old.get((name, figure), {}), new.get((name, figure), {})
        involved = plan.variants if plan.is_tournament else [variants[name]]
        paired = [was[seed] for seed in now if seed in was]
        row: Row = {"variant": name, "figure": figure, "check": "equality", "allowed": None}
        row |= {"old": _mean(paired or list(was.values())), "new": _mean(list(now.values()))}
        is_whole = bool(now) and len(paired) == len(now)
        is_equal = is_whole and all(math.isclose(was[s], now[s], rel_tol=1e-9) for s in now)
        repeats = same_platform and not any(v.is_timed for v in involved)
        # A seed that solves no puzzle has no excess moves, and its share solved is judged instead.
        is_patchy = figure == "excess_moves" and not (repeats or is_whole)
        if figure in TIMINGS or not was or is_patchy:
            row |= {"check": "none", "agrees": None, "conclusive": True}
        elif is_equal or repeats or not is_whole or all(exact[v.name] for v in involved):
            row |= {"agrees": is_equal, "conclusive": True}
        else:
            row |= {"check": "spread", "old": _mean(list(was.values()))}
            task = variants[name].measure.env
            fellows = (old.get((v.name, figure)) for v in plan.variants if v.measure.env == task)
            scale = max(abs(row["old"]), np.ptp([_mean(list(x.values())) for x in fellows if x]))
            trained = any(v.run for v in involved)
            tested.append((row, Samples(list(was.values()), list(now.values()), trained, scale)))
        rows.append(row)
    for (row, _), found in zip(tested, agreements([s for _, s in tested]), strict=True):
        row |= found._asdict() | {"allowed": found.allowed and list(found.allowed)}
    return rows


def _mean(values: list[float]) -> Any:
    return float(np.mean(values)) if values else None


def _note(stored: Row, differences: list[str], rows: list[Row]) -> str:
    is_equal = all(row["check"] != "spread" and row["agrees"] is not False for row in rows)
    if _SOURCE not in differences or is_equal:
        return ""
    commits = " and ".join(dict.fromkeys(str(made["commit"]) for made in stored["made_by"]))
    is_known = "None" not in commits and "dirty" not in commits
    return (
        "muzero's code has changed since these results were made, which may change arithmetic. "
        + (
            f"Commit {commits} gives the same bits, with the same processor and versions."
            if is_known
            else "They name no clean commit that would give the same bits."
        )
    )


@takes_trust
def reproduce(
    results: str | Path,
    out: str | Path | None = None,
    *,
    variant: str | None = None,
    seeds: int | None = None,
    workers: int | None = None,
    executor: str = "local",
    trust: bool = False,
) -> dict[str, Any]:
    """Rerun a folder of results into `out`, by default runs/reproduce-NAME, and compare.

    `variant` and `seeds` (a count) choose a part. In the answer, `agrees` is false if a figure is
    shown to differ, and `conclusive` is false if the seeds were too few to tell.
    """
    stored = read_results(results := Path(results).expanduser())
    plan = _part(stored.plan, variant, seeds).model_copy(update={"finding": ""})
    require(plan.code(), results / "config.toml")
    out = Path(out or f"runs/reproduce-{folder_name(plan.name)}").expanduser()
    ours = (out / _VERDICT).exists() or not contents(out)
    if out.resolve() == results.resolve() or not ours:
        raise UserError(
            f"{out} is not empty, and would be overwritten. Choose another folder with --out"
        )
    if work_folder(out).exists() and not (out / _VERDICT).exists():
        raise UserError(
            f"{work_folder(out)} belongs to an experiment. Choose another folder with --out"
        )

    write_json(out / _VERDICT, {"format_version": FORMAT_VERSION, "agrees": None})
    summary = run_plan(plan, out, workers, executor)
    if not summary["failed"]:
        # Kept runs would let the next call agree without computing anything.
        shutil.rmtree(work_folder(out))

    differences = _differences(stored.record, summary)
    is_part = plan.is_tournament and len(plan.variants) < len(stored.plan.variants)
    old = figures_of(stored, True)
    new = figures_of(read_results(out, may_be_empty=True), is_part or not differences)
    if is_part:
        # These depend on who else takes part.
        old, new = (
            {k: v for k, v in x.items() if k[1] not in ("elo", "nodes_per_move")}
            for x in (old, new)
        )
    rows = judge(plan, old, new, not differences)
    agrees = not summary["failed"] and all(row["agrees"] is not False for row in rows)
    verdict = {
        "format_version": FORMAT_VERSION,
        "agrees": agrees,
        "conclusive": not summary["failed"] and (not agrees or all(r["conclusive"] for r in rows)),
        "check": "spread" if differences else "equality",
        "differences": differences,
        "note": _note(stored.record, differences, rows),
        "rows": rows,
        "failed": summary["failed"],
    }
    write_json(out / _VERDICT, verdict)
    return verdict
