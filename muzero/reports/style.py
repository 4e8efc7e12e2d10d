"""What all figures share. None uses pyplot, so they need no display and change no global state."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context, rcParams, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from muzero.evaluation.statistics import Estimate

FORMATS = ("png", "pdf", "svg")
STEPS = "Environment steps"
MARKERS = "os^Dv<>Ph"
_COLOURS = [colormaps["tab20"](i) for i in (*range(0, 20, 2), *range(1, 20, 2))]
# No date and no random ids, so that the same data give the same bytes.
_METADATA: dict[str, Any] = {
    "png": {"Software": None},
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
}
# Journals refuse the Type 3 fonts that are the default.
_SAVING: Any = {"svg.hashsalt": "muzero", "pdf.fonttype": 42}
# A figure with a set size goes into a paper unscaled, so its text must suit the paper's.
FOR_PAPER: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "lines.linewidth": 1.1,
}
Size = tuple[float, float] | None


def look(number: int) -> dict[str, Any]:
    """The colour and marker of the series with this number."""
    return {"color": _COLOURS[number % len(_COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def plain(text: str) -> str:
    """Keeps matplotlib from reading a user's text as a formula, or hiding it from the legend."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return ("\u200b" * text.startswith("_")) + printable.replace("$", r"\$")


def encoded(figure: Figure, kind: str = "png") -> bytes:
    for axes in figure.axes:
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
        # Ticks for 499.97 to 500 would otherwise read −0.03 to 0, with "+5e2" in a corner.
        for formatter in (axes.xaxis.get_major_formatter(), axes.yaxis.get_major_formatter()):
            if isinstance(formatter, ticker.ScalarFormatter):
                formatter.set_useOffset(False)
    buffer = io.BytesIO()
    with rc_context(_SAVING):
        figure.savefig(
            buffer,
            format=kind,
            dpi=220 if figure.get_figwidth() < 7.5 and rcParams["font.size"] < 10 else 110,
            metadata=_METADATA[kind],
        )
    return buffer.getvalue()


def steps_axis(axes: Axes, label: str = STEPS) -> None:
    axes.set_xlabel(label)
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))


def error_bars(values: Sequence[Estimate]) -> np.ndarray:
    return np.abs([[v.value - v.low for v in values], [v.high - v.value for v in values]])


def x_axis(axes: Axes, values: Sequence[float]) -> None:
    """Logarithmic where the values span a wide range; few round values are their own ticks."""
    distinct = sorted(set(values))
    if distinct and distinct[0] > 0 and distinct[-1] / distinct[0] > 12:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        if distinct[-1] / distinct[0] < 100:
            axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    if len(distinct) <= 8 and all(float(f"{x:.4g}") == x for x in distinct):
        axes.set_xticks(distinct)


def for_paper(
    plots: Sequence[Callable[[Axes], None]], kind: str, size: tuple[float, float]
) -> bytes:
    """Plots side by side, with one legend below."""
    with rc_context(FOR_PAPER):
        figure, legend = Figure(size, layout="constrained"), dict[str, Any]()
        columns = min(len(plots), max(1, int(size[0] // 2)))
        grid = list(figure.subplots(-(-len(plots) // columns), columns, squeeze=False).flat)
        for draw, axes in zip(plots, grid, strict=False):
            draw(axes)
            handles, labels = axes.get_legend_handles_labels()
            legend |= dict(zip(labels, handles, strict=True))
        for axes in grid[len(plots) :]:
            axes.remove()
        if legend:
            across = max(1, int(size[0] / (0.4 + 0.05 * max(map(len, legend)))))
            place: Any = "outside lower center"
            figure.legend(
                list(legend.values()), list(legend), loc=place, frameon=False, ncols=across
            )
        return encoded(figure, kind)
