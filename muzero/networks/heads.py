"""The heads: from a model's features to its policy, value and reward."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from muzero.core.turns import DISCOUNTS

_MEMBER_WIDTH = 32


class Heads(nn.Module):
    """One linear layer for each output. A subclass overrides those that it wants otherwise."""

    policy_size: int
    bins: int

    def setup(self) -> None:
        # From zero, so that the first policy is uniform and the first values are 0.
        head = partial(nn.Dense, kernel_init=nn.initializers.zeros)
        self.policy_head, self.legality_head = head(self.policy_size), head(self.policy_size)
        self.value_head, self.reward_head = head(self.bins), head(self.bins)
        self.discount_head = head(len(DISCOUNTS))

    def policy(self, features: Array) -> Array:
        """[B, n] -> [B, policy_size]"""
        return self.policy_head(features)

    def value(self, features: Array) -> Array:
        """[B, n] -> logits [B, bins], or [B, N, bins] for an ensemble of N values."""
        return self.value_head(features)

    @nn.nowrap
    def combine(self, values: Array) -> Array:
        """[B, N] -> [B] An ensemble's values, as the one that search and targets use."""
        return values.mean(-1)

    def reward(self, features: Array) -> Array:
        """[B, n] -> logits [B, bins]"""
        return self.reward_head(features)

    def discount(self, features: Array) -> Array:
        """[B, n] -> logits [B, 3]: the opponent moves next, the end, the same player moves next."""
        return self.discount_head(features)

    def legality(self, features: Array) -> Array:
        """[B, n] -> [B, A] The logit that each action is legal."""
        return self.legality_head(features)


class BySeat(Heads):
    """A value and a reward for each of P players: logits [B, P, bins]. `discount` has P + 1 logits:
    for passing the turn on by 0 to P − 1 seats, and for the end.
    """

    players: int = 2

    def setup(self) -> None:
        head: Any = partial(nn.DenseGeneral, kernel_init=nn.initializers.zeros)
        self.policy_head, self.legality_head = head(self.policy_size), head(self.policy_size)
        self.value_head, self.reward_head = (head((self.players, self.bins)) for _ in range(2))
        self.discount_head = head(self.players + 1)

    @nn.nowrap
    def combine(self, values: Array) -> Array:
        return values


class Ensemble(Heads):
    """N values, each from a hidden layer of its own. They count as mean − pessimism · spread."""

    members: int = 2
    pessimism: float = 0.0

    def setup(self) -> None:
        super().setup()
        self.value_hidden = nn.DenseGeneral((self.members, _MEMBER_WIDTH))
        shape = (self.members, _MEMBER_WIDTH, self.bins)
        self.value_kernels = self.param("value_kernels", nn.initializers.zeros, shape)

    def value(self, features: Array) -> Array:
        hidden = nn.relu(self.value_hidden(features))
        # XLA's batch of products is slow on a CPU, and transposes its operands.
        each = [hidden[:, n] @ self.value_kernels[n] for n in range(self.members)]
        return jnp.stack(each, 1)

    @nn.nowrap
    def combine(self, values: Array) -> Array:
        # The members start out equal, where the root has no slope.
        return values.mean(-1) - self.pessimism * jnp.sqrt(values.var(-1) + 1e-20)
