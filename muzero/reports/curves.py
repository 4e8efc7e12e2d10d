"""Learning curves over seeds: their mean, with a 95% band."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from muzero.evaluation.statistics import estimate
from muzero.reports.style import Size, encoded, for_paper, look, plain, steps_axis

# More bands than this would hide each other, so each run then gets a plot of its own.
_MOST_TOGETHER = 3
_COLUMNS = 4
# With fewer, a t interval is far wider than the seeds lie apart, so each seed is drawn.
_SEEDS_FOR_A_BAND = 5


class Curve(NamedTuple):
    name: str
    colour: int
    by_step: Mapping[int, Sequence[float]]


class Curves(NamedTuple):
    """Those of one task."""

    title: str
    label: str
    curves: Sequence[Curve]

    @property
    def groups(self) -> list[Sequence[Curve]]:
        count = len(self.curves)
        if count <= _MOST_TOGETHER and len({curve.colour for curve in self.curves}) == count:
            return [self.curves]
        return [[curve] for curve in self.curves]


def _plot(axes: Axes, curve: Curve) -> None:
    steps = sorted(curve.by_step)
    mean, low, high = np.array([estimate(curve.by_step[step]) for step in steps]).T
    style: dict[str, Any] = look(curve.colour)
    axes.plot(steps, mean, label=plain(curve.name), ms=4 * (len(steps) <= 15), **style)
    seeds = min(len(curve.by_step[step]) for step in steps)
    if seeds >= _SEEDS_FOR_A_BAND:
        axes.fill_between(steps, low, high, color=style["color"], alpha=0.2, linewidth=0)
    elif seeds > 1:
        each = [curve.by_step[step][:seeds] for step in steps]
        axes.plot(steps, each, color=style["color"], alpha=0.35, lw=0.8)


def _draw(axes: Axes, task: Curves, shown: Sequence[Curve]) -> None:
    for curve in task.curves:
        if curve in shown:
            _plot(axes, curve)
        else:
            steps = sorted(curve.by_step)
            means = [np.mean(curve.by_step[step]) for step in steps]
            axes.plot(steps, means, color="0.8", lw=0.8, zorder=1)
    steps_axis(axes)
    if len(shown) > 1:
        axes.legend(frameon=False, fontsize="small")
    else:
        axes.set_title(plain(shown[0].name), fontsize="medium")


def _draw_for_paper(task: Curves, axes: Axes) -> None:
    """All in one plot."""
    is_few = len(task.groups) == 1
    for i, curve in enumerate(task.curves):
        _plot(axes, curve if is_few else curve._replace(colour=i))
    steps_axis(axes)
    axes.set_ylabel(task.label)
    axes.set_title(plain(task.title), loc="left")


def learning_curves(tasks: Sequence[Curves], kind: str = "png", size: Size = None) -> bytes:
    if size:
        return for_paper([partial(_draw_for_paper, task) for task in tasks], kind, size)
    return encoded(_figure(tasks), kind)


def _figure(tasks: Sequence[Curves]) -> Figure:
    columns = min(_COLUMNS, max(len(task.groups) for task in tasks))
    rows = [-(-len(task.groups) // columns) for task in tasks]
    size = (6.5, 3.8 * sum(rows)) if columns == 1 else (3.3 * columns, 2.6 * sum(rows) + 0.3)
    figure = Figure(size, layout="constrained")
    strips = figure.subfigures(len(tasks), height_ratios=rows, squeeze=False)[:, 0]
    for strip, task, count in zip(strips, tasks, rows, strict=True):
        grid = strip.subplots(count, columns, sharey=True, squeeze=False)
        strip.suptitle(plain(task.title), x=0.01, ha="left")
        for axes, group in zip(grid.flat, task.groups, strict=False):
            _draw(axes, task, group)
        for axes in grid.flat[len(task.groups) :]:
            axes.remove()
        for axes in grid[:, 0]:
            axes.set_ylabel(task.label.replace(" against", "\nagainst").replace(" over", "\nover"))
    return figure
