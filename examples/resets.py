"""Periodic resets against the primacy bias (Nikishin et al., 2022), with SGD and a target network.

python resets.py
"""

from collections.abc import Callable
from typing import Any

import jax
import optax

import muzero


def sgd(learning_rate: float, momentum: float = 0.9) -> optax.GradientTransformation:
    return optax.sgd(learning_rate, momentum)


def shrink_and_perturb(every: int, keep: float = 0.5) -> Callable[[Any], dict[str, int]]:
    """A callback. Each `every` steps, the weights move part of the way to newly drawn ones."""
    done = 0

    def callback(row: Any) -> dict[str, int]:
        nonlocal done
        if row["env_steps"] // every > done:
            done = row["env_steps"] // every
            old, new = row.agent.weights.params, row.initial_params(seed=done)
            row.set_params(jax.tree.map(lambda a, b: keep * a + (1 - keep) * b, old, new))
        return {"resets": done}

    return callback


def main(out: Any = "runs/resets", every: int = 11_000, **overrides: Any) -> dict[str, Any]:
    settings = {"learn.optimizer": sgd, "learn.learning_rate": 0.03, "learn.target_rate": 0.1}
    return muzero.train(
        "cartpole", out, overrides=settings | overrides, callbacks=[shrink_and_perturb(every)]
    )


if __name__ == "__main__":
    main()
