"""How measured figures are named and written: in a terminal, in Markdown and in LaTeX."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pylatexenc.latexencode import unicode_to_latex

# The first of these that a row has is its main figure.
HEADINGS = {
    "return": "Return",
    "elo": "Elo",
    "mistakes": "Mistakes",
    "solved": "Share solved",
    "nash_conv": "NashConv",
    "margin": "Lead on the other seats",
    "excess_moves": "Moves above the shortest",
    "value_lost": "Value lost per position",
    "worst_result": "Worst result",
    "curve_eval_return": "Mean of the evaluations",
    "curve_return": "Mean return in training",
    "curve_score": "Mean score over training",
    "curve_mistake_rate": "Mean share of mistakes over training",
    "nodes_per_move": "Simulations or nodes per move",
    "train_simulations": "Simulations in training",
    "ms_per_move": "ms per move",
    "train_seconds": "Training, s",
    "compile_seconds": "Start and compilation, s",
}
DIFFERENCE = "Difference from the baseline"
CURVES = {
    "return": "Return in training",
    "eval_return": "Return in evaluation",
    "score": "Score against the fixed opponent",
    "mistake_rate": "Share of mistakes",
}
# Starts the name of a curve's value before any training, which the first row of metrics holds.
UNTRAINED = "untrained_"
SWAPS = {
    "none": "nothing",
    "dynamics": "dynamics",
    "rewards": "rewards",
    "legal": "legal moves",
    "terminals": "terminals",
    "all": "all four",
}
TIMINGS = ("ms_per_move", "train_seconds", "compile_seconds")
_COSTS = ("nodes_per_move", "train_simulations")
_WHEN = {"collect": " in training", "play": " in play"}

# Markup anywhere, an underscore that is not inside a word, and what starts a list or a rule.
_MARKDOWN = re.compile(r"[\\`*<>|\[\]&$~#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 9) + 0:.3g}"


def with_interval(value: float, low: float | None, high: float | None) -> str:
    if low is None or high is None or math.isnan(low) or low == high:
        return number(value)
    return f"{number(value)} [{number(low)}, {number(high)}]"


def _places(rows: Sequence[Mapping[str, Any]], key: str) -> int:
    """The decimal places that suit all of these rows."""
    if key in _COSTS and all(row[key][0] % 1 == 0 for row in rows if key in row):
        return 0
    sizes = [abs(row[key][0]) for row in rows if key in row and row[key][0]] or [100]
    # A mean near 0 deserves no more digits than its interval.
    gaps = [row[key][2] - row[key][0] for row in rows if key in row and row[key][2]]
    largest = max([*sizes, *filter(math.isfinite, gaps)])
    places = min(max(2 - math.floor(math.log10(largest)), 0), 9)
    if key in TIMINGS:  # These span many orders of magnitude.
        places = min(max(places, 1 - math.floor(math.log10(min(sizes)))), 4)

    return places


def _column(rows: Sequence[Mapping[str, Any]], key: str) -> list[str]:
    """Each (value, low, high), in one precision for each environment, since their scales differ.

    Costs and worst results get no interval.
    """

    def cell(row: Mapping[str, Any]) -> str:
        if key not in row:
            return ""
        main = next(name for name in HEADINGS if name in row)
        is_judged = key in (main, "difference") or key.startswith("curve_")
        value, low, high = row[key]
        places = _places([x for x in rows if key in TIMINGS or x.get("env") == row.get("env")], key)
        has_interval = is_judged and low is not None and not math.isnan(low) and low != high
        texts = [
            f"{round(x, places) + 0:,.{places}f}"
            for x in (value, low, high)[: 1 + 2 * has_interval]
        ]
        return "{} [{}, {}]".format(*texts) if has_interval else texts[0]

    return list(map(cell, rows))


def usual_columns(rows: Sequence[Mapping[str, Any]], is_timed: bool = False) -> list[str]:
    """The results, and the costs in which variants differ. Times depend on the machine, so
    they are left out unless they are what is compared.
    """

    def is_telling(key: str) -> bool:
        costs = {(row.get("env"), row.get(key, [0])[0]) for row in rows}
        return key not in _COSTS or len(costs) > len({env for env, _ in costs})

    measured = [key for key in HEADINGS if any(key in row for row in rows)]
    keys = measured[:1] + [key for key in measured[1:] if key not in TIMINGS and is_telling(key)]
    if "curve_eval_return" in keys and "curve_return" in keys:
        keys.remove("curve_return")
    if any("difference" in row for row in rows):
        mains = sum(key in ("return", "elo", "mistakes", "solved") for key in keys)
        keys.insert(max(1, mains), "difference")
    return keys + ["ms_per_move"] * is_timed


def key_in_words(key: str) -> str:
    return key.rpartition(".")[2].replace("_", " ") + _WHEN.get(key.partition(".")[0], "")


def in_words(label: str, keys: Iterable[str]) -> str:
    """With each `KEY=` of a grid as words: "a collect.simulations=4" -> "a, simulations in
    training: 4". Keys that would then read alike stay as they are.
    """
    words = {(short := key.removeprefix("search.")): key_in_words(short) for key in keys}
    for key, word in words.items():
        if list(words.values()).count(word) == 1:
            label = f" {label}".replace(f" {key}=", f", {word}: ").lstrip(", ")
    return label


def figures_table(
    rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()
) -> tuple[list[str], list[list[str]]]:
    """The headings and cells of an experiment's table. `variant` comes first."""
    keys = list(columns) or usual_columns(rows)
    headings = ["Variant", *(HEADINGS.get(key, DIFFERENCE) for key in keys)]
    return headings, list(
        map(
            list,
            zip(
                [row["variant"] for row in rows], *(_column(rows, key) for key in keys), strict=True
            ),
        )
    )


def as_markdown(words: str) -> str:
    """A user's words, on one line, as Markdown that shows them as they are."""
    escaped = _MARKDOWN.sub(r"\\\g<0>", " ".join(words.split()))
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", escaped)


def as_prose(words: str) -> str:
    """As `as_markdown`, but what is between backticks stays code. No markup acts in there."""
    pieces = re.split(r"(`[^`]+`)", " ".join(words.split()))
    if len(pieces) == 1:
        return as_markdown(words)
    return "".join(x if i % 2 else _MARKDOWN.sub(r"\\\g<0>", x) for i, x in enumerate(pieces))


def markdown_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], align: str = "--:"
) -> str:
    """The first column is aligned left, and the others by `align`."""
    rule = ["---", *[align] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, rule, *rows))


def _as_latex(words: str) -> str:
    text = unicode_to_latex(" ".join(words.split()), unknown_char_policy="unihex")
    # After the line break of the row above, [ and * would be read as its options.
    return "{}" + text if text.startswith(("[", "*")) else text


def _figure_as_latex(figure: str) -> str:
    text = re.sub(r"(?<!e)-", "$-$", _as_latex(figure.strip("*†")))
    return (
        rf"\textbf{{{text}}}" if figure.startswith("**") else text
    ) + r"$^\dagger$" * figure.endswith("†")


def latex_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A tabular, for the booktabs package. All but the first column hold numbers, which may be
    **bold** and end in †.
    """
    body = ([_as_latex(name), *(_figure_as_latex(x) for x in figures)] for name, *figures in rows)
    head, *lines = (" & ".join(cells) + r" \\" for cells in (map(_as_latex, headings), *body))
    start = rf"\begin{{tabular}}{{l{'r' * (len(headings) - 1)}}}"
    return "\n".join(
        [start, r"\toprule", head, r"\midrule", *lines, r"\bottomrule", r"\end{tabular}"]
    )
