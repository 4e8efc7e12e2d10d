"""Learning curves over seeds: their mean, with a 95% band."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from muzero.evaluation.statistics import estimate
from muzero.reports.style import FOR_PAPER, STEPS, Size, encoded, for_paper, look, plain, steps_axis

# More bands than this would hide each other, so each run then gets a plot of its own.
_MOST_TOGETHER = 3
_COLUMNS = 4
_NARROWEST = 1.5  # inches, of a plot in a paper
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
    axes.plot(steps, mean, label=plain(curve.name), ms=3 * (len(steps) <= 15), **style)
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
    steps_axis(axes, "")
    if len(shown) > 1:
        axes.legend(frameon=False, fontsize="small")
    else:
        axes.set_title(plain(shown[0].name), fontsize="medium")


def _draw_together(task: Curves, axes: Axes) -> None:
    for curve in task.curves:
        _plot(axes, curve)
    steps_axis(axes)
    axes.set_ylabel(task.label)
    axes.set_title(plain(task.title), loc="left")


def learning_curves(tasks: Sequence[Curves], kind: str = "png", size: Size = None) -> bytes:
    if size and all(len(task.groups) == 1 for task in tasks):
        return for_paper([partial(_draw_together, task) for task in tasks], kind, size)
    with rc_context(FOR_PAPER if size else {}):
        return encoded(_figure(tasks, size), kind)


def _figure(tasks: Sequence[Curves], size: Size) -> Figure:
    """A strip for each task, whose plots share their axes."""
    most = max(1, int(size[0] / _NARROWEST)) if size else _COLUMNS
    columns = min(most, max(len(task.groups) for task in tasks))
    rows = [-(-len(task.groups) // columns) for task in tasks]
    usual = (6.5, 3.8 * sum(rows)) if columns == 1 else (3.3 * columns, 2.6 * sum(rows) + 0.3)
    figure = Figure(size or usual, layout="constrained")
    strips = figure.subfigures(len(tasks), height_ratios=rows, squeeze=False)[:, 0]
    for strip, task, count in zip(strips, tasks, rows, strict=True):
        grid = strip.subplots(count, columns, sharex=True, sharey=True, squeeze=False)
        strip.suptitle(plain(task.title), x=0.01, ha="left")
        strip.supylabel(task.label, fontsize="medium")
        strip.supxlabel(STEPS, fontsize="medium")
        for i, (axes, group) in enumerate(zip(grid.flat, task.groups, strict=False)):
            _draw(axes, task, group)
            axes.tick_params(labelbottom=i + columns >= len(task.groups))
        for axes in grid.flat[len(task.groups) :]:
            axes.remove()
    return figure
