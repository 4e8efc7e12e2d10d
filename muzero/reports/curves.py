"""Learning curves over seeds: their mean, with a 95% band."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from muzero.evaluation.statistics import estimate
from muzero.reports.style import FOR_PAPER, Size, encoded, look, plain, steps_axis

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


def _draw(axes: Axes, task: Curves, shown: Sequence[Curve]) -> None:
    for curve in task.curves:
        steps = sorted(curve.by_step)
        if curve not in shown:
            axes.plot(
                steps, [np.mean(curve.by_step[s]) for s in steps], color="0.8", lw=0.8, zorder=1
            )
            continue
        mean, low, high = np.array([estimate(curve.by_step[step]) for step in steps]).T
        style: dict[str, Any] = look(curve.colour)
        axes.plot(steps, mean, label=plain(curve.name), ms=4 * (len(steps) <= 15), **style)
        if (seeds := min(len(curve.by_step[step]) for step in steps)) >= _SEEDS_FOR_A_BAND:
            axes.fill_between(steps, low, high, color=style["color"], alpha=0.2, linewidth=0)
        elif seeds > 1:
            each = [curve.by_step[step][:seeds] for step in steps]
            axes.plot(steps, each, color=style["color"], alpha=0.35, lw=0.8)
    steps_axis(axes)
    if len(shown) > 1:
        axes.legend(frameon=False, fontsize="small")
    else:
        axes.set_title(plain(shown[0].name), fontsize="medium")


def learning_curves(tasks: Sequence[Curves], kind: str = "png", size: Size = None) -> bytes:
    with rc_context(FOR_PAPER if size else {}):
        return encoded(_figure(tasks, size), kind)


def _figure(tasks: Sequence[Curves], wanted: Size) -> Figure:
    columns = min(_COLUMNS, max(len(task.groups) for task in tasks))
    rows = [-(-len(task.groups) // columns) for task in tasks]
    size = (6.5, 3.8 * sum(rows)) if columns == 1 else (3.3 * columns, 2.6 * sum(rows) + 0.3)
    figure = Figure(wanted or size, layout="constrained")
    if wanted and sum(rows) == len(tasks) <= wanted[0] // (2 * columns):
        strips = figure.subfigures(1, len(tasks), squeeze=False)[0]
    else:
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
