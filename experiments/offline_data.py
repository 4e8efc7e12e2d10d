"""Make datasets for offline learning: `python experiments/offline_data.py [TASK ...]`.

The `gym` preset learns each task online. Its best weights then play the expert episodes, and the
mixed ones, in which half of the moves are random.
"""

import sys
from pathlib import Path

import muzero

FOLDER = Path("runs/offline-data")
# Steps of online training, and episodes of expert and of mixed data.
TASKS = {
    "Pendulum-v1": (20_000, 100, 100),
    "LunarLander-v3": (60_000, 100, 200),
    "Taxi-v4": (60_000, 1000, 1000),
    "Hopper-v5": (50_000, 30, 500),
}

for task in sys.argv[1:] or TASKS:
    steps, expert, mixed = TASKS[task]
    run = FOLDER / f"{task}-run"
    muzero.train("gym", run, overrides={"env": f"gym:{task}", "steps": steps}, resume=run.exists())
    for kind, episodes, share in (("expert", expert, 0.0), ("mixed", mixed, 0.5)):
        out = FOLDER / f"{task}-{kind}"
        found = muzero.record(f"{run}:at=best", out=out, episodes=episodes, random_moves=share)
        print(f"{out}: {found['steps']:,} steps, mean return {found['mean_return']:.1f}")
    random = muzero.evaluate("random", f"gym:{task}", episodes=100)
    print(f"{task}: random play has mean return {random['mean_return']:.1f}")
