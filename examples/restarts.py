"""Start some episodes again from positions whose value the agent misjudged.

muzero train tictactoe --set collect.starts=py:examples.restarts:Restarts --set user.share=0.5
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import muzero


@dataclass
class Restarts(muzero.Starts):
    """It keeps B states. Each iteration, an environment puts in its most surprising one."""

    share: float = 0.3

    def init(self, states: Any) -> Any:
        return states

    def update(self, kept: Any, steps: Any, progress: Array) -> Any:
        later = steps.reward[:-1] + steps.discount[:-1] * steps.value[1:]
        surprise = jnp.where(steps.truncated[:-1], 0, jnp.abs(later - steps.value[:-1]))
        lanes = jnp.arange(surprise.shape[1])
        return jax.tree.map(lambda x: x[surprise.argmax(0), lanes], steps.state)

    def __call__(self, kept: Any, key: Array, states: Any) -> Any:
        count, (share_key, choice_key) = len(jax.tree.leaves(states)[0]), jax.random.split(key)
        restarts = jax.random.uniform(share_key, (count,)) < self.share
        chosen = jax.random.permutation(choice_key, count)
        return jax.tree.map(
            lambda old, new: jax.vmap(jnp.where)(restarts, old[chosen], new), kept, states
        )
