"""The data of an experiment, as a folder of results stores it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from muzero.core.errors import UserError
from muzero.core.files import check_version, read_csv, read_json
from muzero.core.formatting import HEADINGS
from muzero.experiments.spec.plan import FORMAT_VERSION, Plan, Variant, read_plan

Row = dict[str, Any]
_NUMBERS = {"seed": int, "env_steps": int, "games": int, "points": float, "value": float}


@dataclass(frozen=True)
class Results:
    plan: Plan
    rows: list[Row]  # variant, seed and figures
    matches: list[Row]  # of a round robin
    curves: list[Row]
    record: Row  # what summary.json says of how they were made

    def by_seed(self, variant: Variant, figure: str) -> dict[int, float]:
        own = (row for row in self.rows if row["variant"] == variant.name and figure in row)
        return {row["seed"]: row[figure] for row in own}

    def tasks(self) -> dict[str, list[Variant]]:
        """The variants that have data, by environment and, if that is not enough, by measure."""
        measured = {row["variant"] for row in self.rows}
        variants = [v for v in self.plan.variants if v.name in measured]
        kinds = {(v.measure.env, v.measure.what) for v in variants}
        groups: dict[str, list[Variant]] = {}
        for v in variants:
            is_shared = sum(env == v.measure.env for env, _ in kinds) > 1
            groups.setdefault(v.measure.env + f", {v.measure.what}" * is_shared, []).append(v)
        return groups


def _table(path: Path, texts: tuple[str, ...], numbers: tuple[str, ...]) -> list[Row]:
    try:
        return [
            {key: row[key] for key in texts}
            | {key: _NUMBERS[key](row[key]) for key in numbers}
            | {key: _figure(row[key]) for key in HEADINGS if row.get(key)}
            for row in (read_csv(path) if path.exists() else ())
        ]
    except (KeyError, ValueError) as error:
        raise UserError(f"{path} is damaged: {type(error).__name__}: {error}") from None


def _figure(text: str) -> float:
    if not abs(value := float(text)) < float("inf"):
        raise ValueError(f"{text!r} is no finite number")
    return int(text) if text.isdigit() else value


def read_results(folder: Path, may_be_empty: bool = False) -> Results:
    needed = ("config.toml", "summary.json", "data.csv")[: 3 - may_be_empty]
    if not all((folder / name).exists() for name in needed):
        raise UserError(
            f"{folder} holds no results of an experiment: it needs config.toml, "
            "summary.json and data.csv"
        )
    plan, record = read_plan(folder / "config.toml"), read_json(folder / "summary.json")
    if not (isinstance(record, dict) and {"made_by", "failed", "job_seconds"} <= record.keys()):
        raise UserError(f"{folder / 'summary.json'} is damaged: it does not say what made it")
    check_version(record.get("format_version"), FORMAT_VERSION, folder / "summary.json")
    rows = _table(folder / "data.csv", ("variant",), ("seed",))
    figures = {v.name: v.measure.figure for v in plan.variants}
    for row in rows:
        if figures.get(row["variant"]) not in row:
            raise UserError(
                f"{folder / 'data.csv'} is damaged: its row for {row['variant']!r} with seed "
                f"{row['seed']} has no figure, or no variant in config.toml"
            )
    if len({(row["variant"], row["seed"]) for row in rows}) < len(rows):
        raise UserError(f"{folder / 'data.csv'} is damaged: it has a variant's seed twice")
    return Results(
        plan,
        rows,
        _table(folder / "matches.csv", ("variant", "opponent"), ("seed", "games", "points")),
        _table(folder / "curves.csv", ("run", "curve"), ("seed", "env_steps", "value")),
        record,
    )


def _prefixed(results: Results, prefix: str) -> Results:
    def renamed(rows: list[Row], key: str) -> list[Row]:
        return [row | {key: prefix + row[key]} for row in rows]

    plan = results.plan
    variants = [
        v.model_copy(
            update={k: prefix + getattr(v, k) for k in ("name", "group", "series")}
            | {"run": v.run and prefix + v.run}
        )
        for v in plan.variants
    ]
    report = plan.report.model_copy(update={"baseline": [prefix + b for b in plan.report.baseline]})
    runs = {prefix + name: config for name, config in plan.runs.items()}
    return replace(
        results,
        plan=plan.model_copy(update={"variants": variants, "runs": runs, "report": report}),
        rows=renamed(results.rows, "variant"),
        curves=renamed(results.curves, "run"),
    )


def merged(parts: dict[str, Results]) -> Results:
    """Several folders' results as one. Each variant's name starts with its folder's."""
    if len(parts) == 1:
        return next(iter(parts.values()))
    measures = {name: {v.measure.what for v in r.plan.variants} for name, r in parts.items()}
    if not set.intersection(*measures.values()):
        told = "; ".join(f"{name} has {' and '.join(sorted(m))}" for name, m in measures.items())
        raise UserError(f"these folders share no measure: {told}")
    anchors = [r.plan.report.anchors for r in parts.values() if r.plan.is_tournament]
    if len(anchors) > 1 and not all(a and sorted(a) == sorted(anchors[0]) for a in anchors):
        raise UserError("these folders share no measure: Elo needs the same report.anchors in each")
    every = [_prefixed(results, f"{name}: ") for name, results in parts.items()]
    scale = {env: ends for r in every for env, ends in r.plan.report.scale.items()}
    plan = every[0].plan.model_copy(
        update={
            "variants": [v for r in every for v in r.plan.variants],
            "runs": {name: config for r in every for name, config in r.plan.runs.items()},
            "seeds": sorted({seed for r in every for seed in r.plan.seeds}),
            "report": every[0].plan.report.model_copy(update={"scale": scale}),
        }
    )
    rows, curves = ([x for r in every for x in getattr(r, key)] for key in ("rows", "curves"))
    return Results(plan, rows, [], curves, {})
