"""A power-mean backup (Dam et al., 2020): near the mean at exponent 1, and the max in the limit.

muzero train cartpole --set search.backup=py:examples.power_mean:make --set user.exponent=4
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

import muzero


def make(exponent: float = 2.0) -> Callable[[muzero.Node, Array], Array]:
    def backup(node: muzero.Node, gain: Array) -> Array:
        """(Σ N(a) / ΣN · Q(a)^p)^(1 / p), on Q-values that are stretched to [0, 1] first."""
        visited = node.child_visits > 0
        low = jnp.where(visited, node.q, jnp.inf).min()
        spread = jnp.maximum(jnp.where(visited, node.q, -jnp.inf).max() - low, 1e-8)
        scaled = jnp.where(visited, (node.q - low) / spread, 0)
        shares = node.child_visits / node.child_visits.sum()
        return low + spread * (shares * scaled**exponent).sum() ** (1 / exponent)

    return backup
