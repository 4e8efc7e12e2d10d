"""The figures of a single run, as PNG bytes: its curves and its diagnosis."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from muzero.core.formatting import CURVES, UNTRAINED
from muzero.evaluation.statistics import Estimate
from muzero.reports.style import MARKERS, encoded, error_bars, plain, steps_axis, x_axis


def training_curves(rows: Sequence[Mapping[str, Any]], title: str, is_game: bool = False) -> bytes:
    names = CURVES | ({"return": "First player's return in self-play"} if is_game else {})
    losses = {
        key: key.removesuffix("_loss") for row in rows for key in row if key.endswith("_loss")
    }
    shown = [key for key in names if any(key in row for row in rows)] or ["return"]
    figure = Figure((4.4 * (len(shown) + 1), 3.6), layout="constrained")
    figure.suptitle(plain(title))
    *panels, last = figure.subplots(1, len(shown) + 1)

    def draw(axes: Axes, key: str, label: str | None = None) -> None:
        points = [(0, row[UNTRAINED + key]) for row in rows if UNTRAINED + key in row]
        points += [(row["env_steps"], row[key]) for row in rows if key in row]
        axes.plot(*np.reshape(points, (-1, 2)).T, ".-" if len(points) < 30 else "-", label=label)

    for axes, key in zip(panels, shown, strict=True):
        draw(axes, key)
        axes.set_title(names[key])
    for key, label in losses.items():
        draw(last, key, plain(label))
    last.set_title("Losses")
    if losses:
        last.legend(frameon=False)
    for axes in figure.axes:
        steps_axis(axes)
    return encoded(figure)


def errors_by_depth(series: Mapping[str, Sequence[Mapping[str, Any]]], trained: int) -> bytes:
    figure = Figure((11, 3.3), layout="constrained")
    for axes, kind in zip(figure.subplots(1, 3), ("reward", "value", "policy"), strict=True):
        for (name, rows), marker in zip(series.items(), MARKERS, strict=False):
            errors = np.array([row[f"{kind}_error"] for row in rows], float)
            axes.plot(
                [row["depth"] for row in rows], errors, marker=marker, markersize=4, label=name
            )
        axes.axvline(trained, color="gray", linestyle="--")
        axes.set(title=f"{kind.capitalize()} error", xlabel="Depth", ylim=(0, None))
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    figure.axes[0].legend(frameon=False)
    return encoded(figure)


def values_by_depth(rows: Sequence[Mapping[str, Any]]) -> bytes:
    figure, depths = Figure((11, 3.3), layout="constrained"), [str(row["depth"]) for row in rows]
    values, excess = figure.subplots(1, 2)
    for key, label, style in (
        ("predicted", "predicted", "o-"),
        ("real", "real discounted return", "s--"),
    ):
        values.plot(depths, [row[key] for row in rows], style, label=label)
    gaps = [Estimate(row["excess"], *row["excess_interval"]) for row in rows]
    excess.axhline(0, color="gray", linewidth=0.8)
    excess.errorbar(depths, [x.value for x in gaps], error_bars(gaps), fmt="o-", capsize=3)
    if rows[0]["spread"] is not None:
        excess.plot(depths, [row["spread"] for row in rows], "^:", label="the ensemble's spread")
        excess.legend(frameon=False)
    values.set(title="Value", xlabel="Most depth of search")
    excess.set(title="Predicted less real", xlabel="Most depth of search")
    values.legend(frameon=False)
    return encoded(figure)


def strength_by_simulations(rows: Sequence[Mapping[str, Any]]) -> bytes:
    figure = Figure((11, 3.7), layout="constrained")
    panels = (
        ("mean_return", "interval", "Return"),
        ("gain", "gain_interval", "Gain, on the same starts"),
    )
    for axes, (key, interval, title) in zip(figure.subplots(1, 2), panels, strict=True):
        for truth, label, style in (
            ("none", "learned model", "o-"),
            ("all", "true simulator", "s--"),
        ):
            if own := [row for row in rows if row["truth"] == truth]:
                ys = [Estimate(row[key], *row[interval]) for row in own]
                xs = [row["simulations"] for row in own]
                axes.errorbar(
                    xs, [y.value for y in ys], error_bars(ys), fmt=style, capsize=3, label=label
                )
        axes.set(xlabel="Simulations per move", title=title)
        x_axis(axes, [row["simulations"] for row in rows])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return encoded(figure)
