"""Figures as PNG bytes. They use no pyplot, so they need no display and change no global state."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from muzero.evaluation.statistics import Estimate, estimate

_COLOURS = [colormaps["tab20"](i) for i in (*range(0, 20, 2), *range(1, 20, 2))]
_MARKERS = "os^Dv<>Ph"
CURVES = {
    "return": "Return in training",
    "eval_return": "Return in evaluation",
    "score": "Score against the fixed opponent",
    "mistake_rate": "Share of mistakes",
}


class Point(NamedTuple):
    """One variant. The points of a series are joined by a line."""

    name: str
    series: str
    x: float | None
    y: Estimate
    milliseconds: float


class Panel(NamedTuple):
    title: str
    points: Sequence[Point]
    x_label: str
    y_label: str
    counts_work: bool = False  # y is a cost too, so it gets a log scale and time is drawn like it


def _plain(text: str) -> str:
    """Keeps matplotlib from reading a user's text as a formula, or hiding it from the legend."""
    return ("\u200b" * text.startswith("_")) + text.replace("$", r"\$")


def _png(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()


def _steps_axis(axes: Axes) -> None:
    axes.set_xlabel("Environment steps")
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))


def training_curves(rows: Sequence[Mapping[str, Any]], title: str, is_game: bool = False) -> bytes:
    names = CURVES | ({"return": "First player's return in self-play"} if is_game else {})
    losses = {
        key: key.removesuffix("_loss") for row in rows for key in row if key.endswith("_loss")
    }
    shown = [key for key in names if any(key in row for row in rows)] or ["return"]
    figure = Figure((4.4 * (len(shown) + 1), 3.6), layout="constrained")
    figure.suptitle(_plain(title))
    *panels, last = figure.subplots(1, len(shown) + 1)

    def draw(axes: Axes, key: str, label: str | None = None) -> None:
        points = [(row["env_steps"], row[key]) for row in rows if key in row]
        axes.plot(*np.reshape(points, (-1, 2)).T, ".-" if len(points) < 30 else "-", label=label)

    for axes, key in zip(panels, shown, strict=True):
        draw(axes, key)
        axes.set_title(names[key])
    for key, label in losses.items():
        draw(last, key, _plain(label))
    last.set_title("Losses")
    if losses:
        last.legend(frameon=False)
    for axes in figure.axes:
        _steps_axis(axes)
    return _png(figure)


def learning_curves(curves: Mapping[str, Mapping[int, Sequence[float]]], label: str) -> bytes:
    """For each run, its seeds' values by step: their mean, with a 95% band."""
    figure = Figure((9.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for i, (name, by_step) in enumerate(curves.items()):
        steps, colour = sorted(by_step), _COLOURS[i % len(_COLOURS)]
        mean, low, high = np.array([estimate(by_step[step]) for step in steps]).T
        axes.plot(steps, mean, color=colour, label=_plain(name))
        axes.fill_between(steps, low, high, color=colour, alpha=0.12, linewidth=0)
    axes.set_ylabel(label)
    _steps_axis(axes)
    figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    return _png(figure)


def _errors(values: Sequence[Estimate]) -> np.ndarray:
    return np.abs([[v.value - v.low for v in values], [v.high - v.value for v in values]])


def _log_axis(axes: Axes, values: Sequence[float]) -> None:
    """Logarithmic where the values span a wide range; few values are their own ticks."""
    distinct = sorted(set(values))
    if distinct and distinct[0] > 0 and distinct[-1] / distinct[0] > 12:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        if distinct[-1] / distinct[0] < 100:
            axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    if len(distinct) <= 8 and all(float(2 * x).is_integer() for x in distinct):
        axes.set_xticks(distinct)


def _draw_panel(left: Axes, right: Axes, panel: Panel) -> None:
    points = panel.points
    xs = [p.x for p in points if p.x is not None]
    for i, series in enumerate(dict.fromkeys(p.series for p in points)):
        own = sorted((p for p in points if p.series == series), key=lambda p: p.x or 0)
        ys, ms = [p.y for p in own], [p.milliseconds for p in own]
        colour, values = _COLOURS[i % len(_COLOURS)], [y.value for y in ys]
        style: dict[str, Any] = {
            "color": colour,
            "marker": _MARKERS[i % len(_MARKERS)],
            "capsize": 3,
        }
        label, rows = _plain(series), [points.index(p) for p in own]
        if not xs:
            left.errorbar(values, rows, xerr=_errors(ys), **style)
        elif own[0].x is None:
            left.axhline(values[0], color=colour, linestyle="--")
            left.axhspan(ys[0].low, ys[0].high, color=colour, alpha=0.12, linewidth=0)
        else:
            left.errorbar([p.x or 0 for p in own], values, _errors(ys), **style)
        if not panel.counts_work:
            right.errorbar(ms, values, _errors(ys), label=label, **style)
        elif xs:
            right.errorbar([p.x or 0 for p in own], ms, label=label, **style)
        else:
            right.errorbar(ms, rows, label=label, **style)

    time_label, scale = "Milliseconds per move", "log" if panel.counts_work else "linear"
    for axes, label in ((left, panel.y_label), (right, time_label))[: 1 + panel.counts_work]:
        if xs:
            axes.set(xlabel=_plain(panel.x_label), ylabel=label, yscale=scale)
            _log_axis(axes, xs)
        else:
            axes.set(xlabel=label, xscale=scale, ylim=(len(points) - 0.5, -0.5))
            axes.set_yticks(range(len(points)), [_plain(p.name) * (axes is left) for p in points])
    if not panel.counts_work:
        right.set(xlabel=time_label, ylabel=panel.y_label)
        _log_axis(right, [p.milliseconds for p in points])
    left.set_title(_plain(panel.title), loc="left")
    right.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")


def by_budget(panels: Sequence[Panel]) -> bytes:
    """A row per panel: the measure against its own x, and against time. Bars are 95% intervals."""
    figure = Figure((12.5, 4.2 * len(panels)), layout="constrained")
    for (left, right), panel in zip(
        figure.subplots(len(panels), 2, squeeze=False), panels, strict=True
    ):
        _draw_panel(left, right, panel)
    return _png(figure)


def errors_by_depth(series: Mapping[str, Sequence[Mapping[str, Any]]], trained: int) -> bytes:
    figure = Figure((11, 3.3), layout="constrained")
    for axes, kind in zip(figure.subplots(1, 3), ("reward", "value", "policy"), strict=True):
        for (name, rows), marker in zip(series.items(), _MARKERS, strict=False):
            errors = np.array([row[f"{kind}_error"] for row in rows], float)
            axes.plot(
                [row["depth"] for row in rows], errors, marker=marker, markersize=4, label=name
            )
        axes.axvline(trained, color="gray", linestyle="--")
        axes.set(title=f"{kind.capitalize()} error", xlabel="Depth", ylim=(0, None))
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    figure.axes[0].legend(frameon=False)
    return _png(figure)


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
                    xs, [y.value for y in ys], _errors(ys), fmt=style, capsize=3, label=label
                )
        axes.set(xlabel="Simulations per move", title=title)
        _log_axis(axes, [row["simulations"] for row in rows])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return _png(figure)
