"""From an experiment's data to its table, and to the claims that a test supports."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from muzero.core.formatting import HEADINGS, as_markdown, with_interval
from muzero.evaluation.statistics import LEVEL, Estimate, across_tasks, estimate, holm, paired_p
from muzero.experiments.results.data import Results, Row
from muzero.experiments.spec.plan import Variant

_MOST_NAMED = 8


def _gaps(results: Results, one: Variant, other: Variant) -> list[float]:
    mine, theirs = (results.by_seed(v, one.measure.figure) for v in (one, other))
    return [mine[seed] - theirs[seed] for seed in mine if seed in theirs]


def _baseline(results: Results, variants: Sequence[Variant]) -> Variant | None:
    return next((v for v in variants if v.is_among(results.plan.report.baseline)), None)


def table(results: Results) -> list[Row]:
    """A row for each variant, with [value, low, high] for each figure.

    `difference` is from the baseline, paired by seed. `p` is its p-value, adjusted over the table.
    """
    rows = []
    for variants in results.tasks().values():
        baseline = _baseline(results, variants)
        for variant in variants:
            row: Row = {"variant": variant.name, "env": variant.measure.env}
            for key in HEADINGS:
                if values := list(results.by_seed(variant, key).values()):
                    row[key] = estimate(values, results.plan.report.statistic).as_list()
            if (config := results.plan.runs.get(variant.run)) and not config.alphago.enabled:
                row["train_simulations"] = [config.simulations_in_training, None, None]
            if "solved" in row:
                row["solved"] = [x and min(max(x, 0.0), 1.0) for x in row["solved"]]
            if baseline and variant != baseline and (gaps := _gaps(results, variant, baseline)):
                row |= {"difference": estimate(gaps).as_list(), "p": paired_p(gaps)}
            rows.append(row)
    tested = [row for row in rows if "p" in row]
    for row, adjusted in zip(tested, holm([row["p"] for row in tested]), strict=True):
        row["p"] = None if math.isnan(row["p"]) else float(adjusted)
    order = {variant.name: i for i, variant in enumerate(results.plan.variants)}
    return sorted(rows, key=lambda row: order[row["variant"]])


def is_significant(row: Row) -> bool:
    return row.get("p") is not None and bool(row["p"] < LEVEL)


def best(results: Results, rows: list[Row]) -> set[str]:
    """The variants with the best figure of their task, unless all of them have it."""
    by_name, found = {row["variant"]: row for row in rows}, set()
    for variants in results.tasks().values():
        scores = {v.name: v.measure.sign * by_name[v.name][v.measure.figure][0] for v in variants}
        if len(set(scores.values())) > 1:
            found |= {name for name, score in scores.items() if score == max(scores.values())}
    return found


def normalised(results: Results) -> dict[str, list[list[float]]]:
    """Each task's scores by seed, for the variants that were run on all of several tasks."""
    tasks = results.tasks()
    scores: dict[str, list[list[float]]] = {}
    for variants in tasks.values():
        measure = variants[0].measure
        found = {
            v.method: np.array(list(results.by_seed(v, measure.figure).values())) for v in variants
        }
        seen = np.concatenate(list(found.values()))
        ends = (seen.min(), seen.max())[:: measure.sign]
        worst, best = results.plan.report.scale.get(measure.env, ends)
        for method, values in found.items():
            scores.setdefault(method, []).append(list((values - worst) / (best - worst or 1)))
    scale = results.plan.report.scale
    # Scaled by its own seeds, a lone method would score about a half, whatever it did.
    if len(scores) == 1 and any(v.measure.env not in scale for v in results.plan.variants):
        return {}
    return {method: found for method, found in scores.items() if len(found) == len(tasks) > 1}


def overall(results: Results) -> dict[str, Estimate]:
    return {method: across_tasks(scores) for method, scores in normalised(results).items()}


def _listed(names: Sequence[str]) -> str:
    rest = f"; and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return "; ".join(map(as_markdown, names[:_MOST_NAMED])) + rest


def _against_baseline(baseline: Variant, rows: list[Row]) -> str:
    def named(sign: int) -> list[str]:
        return [
            f"{row['variant']}, by {with_interval(*row['difference'])}"
            for row in rows
            if row["p"] < LEVEL and sign * baseline.measure.sign * row["difference"][0] > 0
        ]

    better, worse = named(1), named(-1)
    if not (better or worse):
        return f"No variant differs significantly from {as_markdown(baseline.name)}."
    unclear = len(rows) - len(better) - len(worse)
    return (
        f"Better than {as_markdown(baseline.name)}: {_listed(better) or 'none'}. "
        f"Worse: {_listed(worse) or 'none'}."
        + f" The other {unclear} do not differ significantly from it." * (unclear > 1)
        + " One other does not differ significantly from it." * (unclear == 1)
    )


def _among_all(
    results: Results, variants: list[Variant], rows: dict[str, Row], level: float
) -> str:
    measure = variants[0].measure
    best = max(variants, key=lambda v: measure.sign * rows[v.name][measure.figure][0])
    # The best was picked after seeing the data, so every pair counts as tested.
    pairs = list(itertools.combinations(variants, 2))
    adjusted = holm([paired_p(_gaps(results, *pair)) for pair in pairs])
    rivals = [
        b if a == best else a
        for (a, b), p in zip(pairs, adjusted, strict=True)
        if p < level and best in (a, b)
    ]
    beaten = [v.name for v in rivals if measure.sign * sum(_gaps(results, best, v)) > 0]
    if not beaten:
        return "No variant is shown to be the best."
    if len(beaten) == len(variants) - 1:
        return f"{as_markdown(best.name)} is better than every other variant."
    return (
        f"{as_markdown(best.name)} is better than {_listed(beaten)}. "
        f"It does not differ significantly from the other {len(variants) - 1 - len(beaten)}."
    )


def verdicts(results: Results, rows: list[Row]) -> list[str]:
    """A paragraph of Markdown for each task. `rows` are those of `table`."""
    by_name, tasks, found = {row["variant"]: row for row in rows}, results.tasks(), []
    alike: list[str] = []
    for title, variants in tasks.items():
        figure = variants[0].measure.figure
        if max(len(results.by_seed(v, figure)) for v in variants) < 2:
            text = "One seed gives no interval and no verdict."
        elif len(variants) < 2:
            continue
        elif baseline := _baseline(results, variants):
            tested = [by_name[v.name] for v in variants if by_name[v.name].get("p") is not None]
            text = _against_baseline(baseline, tested)
        else:
            text = _among_all(results, variants, by_name, LEVEL / len(tasks))
        if len(tasks) > 1 and text.startswith("No variant differs"):
            alike.append(title)
        else:
            found.append(f"On {as_markdown(title)}: {text}" if len(tasks) > 1 else text)
    if alike:
        where = "any environment" if len(alike) == len(tasks) else _listed(alike)
        found.append(f"No variant differs significantly from its baseline on {where}.")
    return found
