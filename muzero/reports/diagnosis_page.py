"""A diagnosis in words, and as one HTML page that needs no script and no network."""

import base64
import html
from collections.abc import Iterable, Sequence
from typing import Any

from muzero.core.formatting import SWAPS, number, with_interval
from muzero.evaluation.statistics import FEWEST_TO_JUDGE, paired_lead
from muzero.reports.plots import errors_by_depth, strength_by_simulations

Row = dict[str, Any]

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem;
  color: #222; background: #fff; overflow-wrap: anywhere }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ddd }
img { max-width: 100% }
.table { overflow-x: auto }
table { border-collapse: collapse; margin: .8rem 0; overflow-wrap: normal }
th, td { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #eee }
th:first-child, td:first-child, pre { text-align: left }
pre { margin: .2rem 0; font-size: 12px; line-height: 1.2; overflow-x: auto }
td pre { max-width: 20rem; white-space: pre-wrap }
summary { cursor: pointer }
.tree details details { margin-left: .4rem; padding-left: .9rem; border-left: 1px solid #ccc }
.tree pre { margin-left: 1.1rem; color: #555 }
mark { background: #fde2c8; padding: 0 .3rem }
"""


class _Html(str):
    """Markup. Any other text is escaped where it is put into an element."""


def _tag(tag: str, *parts: Any, **attributes: str) -> _Html:
    inner = "".join(p if isinstance(p, _Html) else html.escape(_shown(p)) for p in parts)
    extra = "".join(f' {k.rstrip("_")}="{html.escape(v)}"' for k, v in attributes.items())
    return _Html(f"<{tag}{extra}>" + ("" if tag in ("img", "meta", "link") else f"{inner}</{tag}>"))


def _shown(value: Any) -> str:
    return (
        "" if value is None else number(round(value, 5)) if isinstance(value, float) else str(value)
    )


def _table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> _Html:
    head = _tag("tr", *(_tag("th", heading) for heading in headings))
    body = (_tag("tr", *(_tag("td", cell) for cell in row)) for row in rows)
    return _tag("div", _tag("table", head, *body), class_="table")


def _image(png: bytes, description: str) -> _Html:
    return _tag(
        "img", src="data:image/png;base64," + base64.b64encode(png).decode(), alt=description
    )


def _gain(row: Row) -> str:
    return with_interval(row["gain"], *row["gain_interval"])


def _effect(row: Row) -> str:
    if row["gain_interval"] == [0, 0]:
        return f"changes none of {row['episodes']} returns"
    verb = ("makes no clear difference", "helps", "hurts")[row["lead"]]
    if row["episodes"] < FEWEST_TO_JUDGE:
        verb = "has too few episodes to judge"
    return f"{verb}: the return changes by {_gain(row)} over {row['episodes']} episodes"


def findings(report: Row) -> dict[str, str]:
    """A sentence each on the model, the value function and the search."""
    found, values = {}, report["value_function"]
    if report["swaps"]:
        found["model"] = (
            f"The true simulator in place of the learned model {_effect(report['swaps'][-1])}."
        )
    found["value function"] = (
        f"On real positions it is off by {number(values['error'])} on average, "
        f"where returns have a mean size of {number(values['mean_size'])}."
    )
    curve = [row for row in report["scaling"] if row["truth"] == "none"]
    unbeaten = (r for r in curve if all(paired_lead(o["returns"], r["returns"]) < 1 for o in curve))
    enough = next(unbeaten, curve[-1])
    found["search"] = (
        f"Going from {report['simulations']:,} to {curve[-1]['simulations']:,} simulations "
        f"{_effect(curve[-1])}. No budget is clearly better than {enough['simulations']:,}."
    )
    return found


def _errors(report: Row) -> list[_Html]:
    series = {"own play": report["by_depth"]}
    if search := report["search"]:
        series["search paths"] = search["by_depth"]
    keys = ("depth", "steps", "reward_error", "value_error", "policy_error")
    parts = [
        _tag("h2", "Errors by depth"),
        _tag(
            "p",
            "Mean absolute errors after so many imagined steps. Value and policy are compared with "
            "the same network on the real state, so they show the model's share alone. The dashed "
            "line is the depth that it was trained to.",
        ),
        _image(
            errors_by_depth(series, report["trained_unroll"]),
            "Reward, value and policy error by depth",
        ),
    ]
    for name, rows in series.items():
        table = _table(
            [key.replace("_", " ").capitalize() for key in keys],
            ([row[key] for key in keys] for row in rows),
        )
        parts.append(_tag("details", _tag("summary", f"The figures along {name}"), table))
    if search:
        parts += [
            _tag("h2", "Wasted simulations"),
            _tag(
                "p",
                f"Of {search['simulations']:,} simulations, {search['illegal_share']:.1%} "
                "ended at or "
                f"below an illegal move, and {search['beyond_end_share']:.1%} beyond the "
                "end of the episode.",
            ),
        ]
    return parts


def _strength(report: Row) -> list[_Html]:
    def table(rows: list[Row]) -> _Html:
        return _table(
            ["From the simulator", "Simulations", "Episodes", "Return [95%]", "Gain [95%]"],
            (
                [
                    SWAPS[r["truth"]],
                    r["simulations"],
                    r["episodes"],
                    with_interval(r["mean_return"], *r["interval"]),
                    _gain(r),
                ]
                for r in rows
            ),
        )

    against = f", against {report['opponent']}" if report["opponent"] else ""
    method = f"The gain is over the agent as it is, on the same start states{against}."
    cost = [
        _tag("h2", "The cost of the model"),
        _tag("p", f"The same weights, with true parts swapped into the search. {method}"),
        table(report["swaps"]),
    ]
    return [
        *(cost if report["swaps"] else ()),
        _tag("h2", "Strength against simulations"),
        _image(strength_by_simulations(report["scaling"]), "Return against simulations"),
        _tag(
            "details", _tag("summary", "The figures"), _tag("p", method), table(report["scaling"])
        ),
    ]


def _trajectory(trajectory: Row) -> list[_Html]:
    pairs = [(side, key) for key in ("reward", "value", "move") for side in ("real", "imagined")]
    rows = (
        [
            step["depth"],
            step["action"],
            _tag("pre", step["state"]),
            *(step[side][key] for side, key in pairs),
        ]
        for step in trajectory["steps"]
    )
    return [
        _tag("h2", "An imagined trajectory beside the real one"),
        _tag(
            "p",
            "From the start with the largest errors, with the same actions in both. The model "
            "imagines no observation, only a reward, a value and a favourite move. The "
            "real value and "
            "move are the network's, on the real state.",
        ),
        _table(
            [
                "Depth",
                "Action",
                "Real state",
                *(f"{side.capitalize()} {key}" for side, key in pairs),
            ],
            [[0, None, _tag("pre", trajectory["start"]), *[None] * len(pairs)], *rows],
        ),
    ]


def _tree(nodes: list[Row]) -> list[_Html]:
    # From the last node up, since a tree may be deeper than Python's stack.
    children: dict[int | None, list[_Html]] = {}
    for node in reversed(nodes):
        keys = {
            "visits": "visits",
            "prior": "prior",
            "q": "Q",
            "reward": "reward",
            "value": "value",
        }
        facts = ", ".join(
            f"{name} {_shown(node[key])}" for key, name in keys.items() if key in node
        )
        warning = [_tag("mark", node["status"])] if node["status"] else []
        summary = _tag("summary", _tag("b", node.get("move", "root")), f": {facts} ", *warning)
        state = _tag("pre", node["state"] or "No real state")
        opened = {"open": ""} if node["parent"] is None else {}
        branch = _tag("details", summary, state, *children.pop(node["id"], []), **opened)
        children.setdefault(node["parent"], []).insert(0, branch)
    return [
        _tag("h2", "A search tree"),
        _tag(
            "p",
            "The search that met the largest errors. Click a node for its true state and its "
            "children. Q and reward are for the player who moved, and value for the one to move.",
        ),
        _tag("div", *children[None], class_="tree"),
    ]


def diagnosis_page(report: Row) -> str:
    title = f"Diagnosis of {report['run']}"
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("link", rel="icon", href="data:,"),
        _tag("title", title),
        _tag("style", _Html(_STYLE)),
    )
    verdicts = (
        _tag("li", _tag("b", f"{part.capitalize()}. "), text)
        for part, text in report["findings"].items()
    )
    body = _tag(
        "body",
        _tag("h1", title),
        _tag(
            "p",
            f"On {report['env']}, with {report['simulations']:,} simulations, "
            f"{report['episodes']:,} episodes and seed {report['seed']}. Intervals are 95% "
            "bootstraps over episodes.",
        ),
        _tag("ul", *verdicts),
        *(_tag("p", _tag("mark", note)) for note in report["notes"]),
        *_errors(report),
        *_strength(report),
        *_trajectory(report["trajectory"]),
        *(_tree(report["tree"]) if report["tree"] else ()),
    )
    return "<!doctype html>\n" + _tag("html", head, body, lang="en") + "\n"
