"""A Go agent against GNU Go: `python experiments/benchmarks/gnugo.py --games 100`.

Colours alternate, from the empty board. Neither side varies much, so some games repeat, and no
interval is given. Debian's `gnugo` must be on the PATH.
"""

import argparse
import tempfile
from pathlib import Path

from measuring import save, use_cores

ENGINE = "gnugo --mode gtp --level 10 --chinese-rules --capture-all-dead --never-resign --seed 1"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", default="pretrained/go:simulations=200")
    parser.add_argument("--games", type=int, default=100)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    given = parser.parse_args()
    use_cores(1)
    import muzero

    with tempfile.TemporaryDirectory() as folder:
        options = {"opponent": f"gtp:program={ENGINE}", "episodes": given.games, "sgf": folder}
        found = muzero.evaluate(given.agent, "go:size=9,komi=7.5", **options)
        different = len({path.read_bytes() for path in Path(folder).iterdir()})
    row = {
        "games": given.games,
        "different games": different,
        "won": found["wins"],
        "won as Black": found["returns"][::2].count(1),
    }
    title = f"`{given.agent}` on 9x9 with komi 7.5, against `{ENGINE}`"
    save("gnugo", {title: [row]}, given.out, f"gnugo.py --games {given.games}")


if __name__ == "__main__":
    main()
