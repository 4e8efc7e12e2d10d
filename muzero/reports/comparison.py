"""Variants side by side: a row of plots for each task. Bars are 95% intervals; dots are seeds."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from muzero.core.formatting import DIFFERENCE
from muzero.evaluation.statistics import Estimate
from muzero.reports.style import Size, encoded, error_bars, for_paper, look, plain, x_axis

_TIME = "Milliseconds per move"
_DODGE = 0.014  # of the axis


class Point(NamedTuple):
    """One variant. The points of a series are joined by a line."""

    name: str
    series: str
    colour: int
    x: float | None
    y: Estimate
    milliseconds: float = 0.0
    seeds: Sequence[float] = ()
    difference: Estimate | None = None


class Panel(NamedTuple):
    title: str
    points: Sequence[Point]
    x_label: str
    y_label: str
    shows_time: bool = False
    counts_work: bool = False  # y is a cost too, so it gets a log scale and time is drawn like it

    @property
    def has_x(self) -> bool:
        return any(point.x is not None for point in self.points)

    @property
    def has_differences(self) -> bool:
        return not self.counts_work and any(point.difference for point in self.points)


def _rows(axes: Axes, points: Sequence[Point], label: str, named: bool) -> None:
    """A row for each variant."""
    for row, point in enumerate(points):
        style = look(point.colour)
        axes.plot(
            point.seeds, [row + 0.25] * len(point.seeds), "|", color=style["color"], alpha=0.6
        )
        axes.errorbar([point.y.value], [row], xerr=error_bars([point.y]), capsize=3, **style)
    axes.set(xlabel=plain(label), ylim=(len(points) - 0.4, -0.6))
    axes.set_yticks(range(len(points)), [plain(point.name) * named for point in points])


def _dodged(axes: Axes, point: Point, points: Sequence[Point]) -> float:
    """Its x, a little to one side if other points have the same, so that no bar hides another."""
    fellows, scale = [p for p in points if p.x == point.x], axes.xaxis.get_transform()
    own, *every = scale.transform(np.array([p.x for p in (point, *points) if p.x is not None]))
    place = (fellows.index(point) - (len(fellows) - 1) / 2) * min(1, 6 / len(fellows))
    return float(scale.inverted().transform(np.array([own + place * _DODGE * np.ptp(every)]))[0])


def _lines(axes: Axes, points: Sequence[Point], x_label: str, y_label: str, dodged: bool) -> None:
    """A line for each series. A variant with no x is a dashed level, with its bar at the right."""
    along = list(dict.fromkeys(p.series for p in points if p.x is not None))
    xs = [p.x for p in points if p.x is not None]
    x_axis(axes, xs)
    for series in along:
        own = [p for p in points if p.series == series and p.x is not None]
        own.sort(key=lambda p: p.x or 0)
        at = [_dodged(axes, p, points) if dodged else p.x or 0 for p in own]
        style, ys = look(own[0].colour), [p.y for p in own]
        axes.errorbar(
            at, [y.value for y in ys], error_bars(ys), capsize=2, label=plain(series), ms=5, **style
        )
        for x, point in zip(at, own, strict=True):
            axes.plot([x] * len(point.seeds), point.seeds, ".", color=style["color"], alpha=0.35)
    levels = [point for point in points if point.x is None]
    for i, point in enumerate(levels):
        style = look(point.colour)
        axes.axhline(point.y.value, color=style["color"], linestyle="--", linewidth=1)
        axes.plot(xs[:1] * 3, list(point.y), alpha=0)
        edge: dict[str, Any] = style | {
            "transform": axes.get_yaxis_transform(),
            "clip_on": False,
            "ls": "--",
        }
        place, bar = [1.02 + 0.022 * i], error_bars([point.y])
        axes.errorbar(place, [point.y.value], bar, capsize=2, ms=5, label=plain(point.name), **edge)
    axes.set(xlabel=plain(x_label), ylabel=plain(y_label))
    axes.margins(x=0.08)


def _draw(panel: Panel, row: Sequence[Axes]) -> None:
    def draw(axes: Axes, points: Sequence[Point], label: str) -> None:
        if panel.counts_work:
            # A symmetric interval can reach below 0, where a log scale has no place for it.
            points = [
                p._replace(y=p.y._replace(low=max(p.y.low, min(p.seeds or [0])))) for p in points
            ]
            axes.set(**{"yscale" if panel.has_x else "xscale": "log"})
            axis = axes.yaxis if panel.has_x else axes.xaxis
            axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
            axis.set_minor_formatter(ticker.NullFormatter())
        if panel.has_x:
            _lines(axes, points, panel.x_label, label, dodged=not panel.counts_work)
        else:
            _rows(axes, points, label, named=axes is row[0])

    free, points = iter(row), panel.points
    draw(next(free), points, panel.y_label)
    if panel.has_differences:
        nothing = Estimate(0, 0, 0)
        gaps = [p._replace(y=p.difference or nothing, seeds=()) for p in points]
        draw(axes := next(free), gaps, DIFFERENCE)
        (axes.axhline if panel.has_x else axes.axvline)(0, color="black", linewidth=0.8)
    if panel.shows_time and (panel.counts_work or not panel.has_x):
        times = [p._replace(y=Estimate(*[p.milliseconds] * 3), seeds=()) for p in points]
        draw(next(free), times, _TIME)
    elif panel.shows_time:
        timed = [p._replace(x=p.milliseconds, seeds=()) for p in points]
        _lines(next(free), timed, _TIME, panel.y_label, dodged=False)
    row[0].set_title(plain(panel.title), loc="left")


def _draw_for_paper(panel: Panel, axes: Axes) -> None:
    points = [point._replace(difference=None) for point in panel.points]
    _draw(panel._replace(points=points, shows_time=False), [axes])


def comparison(panels: Sequence[Panel], kind: str = "png", size: Size = None) -> bytes:
    if size:
        return for_paper([partial(_draw_for_paper, panel) for panel in panels], kind, size)
    counts = [1 + panel.has_differences + panel.shows_time for panel in panels]
    heights = [3.9 if panel.has_x else 1.1 + 0.3 * len(panel.points) for panel in panels]
    longest = max(
        len(p.series if panel.has_x else p.name) for panel in panels for p in panel.points
    )
    width = 4.8 * max(counts) + 1 + 0.08 * min(longest, 100)
    figure = Figure((width, sum(heights)), layout="constrained")
    strips = figure.subfigures(len(panels), height_ratios=heights, squeeze=False)
    for strip, panel, count in zip(strips[:, 0], panels, counts, strict=True):
        _draw(panel, row := list(strip.subplots(1, count, squeeze=False)[0]))
        if panel.has_x:
            handles = row[0].get_legend_handles_labels()
            strip.legend(*handles, loc="outside right center", frameon=False, fontsize="small")
    return encoded(figure, kind)
