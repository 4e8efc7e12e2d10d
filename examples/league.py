"""Play some games against earlier versions of the agent, where two players alternate.

muzero train tictactoe --set collect.seats=py:examples.league:League --set user.members=4
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import muzero


@dataclass
class League(muzero.Seats):
    """It keeps the parameters of each member, and how many members have joined."""

    members: int = 8

    def init(self, params: Any) -> Any:
        return jax.tree.map(lambda x: jnp.stack([x] * self.members), params), jnp.int32(0)

    def update(self, kept: Any, params: Any, progress: Array) -> Any:
        # The newest member follows the learner until its share of the run is over.
        newest = jnp.minimum(jnp.int32(progress * self.members), self.members - 1)
        return jax.tree.map(lambda old, now: old.at[newest].set(now), kept[0], params), newest + 1

    def __call__(self, kept: Any, key: Array, turn: Any) -> tuple[Any, Array]:
        members, joined = kept
        member = jax.random.randint(key, (), 0, joined)
        # An episode's seed gives a member the first seat, the second, or in half of them none.
        return jax.tree.map(lambda x: x[member], members), turn.time % 2 == turn.seed % 4
