"""A diagnosis in words."""

from typing import Any

import numpy as np

from muzero.core.formatting import number, with_interval
from muzero.evaluation.statistics import FEWEST_TO_JUDGE, paired_lead

Row = dict[str, Any]


def _effect(row: Row, sign: int = 1) -> str:
    """Of going from the agent as it is to this row, or with a sign of −1 the other way."""
    if row["gain_interval"] == [0, 0]:
        return f"changes none of {row['episodes']} returns"
    gain = with_interval(sign * row["gain"], *sorted(sign * x for x in row["gain_interval"]))
    change = f"changes the return by {gain} over {row['episodes']} episodes"
    if row["episodes"] < FEWEST_TO_JUDGE:
        return f"{change}, which are too few to judge"
    return f"{change}, so it {('makes no clear difference', 'helps', 'hurts')[sign * row['lead']]}"


def _error(report: Row, kind: str) -> tuple[float, str]:
    """Its mean along the paths of search, or else along the agent's play, and that in words."""
    key, search = f"{kind}_error", report["search"]
    rows = [row for row in (search or report)["by_depth"] if row[key] is not None]
    if not rows:
        return 0, ""
    mean = float(np.average([row[key] for row in rows], weights=[row["steps"] for row in rows]))
    worst = max(rows, key=lambda row: row[key])
    where = "In search" if search else "Along its own play"
    most = f", and most at depth {worst['depth']}, by {number(worst[key])}" * (len(rows) > 1)
    return mean, f"{where}, they are off by {number(mean)} on average{most}."


def _faults(report: Row) -> dict[str, str]:
    """The model's errors, and what mending each would gain. Those that clearly cost come first.

    The others are in order of size: as a share of the returns, or of the simulations.
    """
    size, search = report["value_function"]["mean_size"] or 1, report["search"] or {}
    (value, of_values), (reward, of_rewards) = _error(report, "value"), _error(report, "reward")
    illegal, beyond = search.get("illegal_share", 0), search.get("beyond_end_share", 0)
    faults = [
        ("imagined values", value / size, of_values, "dynamics", "states"),
        ("imagined rewards", reward / size, of_rewards, "rewards", "rewards"),
        (
            "illegal moves",
            illegal,
            f"{illegal:.1%} of simulations make one.",
            "legal",
            "legal moves",
        ),
        (
            "ends",
            beyond,
            f"{beyond:.1%} of simulations play on after the end.",
            "terminals",
            "ends",
        ),
    ]
    swaps, found = {row["truth"]: row for row in report["swaps"]}, []
    for name, share, text, truth, part in faults:
        swap = swaps.get(truth)
        cost = swap["gain"] if swap and swap["lead"] > 0 else 0
        if share:
            text += f" Searching with the true {part} {_effect(swap)}." if swap else ""
            found.append((-cost, -share, name, text))
    return {name: text for *_, name, text in sorted(found)}


def _excess(row: Row) -> str:
    sign = -1 if row["excess"] < 0 else 1
    size = with_interval(abs(row["excess"]), *sorted(sign * x for x in row["excess_interval"]))
    return f"{size} too {'low' if sign < 0 else 'high'}"


def _budget(report: Row) -> str:
    own, curve = report["simulations"], [r for r in report["scaling"] if r["truth"] == "none"]
    other = curve[-1] if curve[-1]["simulations"] > own else curve[0]
    if other["simulations"] == own:
        return f"Only its own budget of {own:,} was tried."
    fewer, more = sorted((own, other["simulations"]))
    text = (
        f"Going from {fewer:,} to {more:,} simulations {_effect(other, 1 if more > own else -1)}."
    )
    if min(row["episodes"] for row in curve) < FEWEST_TO_JUDGE:
        return text
    unbeaten = (r for r in curve if all(paired_lead(o["returns"], r["returns"]) < 1 for o in curve))
    return f"{text} No budget is clearly better than {next(unbeaten, curve[-1])['simulations']:,}."


def findings(report: Row) -> dict[str, str]:
    """The model's errors, largest first. Then the value function and the search."""
    found, values = _faults(report), report["value_function"]
    if outcomes := report["outcomes"]:
        found["chance"] = (
            f"The learned odds put {outcomes['distance']:.1%} of a move's probability on the wrong "
            "outcomes, on average."
        )
    if report["swaps"]:
        found["model"] = (
            f"The true simulator in place of the whole model {_effect(report['swaps'][-1])}."
        )
    returns = (
        "returns" if report["discount"] == 1 else f"returns, discounted by {report['discount']},"
    )
    found["value function"] = (
        f"On real positions it is off by {number(values['error'])} on average, "
        f"where {returns} have a mean size of {number(values['mean_size'])}."
    )
    alone, *_, deepest = report["by_search_depth"]
    found["depth"] = (
        f"The value that the agent expects is {_excess(alone)} without search, "
        f"and {_excess(deepest)} with search to depth {deepest['depth']}."
    )
    return found | {"search": _budget(report)}
