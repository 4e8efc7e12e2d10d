"""Results on stdout, for people or as JSON."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from muzero.core.formatting import figures_table, number, with_interval

Row = dict[str, Any]
_MOST_LISTED = 10


def result(value: Any, as_json: bool, for_people: Callable[[Any], None]) -> None:
    if as_json:
        print(json.dumps(value), flush=True)
    else:
        for_people(value)


def _table(headings: Sequence[str], rows: Iterable[Sequence[Any]], texts: int = 1) -> None:
    """The first `texts` columns are aligned left."""
    table = Table(box=None, pad_edge=False)
    for i, heading in enumerate(headings):
        table.add_column(heading, justify="left" if i < texts else "right", overflow="fold")
    for row in rows:
        table.add_row(
            *("" if x is None else number(x) if isinstance(x, float) else str(x) for x in row)
        )
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    console.print(table)


def training(summary: Row) -> None:
    print(
        f"Trained on {summary['env']} for {summary['env_steps']:,} steps in "
        f"{summary['wall_seconds']:.0f} s."
    )
    if summary["eval_return"] is not None:
        print(
            f"Mean return in the last evaluation, without noise: {number(summary['eval_return'])}"
        )
    if summary["train_return"] is not None:
        print(
            "Mean return of the last training episodes, exploration included: "
            f"{number(summary['train_return'])}"
        )


def planners(rows: list[Row]) -> None:
    columns: dict[str, Callable[[Row], Any]] = {
        "Planner": lambda row: row["planner"],
        "Return [95%]": lambda row: with_interval(row["mean_return"], *row["interval"]),
    }
    if any("gain" in row for row in rows):
        columns["Gain on the row above [95%]"] = lambda row: (
            with_interval(row["gain"], *row["gain_interval"]) if "gain" in row else ""
        )
    if "opponent" in rows[0]:
        columns["Opponent"] = lambda row: row["opponent"]
    if "margin" in rows[0]:
        columns["Lead on the others [95%]"] = lambda row: with_interval(
            row["margin"], *row["margin_interval"]
        )
    if "wins" in rows[0]:
        columns["Won-drawn-lost"] = lambda row: f"{row['wins']}-{row['draws']}-{row['losses']}"
    if "elo" in rows[0]:
        columns["Elo [95%]"] = lambda row: with_interval(
            *map(round, [row["elo"], *row["elo_interval"]])
        )
    columns["Sees"] = lambda row: "true state" if row["true_state"] else "observations"
    columns["Nodes/move"] = lambda row: row["nodes_per_move"]
    columns["ms/move"] = lambda row: row["ms_per_move"]
    _table(list(columns), ([read(row) for read in columns.values()] for row in rows))


def verdict(report: Row) -> None:
    facts = [f"best move {report['move']}"]
    if report["value"] is not None:
        facts.append(f"value {number(report['value'])}")
    if "values" in report:
        facts.append(f"for the next players {' and '.join(map(number, report['values'][1:]))}")
    if "score" in report:
        facts.append(f"score {report['score']}")
    if report.get("exact"):
        facts.append("exact")
    elif "depth" in report:
        facts.append(f"depth {report['depth']}")
    print(
        f"{report['position'] or 'start'}: {', '.join(facts)}, {report['nodes']:,} nodes",
        flush=True,
    )


def analysis(report: Row) -> None:
    verdict(report)
    _table(list(report["moves"][0]), (list(move.values()) for move in report["moves"]))


def recorded(report: Row) -> None:
    print(
        f"{report['episodes']:,} episodes of {report['steps']:,} steps in all, with mean return "
        f"{number(report['mean_return'])}, are in {report['out']}"
    )


def survey(report: Row) -> None:
    def answer(key: str) -> str:
        return {True: "yes", False: "none seen", None: "unknown"}[report[key]]

    lines = {
        "Players": report["players"],
        "Observations": report["observations"],
        "Actions": report["actions"],
        "Time limit": f"{report['max_steps']:,} steps",
        "Illegal moves": answer("masks"),
        "Random starts": answer("random_starts"),
        "Random steps": answer("random_steps"),
        "Can be copied": "yes" if report["copyable"] else f"no: {report['obstacle']}",
        "Hidden state": "no" if report["hidden_state"] is False else answer("hidden_state"),
        "Wrappers with statistics": ", ".join(report["wrappers_with_statistics"]) or "none",
        "Speed": f"{report['steps_per_second']:,.0f} steps a second, one at a time",
        "Start with": report["command"],
    }
    for name, text in lines.items():
        print(f"{name + ':':26}{text}")


def grades(report: Row) -> None:
    if report["true_state"]:
        print("This planner saw the true state.")
    if "nash_conv" in report:
        print(
            f"NashConv {number(report['nash_conv'])} over {report['situations']:,} situations: "
            "what the players could gain in all by best responses. At an equilibrium it is 0."
        )
        return
    if "solved" in report:
        low, high = report["solved_interval"]
        print(f"Solved {report['solved']:.1%} of {report['episodes']:,} [{low:.1%}, {high:.1%}]")
        if report["excess_moves"] is not None:
            print(
                f"The {report['excess_over']:,} whose shortest solution is known took "
                f"{number(report['excess_moves'])} more moves than that"
            )
        return
    print(
        f"{report['mistakes']:,} mistakes in {report['positions']:,} positions "
        f"({report['mistake_rate']:.2%}), which lose {number(report['value_lost'])} a position"
    )
    if "worst_results" in report:
        first, second = (
            "a win" if x > 0 else "a loss" if x < 0 else "a draw" for x in report["worst_results"]
        )
        print(f"Against the best replies: {first} as first player, {second} as second")
    if wrong := report["wrong_moves"][:_MOST_LISTED]:
        rows = ([w["moves"] or "start", w["played"], w["value_lost"]] for w in wrong)
        _table(["Position", "Played", "Value lost"], rows)
        if rest := report["mistakes"] - len(wrong):
            print(f"and {rest:,} more, which --json lists")


def diagnosis(report: Row) -> None:
    for part, text in report["findings"].items():
        print(f"{part.capitalize()}: {text}")
    for note in report["notes"]:
        print(note)


def jobs(listing: Row) -> None:
    rows = (
        [
            j["job"],
            j["seed"],
            f"{j['train_steps']:,}",
            len(j["variants"]),
            "done" if j["done"] else "; ".join(j["stale"]),
        ]
        for j in listing["jobs"]
    )
    _table(["Job", "Seed", "Steps to train", "Variants to measure", ""], rows)
    print(f"{len(listing['jobs'])} jobs")


def findings(summary: Row) -> None:
    print(summary["question"])
    _table(*figures_table(summary["table"]))
    print(summary["true_state"])
    if scores := summary["overall"]:
        rows = ([name, with_interval(*found)] for name, found in scores.items())
        _table(["Over all tasks", "Interquartile mean of normalised scores"], rows)
    _failures(summary)


def _failures(report: Row) -> None:
    for failure in report.get("failed", ()):
        print(f"Failed: {failure['job']}: {failure['error']}")
    if stale := report.get("stale"):
        print(f"Stale jobs were kept: {'; '.join(stale)}.")


def tuning(found: Row) -> None:
    states = Counter(trial["state"] for trial in found["trials"])
    print("Trials: " + ", ".join(f"{count} {state}" for state, count in states.items()))
    _table(["Key", "Best value"], found["best"].items())
    _failures(found)
    findings(found["confirmation"])


def reproduction(report: Row) -> None:
    def judged(row: Row) -> str:
        if row["check"] == "none":
            return "not judged"
        if row["agrees"] is False:
            return "DIFFERS"
        if row["check"] == "equality":
            return "equal"
        place = "within" if row["agrees"] else "outside" if row["allowed"] else "one stored seed"
        return place + ", cannot tell" * (not row["conclusive"])

    def allowed(row: Row) -> str:
        return " to ".join(map(number, row["allowed"] or ()))

    rows = (
        [r["variant"], r["figure"], r["old"], r["new"], allowed(r), judged(r)]
        for r in report["rows"]
    )
    _table(["Variant", "Figure", "Old", "New", "Allowed", ""], rows, texts=2)
    _failures(report)
    if report["differences"]:
        print(f"These differ from the stored run: {', '.join(report['differences'])}.")
        print("Figures that are not equal, and need not be, were tested against the stored spread.")
    else:
        print("Checked for equality, seed by seed, since code, versions and processor match.")
    if report["note"]:
        print(report["note"])
    if not report["agrees"]:
        print("The results DISAGREE.")
    elif report["conclusive"]:
        print("The results agree.")
    else:
        print("No disagreement is shown, but the seeds are too few to tell.")


def names(groups: dict[str, dict[str, str]]) -> None:
    for title, entries in groups.items():
        _table([title.capitalize(), ""], entries.items(), texts=2)
        print()
