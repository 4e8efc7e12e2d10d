"""An auxiliary loss: each state must predict how the observation changes next.

muzero train cartpole --set learn.losses=py:examples.next_observation:make
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

import muzero


class NextObservation(nn.Module):
    @nn.compact
    def __call__(self, unroll: muzero.Unroll) -> Array:
        seen = unroll.observation.reshape(*unroll.observation.shape[:2], -1)  # [K + 1, B, n]
        steps = jnp.concatenate([unroll.embedding[:-1], unroll.embedding[1:]], -1)
        guess = nn.Dense(seen.shape[-1])(nn.relu(nn.Dense(32)(steps)))
        return unroll.mean(((guess - (seen[1:] - seen[:-1])) ** 2).mean(-1))


def make(change_weight: float = 1.0) -> muzero.Loss:
    """`user.change_weight` sets the weight. The metrics gain `change_loss`."""
    return muzero.Loss("change", NextObservation(), change_weight)
