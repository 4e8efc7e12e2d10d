"""An agent against an outside engine: `engines.py go`, or `engines.py othello --agent RUN`.

Each opening of two random moves is played with both colours. Debian's `gnugo` or `gtp-rhino` must
be on the PATH. The games are shared among the cores. GRhino's are not the same in every run.
"""

import argparse
import multiprocessing
import os
import shlex
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from measuring import save

GNUGO = "gnugo --mode gtp --level 10 --chinese-rules --capture-all-dead --never-resign --seed 1"
MATCHES = {"go": ("go:size=9,komi=7.5", GNUGO), "othello": ("othello", "gtp-rhino --level=3")}
ROUND = 10  # games


def one_round(agent: str, env: str, engine: str, seed: int) -> list[float]:
    import muzero

    options = {"opponent": f"gtp:program={engine}", "episodes": ROUND, "opening": 2, "seed": seed}
    return muzero.evaluate(agent, env, **options)["returns"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", choices=MATCHES)
    parser.add_argument("--agent", default="pretrained/go:simulations=200")
    parser.add_argument("--rounds", type=int, default=10, help=f"Of {ROUND} games each.")
    parser.add_argument("--name", help="Of the files; by default the game's.")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    given = parser.parse_args()
    (env, engine), spawn = MATCHES[given.game], multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), spawn) as pool:
        rounds = pool.map(partial(one_round, given.agent, env, engine), range(given.rounds))
        returns = [result for found in rounds for result in found]
    from muzero.core.formatting import with_interval
    from muzero.evaluation.statistics import estimate

    by_opening = [50 * sum(x > 0 for x in returns[i : i + 2]) for i in range(0, len(returns), 2)]
    row = {
        "games": len(returns),
        "won": returns.count(1),
        "won as Black": returns[::2].count(1),
        "drawn": returns.count(0),
        "% won, with a 95% interval over openings": with_interval(*estimate(by_opening)),
    }
    title = f"`{given.agent}` on `{env}`, against `{engine}`"
    command = f"engines.py {shlex.join(sys.argv[1:])}"
    save(given.name or given.game, {title: [row]}, given.out, command)


if __name__ == "__main__":
    main()
