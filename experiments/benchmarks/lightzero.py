"""MuZero here and in LightZero, by CPU time: `lightzero.py PYTHON POSITIONS`. About 50 minutes.

PYTHON is that of an environment with `pip install LightZero==0.2.0`. POSITIONS is a file of
Connect Four positions with the scores of all columns.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from measuring import Curve, Row, save, use_cores

OURS, SEEDS, EPISODES, POSITIONS, SOLVED = "muzero", (10, 11, 12), 10, 500, 195
PRESETS = {"cartpole": ("cartpole", 30_000), "connect-four": ("connect-four-muzero", 100_000)}
MEASURES = {"cartpole": "Return on CartPole-v0", "connect-four": "Right moves, %"}
ENOUGH = {"cartpole": SOLVED, "connect-four": 100}
# The seeds, and for each task the CPU seconds after which a run ends, if it is not yet enough.
RUNS = {"own": (SEEDS[:1], (550, 400)), "smaller": (SEEDS, (350, 200)), OURS: (SEEDS, (40, 70))}


def our_run(task: str, _: str, seed: int, limits: list[float], test: Any) -> None:
    import numpy as np

    import muzero
    from muzero.evaluation.positions import Notation

    def measure(agent: muzero.Agent) -> float:
        if task == "cartpole":
            return muzero.evaluate(agent, "gym:CartPole-v0", episodes=test)["mean_return"]
        notation = Notation(agent.task)
        chosen = agent.choose([notation.case(moves).position for moves, _ in test], 0)
        return 100 * np.mean([a in right for a, (_, right) in zip(chosen, test, strict=True)])

    curve, (preset, steps) = Curve(*limits), PRESETS[task]
    keys = {"seed": seed, "steps": steps, "monitor.times": 0}
    watch = [lambda row: curve.is_over(lambda: measure(row.agent))]
    muzero.train(preset, "run", overrides=keys, callbacks=watch)
    print(json.dumps(curve.points))


def right_moves(path: Path) -> list[tuple[str, list[int]]]:
    """For each position, the columns that keep its win, draw or loss."""
    import numpy as np

    from muzero.envs.names import make_task
    from muzero.evaluation.positions import read_positions

    cases = read_positions(path, make_task("connect-four"))[:POSITIONS]
    signs = [np.sign(case.scores) for case in cases]
    right = [np.flatnonzero(x == np.nanmax(x)).tolist() for x in signs]
    return list(zip((case.moves for case in cases), right, strict=True))


def one_run(python: Path, task: str, agent: str, *rest: Any) -> list[list[float]]:
    """In a process of its own, so that its time includes importing and compiling."""
    script = Path(__file__).absolute()
    theirs = [python.absolute(), script.with_stem("lightzero_run")]
    with tempfile.TemporaryDirectory() as folder:
        printed = subprocess.check_output(
            [sys.executable, script, "--ours"] if agent == OURS else theirs,
            input=json.dumps([task, agent, *rest]),
            text=True,
            cwd=folder,
            env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"},
        )
    return json.loads(printed.splitlines()[-1])


def label(agent: str) -> str:
    return agent if agent == OURS else f"LightZero, {agent} config"


def table(task: str, curves: dict[tuple[str, int], Any]) -> dict[str, list[Row]]:
    theirs = max(y for (agent, _), points in curves.items() if agent != OURS for _, y in points)
    level = SOLVED if task == "cartpole" else theirs
    rows = [
        {
            "agent": label(agent),
            "seed": seed,
            "CPU s in all": points[-1][0],
            "best": max(y for _, y in points),
            "last": points[-1][1],
            f"CPU s to {level:g}": next((x for x, y in points if y >= level), "not reached"),
        }
        for (agent, seed), points in curves.items()
    ]
    return {f"{task}: {MEASURES[task]}": rows}


def draw(found: dict[str, dict[tuple[str, int], Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    from muzero.reports.style import look, x_axis

    figure = Figure((10, 3.8), layout="constrained")
    for axes, (task, curves) in zip(figure.subplots(1, 2), found.items(), strict=True):
        for (agent, seed), points in curves.items():
            named = label(agent) if seed == SEEDS[0] else None
            axes.plot(*zip(*points, strict=True), label=named, **look([*RUNS][::-1].index(agent)))
        axes.set(title=task, xlabel="CPU seconds", ylabel=MEASURES[task])
        x_axis(axes, [x for points in curves.values() for x, _ in points])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path)
    parser.add_argument("positions", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    given = parser.parse_args()
    use_cores(1)
    tests = {"cartpole": EPISODES, "connect-four": right_moves(given.positions)}
    found = {
        task: {
            (agent, seed): one_run(given.python, task, agent, seed, (limit[i], ENOUGH[task]), test)
            for agent, (seeds, limit) in RUNS.items()
            for seed in seeds
        }
        for i, (task, test) in enumerate(tests.items())
    }
    tables = {title: rows for x in found.items() for title, rows in table(*x).items()}
    save("lightzero", tables, given.out, "lightzero.py PYTHON POSITIONS")
    draw(found, given.out / "lightzero.png")


if __name__ == "__main__":
    our_run(*json.load(sys.stdin)) if sys.argv[1:] == ["--ours"] else main()
