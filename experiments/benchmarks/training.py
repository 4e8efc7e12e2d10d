"""How much of the processor an update uses: `python experiments/benchmarks/training.py`.

Only products of matrices and convolutions count as work.
"""

import argparse
import math
from pathlib import Path
from typing import Any

from measuring import Row, save, seconds, use_cores

# A call first maps its memory, which a real iteration spreads over many updates.
UPDATES = 6
SMALL = {"replay.capacity": 4096, "replay.warmup": 0, "learn.updates": UPDATES, "monitor.times": 0}
MODELS = {
    "dense": ("game", {"env": "pig"}),
    "board": ("game", {"env": "connect-four"}),
    "spatial, MinAtar": (
        "minatar",
        {"network.layout": "spatial", "network.blocks": 1, "network.separate_policy": False},
    ),
    "spatial, Atari": ("atari", {"learn.batch_size": 64}),
}
SIDE = 512


def products_per_second(side: int = SIDE) -> float:
    import jax
    import jax.numpy as jnp

    x, product = jax.random.normal(jax.random.key(0), (side, side)), jax.jit(jnp.dot)
    product(x, x).block_until_ready()
    return 2 * side**3 / seconds(lambda: product(x, x).block_until_ready())


def operations(jaxpr: Any) -> int:
    """Multiplications and additions, with the body of a loop counted at each turn."""
    from jax.extend.core import jaxprs_in_params
    from jax.interpreters.partial_eval import dce_jaxpr

    total = 0
    for step in dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0].eqns:
        if step.primitive.name == "dot_general":
            summed = [step.invars[0].aval.shape[i] for i in step.params["dimension_numbers"][0][0]]
            total += 2 * step.outvars[0].aval.size * math.prod(summed)
        elif step.primitive.name == "conv_general_dilated":
            total += 2 * step.outvars[0].aval.size * math.prod(step.invars[1].aval.shape[:-1])
        total += step.params.get("length", 1) * sum(map(operations, jaxprs_in_params(step.params)))
    return total


def update_row(name: str) -> Row:
    import jax
    import numpy as np

    from muzero.assembly.build import make_trainer
    from muzero.config.loading import load_config

    preset, changes = MODELS[name]
    trainer = make_trainer(load_config(preset, SMALL | changes))
    state, rows = trainer.start(), SMALL["replay.capacity"] // trainer.collect.envs
    given = (state.learner, state.replay, np.int32([0, rows]), jax.random.key(0), np.zeros(2))
    update = jax.jit(trainer.learner.learn).lower(*given).compile()
    jax.block_until_ready(update(*given))
    taken = seconds(lambda: jax.block_until_ready(update(*given)))
    traced = jax.make_jaxpr(trainer.learner.learn)(*given).jaxpr
    rate = operations(traced) / taken
    return {
        "model": name,
        "ms an update": 1e3 * taken / UPDATES,
        "GFLOP/s": rate / 1e9,
        "share of the machine's rate": rate / products_per_second(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    out = parser.parse_args().out
    use_cores(1)
    title = f"One update on one core, against the rate of a product of two {SIDE} × {SIDE} matrices"
    save("training", {title: list(map(update_row, MODELS))}, out, "training.py")


if __name__ == "__main__":
    main()
