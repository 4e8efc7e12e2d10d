"""EfficientZero's value prefix: a running sum of rewards, in place of each single one."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array


class Prefix(NamedTuple):
    """The value prefix since it last started afresh."""

    memory: tuple[Array, Array]  # [B, size] the LSTM's
    total: Array  # [B] of the rewards
    steps: Array  # [B]


class ValuePrefix(nn.Module):
    """An LSTM over the reward's features, so that the head can give a sum of `steps` rewards."""

    size: int
    steps: int

    @nn.nowrap
    def start(self, batch: int) -> Prefix:
        blank = jnp.zeros((batch, self.size))
        return Prefix((blank, blank), blank[:, 0], blank[:, 0].astype(int))

    @nn.compact
    def __call__(self, prefix: Prefix, features: Array) -> tuple[Prefix, Array]:
        goes_on = prefix.steps < self.steps
        prefix = jax.tree.map(lambda x: (x.T * goes_on).T, prefix)
        memory, earlier = nn.OptimizedLSTMCell(
            self.size, recurrent_kernel_init=nn.initializers.lecun_normal(), name="summing"
        )(prefix.memory, features)
        # Through the LSTM alone, the newest reward is learned much more slowly.
        joined = jnp.concatenate([features, earlier], -1)
        return Prefix(memory, prefix.total, prefix.steps + 1), joined


def prefix_sums(rewards: Array, phase: Array) -> Array:
    """[K, B] Running sums, which start afresh after the first K − `phase` rewards."""
    afresh = jnp.arange(len(rewards))[:, None] >= len(rewards) - phase
    return jnp.cumsum(rewards, 0) - afresh * jnp.where(afresh, 0, rewards).sum(0)
