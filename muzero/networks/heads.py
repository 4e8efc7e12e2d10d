"""What is put on top of any model: its heads, and EfficientZero's value prefix."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

# The classes of a learned discount: the opponent moves next, the end, the same player moves next.
DISCOUNTS = (-1.0, 0.0, 1.0)


class Heads(nn.Module):
    policy_size: int
    bins: int

    def setup(self) -> None:
        # From zero, so that the first policy is uniform and the first values are 0.
        head = partial(nn.Dense, kernel_init=nn.initializers.zeros)
        self.policy_head, self.legality_head = head(self.policy_size), head(self.policy_size)
        self.value_head, self.reward_head = head(self.bins), head(self.bins)
        self.discount_head = head(len(DISCOUNTS))

    def reward(self, features: Array) -> Array:
        return self.reward_head(features)

    def discount(self, features: Array) -> Array:
        return self.discount_head(features)

    def legality(self, features: Any) -> Array:
        return self.legality_head(features[0] if isinstance(features, tuple) else features)

    def predict(self, features: Any) -> tuple[Array, Array]:
        for_policy, for_value = features if isinstance(features, tuple) else (features, features)
        # With features [B, A, n] of each action, the policy's head gives one number for each.
        policy = self.policy_head(for_policy).reshape(len(for_policy), -1)
        return policy, self.value_head(for_value)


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
