"""A diagnosis as one HTML page that needs no script and no network."""

import base64
from collections.abc import Iterator
from typing import Any

import jinja2

from muzero.core.formatting import SWAPS, number, with_interval
from muzero.reports.plots import errors_by_depth, strength_by_simulations, values_by_depth

Row = dict[str, Any]
_ERRORS = ("depth", "steps", "reward_error", "value_error", "policy_error")


def _shown(value: Any) -> Any:
    return "" if value is None else number(round(value, 5)) if isinstance(value, float) else value


def _filled_columns(rows: list[list[Any]]) -> list[int]:
    return [i for i, column in enumerate(zip(*rows, strict=True)) if set(column) != {None}]


def _strengths(rows: list[Row]) -> list[list[Any]]:
    return [
        [
            SWAPS[row["truth"]],
            row["simulations"],
            row["episodes"],
            with_interval(row["mean_return"], *row["interval"]),
            with_interval(row["gain"], *row["gain_interval"]),
        ]
        for row in rows
    ]


def _depth_first(nodes: list[Row]) -> Iterator[Row | None]:
    """Each node, its descendants, then None. Not recursive: a tree may be deeper than the stack."""
    waiting: list[Row | None] = list(nodes[:1])
    while waiting:
        yield (node := waiting.pop())
        if node is not None:
            waiting += [None, *(n for n in reversed(nodes) if n["parent"] == node["id"])]


def diagnosis_page(report: Row) -> str:
    series = {"own play": report["by_depth"]}
    if report["search"]:
        series["search paths"] = report["search"]["by_depth"]
    pictures = {
        "errors_picture": errors_by_depth(series, report["trained_unroll"]),
        "values_picture": values_by_depth(report["by_search_depth"]),
        "strength_picture": strength_by_simulations(report["scaling"]),
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("muzero.reports", "."),
        autoescape=True,
        finalize=_shown,
        trim_blocks=True,
    )
    page = templates.get_template("diagnosis.html").render(
        report,
        filled_columns=_filled_columns,
        errors={name: [[row[k] for k in _ERRORS] for row in rows] for name, rows in series.items()},
        values=[
            [
                *(row[key] for key in ("depth", "predicted", "real")),
                with_interval(row["excess"], *row["excess_interval"]),
                *(row[key] for key in ("spread", "spread_correlation")),
            ]
            for row in report["by_search_depth"]
        ],
        swaps=_strengths(report["swaps"]),
        scaling=_strengths(report["scaling"]),
        tree=list(_depth_first(report["tree"] or [])),
        **{name: base64.b64encode(png).decode() for name, png in pictures.items()},
    )
    return page.lstrip() + "\n"
