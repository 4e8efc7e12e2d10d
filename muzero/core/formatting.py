"""How measured figures are named and written, in a terminal and in a README alike."""

from collections.abc import Iterable, Mapping, Sequence

HEADINGS = {
    "return": "Return",
    "elo": "Elo",
    "mistakes": "Mistakes",
    "worst_result": "Worst result",
    "curve_return": "Mean return over training",
    "curve_score": "Mean score over training",
    "curve_mistake_rate": "Mean share of mistakes over training",
    "nodes_per_move": "Simulations or nodes per move",
    "ms_per_move": "ms per move",
    "train_seconds": "Training, s",
}
SWAPS = {
    "none": "nothing",
    "dynamics": "dynamics",
    "rewards": "rewards",
    "legal": "legal moves",
    "terminals": "terminals",
    "all": "all four",
}
TIMINGS = ("ms_per_move", "train_seconds")


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 9) + 0:.3g}"


def with_interval(value: float, low: float, high: float) -> str:
    return number(value) + (f" [{number(low)}, {number(high)}]" if low != high else "")


def cell(row: Mapping[str, Sequence[float]], key: str) -> str:
    """A (value, low, high) of a table's row.

    Only the row's first figure and its curves get their interval.
    """
    if key not in row:
        return ""
    main = next(name for name in HEADINGS if name in row)
    return (
        with_interval(*row[key]) if key == main or key.startswith("curve_") else number(row[key][0])
    )


def markdown_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], align: str = "--:"
) -> str:
    """The first column is aligned left, and the others by `align`."""
    rule = ["---", *[align] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, rule, *rows))
