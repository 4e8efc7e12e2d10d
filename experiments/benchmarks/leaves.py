"""What batched leaves, the solver and reuse give a trained agent.

Run `python experiments/benchmarks/leaves.py` on an idle machine.
"""

import argparse
from pathlib import Path

from measuring import Row, save, use_cores

AGENT, SIMULATIONS, GAMES, OPENING = "pretrained/connect-four", 512, 400, 4
PLAIN = f"{AGENT}:simulations={SIMULATIONS}"
ALL_PARTS = "simulations=256,leaves=16,solver=true,reuse=true"


def speeds() -> list[Row]:
    import muzero

    taken = {
        leaves: muzero.evaluate(f"{PLAIN},leaves={leaves}", episodes=40)["ms_per_move"]
        for leaves in (1, 4, 16, 32)
    }
    return [{"leaves": n, "ms": ms, "speed-up": taken[1] / ms} for n, ms in taken.items()]


def match(milliseconds: float) -> Row:
    """The plain search is one sequential halving, which takes about `milliseconds`."""
    from muzero.core.formatting import with_interval
    from muzero.envs.names import make_task
    from muzero.evaluation.episodes import Player, round_robin
    from muzero.evaluation.statistics import estimate
    from muzero.runs.planner_names import make_planner

    task, timed = make_task("connect-four"), f"{AGENT}:{ALL_PARTS},seconds={milliseconds / 1000:f}"
    ours, plain = (Player(name, make_planner(name, task)) for name in (timed, PLAIN))
    # The two games of an opening are not independent, so the interval is over openings.
    scores = round_robin([ours, plain], GAMES, 0, OPENING)[:, 0, 1] / 2
    return {
        "score [95%]": with_interval(*estimate(scores.tolist())),
        **ours.record(),
        "ms per move": ours.costs()["ms_per_move"],
        "the plain search's": plain.costs()["ms_per_move"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    out = parser.parse_args().out
    use_cores(1)
    rows = speeds()
    tables = {
        f"A move of `{PLAIN}` on one core, in 40 games against random play": rows,
        f"`{ALL_PARTS}` with the time of that plain search, against it. {GAMES} games, from both "
        f"sides of openings of {OPENING} random moves": [match(rows[0]["ms"])],
    }
    save("leaves", tables, out, "leaves.py")


if __name__ == "__main__":
    main()
