"""Grade the shipped Connect Four agents: `python experiments/benchmarks/perfect_play.py FOLDER`.

FOLDER holds positions files named *.txt. Writes perfect-play.md and perfect-play.json to `--out`.
"""

import argparse
from pathlib import Path

from measuring import save

import muzero

AGENTS = (
    "pretrained/connect-four:search=puct,simulations=600",
    *(f"pretrained/connect-four-muzero:simulations={n}" for n in (16, 64, 256, 1000)),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    arguments = parser.parse_args()
    if not (files := sorted(arguments.folder.glob("*.txt"))):
        parser.error(f"{arguments.folder} holds no *.txt file")
    rows = []
    for agent in map(muzero.load, AGENTS):
        graded = {file.stem: muzero.grade(agent, positions=file) for file in files}
        mistakes = {name: found["mistakes"] for name, found in graded.items()}
        total, positions = sum(mistakes.values()), sum(x["positions"] for x in graded.values())
        totals = {"mistakes": total, "positions": positions, "%": 100 * total / positions}
        rows.append({"agent": str(agent), **mistakes, **totals})
    tables = {"Mistakes in each set of solved positions": rows}
    save("perfect-play", tables, arguments.out, "perfect_play.py FOLDER")


if __name__ == "__main__":
    main()
