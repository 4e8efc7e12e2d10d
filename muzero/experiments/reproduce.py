"""Rerun stored results from their folder alone, and judge old against new."""

import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from muzero.core.errors import UserError, unknown
from muzero.core.files import check_version, contents, read_csv, read_json, write_json
from muzero.core.formatting import HEADINGS, TIMINGS
from muzero.experiments.jobs import slug
from muzero.experiments.plan import FORMAT_VERSION, Plan, read_plan
from muzero.experiments.run import run_plan, work_folder
from muzero.runs.folder import Row

COVERAGE = 0.99
LEAST_TOLERANCE = 0.05  # as a share of the stored mean, for where the stored seeds all agree
_VERDICT = "verdict.json"

# (variant, figure) -> seed -> value
Figures = dict[tuple[str, str], dict[int, float]]


def _figures(folder: Path, with_matches: bool) -> Figures:
    found: Figures = {}
    path = folder / "data.csv"
    try:
        for row in read_csv(path) if path.exists() else ():
            for key in (key for key in HEADINGS if row.get(key)):
                found.setdefault((row["variant"], key), {})[int(row["seed"])] = float(row[key])
        path = folder / "matches.csv"
        for row in read_csv(path) if with_matches and path.exists() else ():
            match = (row["variant"], f"score against {row['opponent']}")
            found.setdefault(match, {})[int(row["seed"])] = float(row["points"]) / float(
                row["games"]
            )
    except (KeyError, ValueError, TypeError, ZeroDivisionError) as error:
        raise UserError(f"{path} is damaged: {type(error).__name__}: {error}") from None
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
    return plan.part([v for v in plan.variants if v in variants], plan.seeds[:seeds])


def _platform(made_by: Row) -> Row:
    """What the arithmetic depends on. This package's own version is not allowed to change it."""
    versions = {k: v for k, v in made_by["versions"].items() if k not in ("muzero", "python")}
    return versions | {key: made_by["hardware"][key] for key in ("system", "processor", "device")}


def within_spread(old: list[float], new: list[float]) -> bool:
    """|mean new − mean old| ≤ t · s · √(1/m + 1/n): a prediction interval from the m old seeds."""
    allowed = LEAST_TOLERANCE * abs(np.mean(old))
    if len(old) > 1:
        t = stats.t.ppf((1 + COVERAGE) / 2, len(old) - 1)
        allowed = max(allowed, t * np.std(old, ddof=1) * math.sqrt(1 / len(old) + 1 / len(new)))
    return bool(abs(np.mean(new) - np.mean(old)) <= allowed)


def _judge(old: dict[int, float], new: dict[int, float], check: str) -> Row:
    shown = [old[seed] for seed in new if seed in old] if new else list(old.values())
    agrees: bool | None = None
    if not new or len(shown) < len(new):
        agrees = False
    elif check == "equality":
        agrees = all(math.isclose(old[seed], new[seed], rel_tol=1e-9) for seed in new)
    elif check == "spread":
        agrees = within_spread(list(old.values()), list(new.values()))
    means = [float(np.mean(values)) if values else None for values in (shown, list(new.values()))]
    return {"old": means[0], "new": means[1], "check": check, "agrees": agrees}


def reproduce(
    results: str | Path,
    out: str | Path | None = None,
    *,
    variant: str | None = None,
    seeds: int | None = None,
    workers: int | None = None,
    executor: str = "local",
) -> dict[str, Any]:
    """Rerun a folder of results into `out`, by default runs/reproduce-NAME, and compare.

    `variant` and `seeds` (a count) choose a part. The answer's `agrees` is the verdict.
    """
    results = Path(results).expanduser()
    if not all((results / name).exists() for name in ("config.toml", "summary.json", "data.csv")):
        raise UserError(
            f"{results} holds no results of an experiment: it needs config.toml, "
            "summary.json and data.csv"
        )
    whole, stored = read_plan(results / "config.toml"), read_json(results / "summary.json")
    check_version(stored.get("format_version"), FORMAT_VERSION, results / "summary.json")
    plan = _part(whole, variant, seeds).model_copy(update={"finding": ""})
    out = Path(out or f"runs/reproduce-{slug(plan.name)}").expanduser()
    ours = (out / _VERDICT).exists() or not contents(out)
    if out.resolve() == results.resolve() or not ours:
        raise UserError(
            f"{out} is not empty, and would be overwritten. Choose another folder with --out"
        )
    if work_folder(out).exists() and not (out / _VERDICT).exists():
        raise UserError(
            f"{work_folder(out)} belongs to an experiment. Choose another folder with --out"
        )
    old = _figures(results, True)

    write_json(out / _VERDICT, {"format_version": FORMAT_VERSION, "agrees": None})
    summary = run_plan(plan, out, workers, executor.lower())
    if not summary["failed"]:
        # Kept runs would let the next call agree without computing anything.
        shutil.rmtree(work_folder(out))

    platforms = [_platform(made) for made in stored["made_by"] + summary["made_by"]]
    differences = sorted({key for p in platforms for key in p if p[key] != platforms[0].get(key)})
    new, timed = (
        _figures(out, not differences or len(plan.variants) < len(whole.variants)),
        {v.name for v in plan.variants if v.is_timed},
    )
    names = [v.name for v in plan.variants]
    rows = []
    for name, figure in [
        *new,
        *(key for key in old if key not in new and key[0] in names and key[1] in HEADINGS),
    ]:
        if (
            plan.is_tournament
            and len(names) < len(whole.variants)
            and figure in ("elo", "nodes_per_move")
        ):
            continue  # These depend on who else takes part.
        uneven = name in timed or (plan.is_tournament and timed)
        check = "none" if figure in TIMINGS else "spread" if differences or uneven else "equality"
        rows.append(
            {
                "variant": name,
                "figure": figure,
                **_judge(old.get((name, figure), {}), new.get((name, figure), {}), check),
            }
        )
    verdict = {
        "format_version": FORMAT_VERSION,
        "agrees": not summary["failed"] and all(row["agrees"] is not False for row in rows),
        "check": "spread" if differences else "equality",
        "differences": differences,
        "rows": rows,
        "failed": summary["failed"],
    }
    write_json(out / _VERDICT, verdict)
    return verdict
