"""The cost of a simulation by the size of the tree: `python experiments/benchmarks/scaling.py`.

If XLA stops updating some array in place, it copies the whole tree at each step, and the last
column grows far beyond 1.
"""

import argparse
import time
from pathlib import Path

from measuring import Row, save

from muzero.envs.names import make_task
from muzero.runs.planner_names import make_planner

SEARCHES = {
    "plain": ("connect-four", ""),
    "solver": ("connect-four", ",solver=true"),
    "leaves": ("connect-four", ",leaves=8"),
    "graph": ("connect-four", ",graph=true"),
    "listed chance": ("pig:goal=20", ""),
    "drawn actions": ("pendulum", ",samples=4,horizon=15"),
}


def microseconds(env: str, options: str, budget: str, moves: int = 1) -> float:
    task = make_task(env)
    planner = make_planner(f"uct:{budget},reuse=false{options}", task)
    planner.compile(position := task.open().reset(0))
    started = time.process_time()
    nodes = sum(planner.plan(position).nodes for _ in range(moves))
    return 1e6 * (time.process_time() - started) / nodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--large", type=int, default=200_000, help="Simulations of the large tree.")
    arguments, rows = parser.parse_args(), list[Row]()
    for name, search in SEARCHES.items():
        costs = {
            "2,000": microseconds(*search, "simulations=2000", 10),
            f"{arguments.large:,}": microseconds(*search, f"simulations={arguments.large}"),
            "2 seconds": microseconds(*search, "seconds=2"),
        }
        rows.append({"search": name, **costs, "worst ratio": max(costs.values()) / costs["2,000"]})
    title = "UCT: microseconds of CPU time for each simulation, by the budget of a move"
    save("scaling", {title: rows}, arguments.out, "scaling.py")


if __name__ == "__main__":
    main()
