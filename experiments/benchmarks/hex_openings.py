"""Who wins after each first move of Hex: `python experiments/benchmarks/hex_openings.py`.

Writes hex-openings.md and hex-openings.json to `--out`.
"""

import argparse
from pathlib import Path

from measuring import Row, save

import muzero

SIMULATIONS = 512
# Without the swap rule, as the Benzene solver proves them. Every other first move loses.
WINNING = {
    5: "e1 b2 c2 d2 e2 b3 c3 d3 a4 b4 c4 d4 a5",
    7: "a4 a6 a7 b3 b4 b5 b6 c2 c3 c4 c5 c6 d3 d4 d5 e2 e3 e4 e5 e6 f2 f3 f4 f5 g1 g2 g4",
}
AGENTS = {"pretrained/hex": 5, "pretrained/hex7": 7}


def verdicts(name: str, size: int) -> Row:
    agent = muzero.load(f"{name}:simulations={SIMULATIONS}")
    cells = [f"{column}{row + 1}" for column in "abcdefg"[:size] for row in range(size)]
    wrong, right_by_mean = [], 0
    for cell in cells:
        (found,) = muzero.analyze(agent, moves=cell)
        wins = cell in WINNING[size].split()
        # Values are the second player's, who is to move.
        if (found["value"] < 0) != wins:
            wrong.append(cell)
        total = sum(move["visits"] * move["q"] for move in found["moves"] if move["visits"])
        right_by_mean += (total < 0) == wins
    return {
        "agent": name,
        "first moves": len(cells),
        "right": len(cells) - len(wrong),
        "wrong": " ".join(wrong) or "none",
        "right by the mean of all simulations": right_by_mean,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    out = parser.parse_args().out
    title = (
        f"The sign of the value that `analyze` reports with {SIMULATIONS} simulations, against the "
        "winner that the Benzene solver proves"
    )
    rows = [verdicts(*agent) for agent in AGENTS.items()]
    save("hex-openings", {title: rows}, out, "hex_openings.py")


if __name__ == "__main__":
    main()
