"""Search against mctx, self-play and updates, on whatever device JAX finds, within ten minutes.

python experiments/benchmarks/device.py

On an accelerator it also times the `atari` preset, which needs the extra of that name.
"""

import argparse
from contextlib import closing
from pathlib import Path

import jax
import numpy as np
from host import steps_per_second
from measuring import Row, save, seconds
from search import search_case
from training import SIDE, operations, products_per_second

from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from muzero.training.acting.actors import Phase

SEARCHES = ((4, 128), (128, 32), (1024, 32))  # roots, simulations
PRESETS = ("cartpole", "connect-four-muzero", "go")


def search_row(roots: int, simulations: int) -> Row:
    row: Row = {"roots": roots, "simulations": simulations}
    for library in ("mctx", "ours"):
        name = f"{library} ms"
        row[name] = search_case(library, "gumbel", simulations, roots, None)[name]
    return row | {"speed-up": row["mctx ms"] / row["ours ms"]}


def training_row(preset: str, rate: float) -> Row:
    with closing(make_trainer(load_config(preset, {"replay.warmup": 0}))) as trainer:
        state, key = trainer.start(), np.zeros(2, np.uint32)
        usable, clock = np.int32([0, state.replay.length]), np.zeros(2, np.float32)
        halves = {
            "self-play": (
                trainer.collector.collect,
                (state.learner.weights, state.episodes, key, Phase(clock[0])),
            ),
            "updates": (trainer.learner.learn, (state.learner, state.replay, usable, key, clock)),
        }
        row: Row = {"preset": preset}
        for name, (function, given) in halves.items():
            traced = jax.jit(function).trace(*given)
            run = traced.lower().compile()
            jax.block_until_ready(run(*given))
            taken = seconds(lambda run=run, given=given: jax.block_until_ready(run(*given)))
            row[f"{name}: moves a second"] = trainer.steps_per_iteration / taken
            row[f"{name}: share of the rate"] = operations(traced.jaxpr.jaxpr) / taken / rate
        return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    out, device = parser.parse_args().out, jax.devices()[0]
    # An accelerator finishes a small product before it can be given the next.
    rate = products_per_second(SIDE if device.platform == "cpu" else 16 * SIDE)
    tables = {
        f"Gumbel search on {device.device_kind}": [search_row(*case) for case in SEARCHES],
        f"Training, against its rate of matrix products, {rate / 1e9:,.0f} GFLOP/s": [
            training_row(preset, rate) for preset in PRESETS
        ],
    }
    if device.platform != "cpu":
        speed = steps_per_second({"preset": "atari", "replay.warmup": 0}, 5)
        tables["The atari preset, training on Pong"] = [{"steps per second": speed}]
    save(f"device-{device.platform}", tables, out, "device.py")


if __name__ == "__main__":
    main()
