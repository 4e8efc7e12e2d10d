"""A diagnosis in words."""

from typing import Any

from muzero.core.formatting import number, with_interval
from muzero.evaluation.statistics import FEWEST_TO_JUDGE, paired_lead

Row = dict[str, Any]


def _effect(row: Row) -> str:
    if row["gain_interval"] == [0, 0]:
        return f"changes none of {row['episodes']} returns"
    verb = ("makes no clear difference", "helps", "hurts")[row["lead"]]
    if row["episodes"] < FEWEST_TO_JUDGE:
        verb = "has too few episodes to judge"
    gain = with_interval(row["gain"], *row["gain_interval"])
    return f"{verb}: the return changes by {gain} over {row['episodes']} episodes"


def _excess(row: Row) -> str:
    return with_interval(row["excess"], *row["excess_interval"])


def findings(report: Row) -> dict[str, str]:
    """A sentence each on the model, the value function and the search."""
    found, values = {}, report["value_function"]
    if report["swaps"]:
        found["model"] = (
            f"The true simulator in place of the learned model {_effect(report['swaps'][-1])}."
        )
    if outcomes := report["outcomes"]:
        found["chance"] = (
            f"The learned odds of the outcomes are {number(outcomes['distance'])} from the true "
            "ones, in total variation."
        )
    found["value function"] = (
        f"On real positions it is off by {number(values['error'])} on average, "
        f"where returns have a mean size of {number(values['mean_size'])}."
    )
    alone, *_, deepest = report["by_search_depth"]
    found["depth"] = (
        f"The predicted value exceeds the real return by {_excess(alone)} without search, "
        f"and by {_excess(deepest)} with search to depth {deepest['depth']}."
    )
    curve = [row for row in report["scaling"] if row["truth"] == "none"]
    unbeaten = (r for r in curve if all(paired_lead(o["returns"], r["returns"]) < 1 for o in curve))
    enough = next(unbeaten, curve[-1])
    found["search"] = (
        f"Going from {report['simulations']:,} to {curve[-1]['simulations']:,} simulations "
        f"{_effect(curve[-1])}. No budget is clearly better than {enough['simulations']:,}."
    )
    return found
