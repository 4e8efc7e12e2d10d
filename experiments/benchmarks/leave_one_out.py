"""How often `reproduce` doubts an honest seed: `python experiments/benchmarks/leave_one_out.py`.

Each stored seed of each result is tested against the others, as a rerun of one seed on another
processor would be. Nothing is trained. Writes leave-one-out.md and leave-one-out.json to `--out`.
"""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

from measuring import save

from muzero.core.formatting import TIMINGS
from muzero.evaluation.agreement import Samples, agreements
from muzero.experiments.reproduce import figures_of
from muzero.experiments.results.data import read_results

RESULTS = Path(__file__).parents[2] / "results"
VERDICTS = INSIDE, UNSURE, ALARM = "all in range", "cannot tell", "false alarms"


def judged(folder: Path) -> dict[str, Any]:
    results = read_results(folder)
    plan, figures = results.plan, figures_of(results, with_matches=False)
    figures = {
        key: values
        for key, values in figures.items()
        if key[1] not in TIMINGS and len(values) == len(plan.seeds)
    }
    trained = {v.name for v in plan.variants if v.run or plan.is_tournament}
    verdicts: Counter[str] = Counter()
    for seed in plan.seeds:
        samples = [
            Samples([x for s, x in values.items() if s != seed], [values[seed]], name in trained)
            for (name, _), values in figures.items()
        ]
        found = {agreement.agrees for agreement in agreements(samples)}
        verdicts[ALARM if False in found else UNSURE if None in found else INSIDE] += 1
    counts = {"figures": len(figures), "seeds": len(plan.seeds)}
    return {"result": folder.name} | counts | {verdict: verdicts[verdict] for verdict in VERDICTS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    out = parser.parse_args().out
    rows = [judged(path.parent) for path in sorted(RESULTS.glob("*/data.csv"))]
    rows.append({"result": "all"} | {key: sum(r[key] for r in rows) for key in list(rows[0])[1:]})
    tables = {"The verdicts on each seed, tested against the other seeds of its result": rows}
    save("leave-one-out", tables, out, "leave_one_out.py")


if __name__ == "__main__":
    main()
