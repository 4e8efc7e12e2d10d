"""Running statistics of observations and rewards, which set their scales."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

# Limits the effect of a feature that has hardly varied so far.
LARGEST_DEVIATION = 10.0


class RewardSizes(NamedTuple):
    """Of the rewards other than 0 so far."""

    samples: Array
    mean: Array
    largest: Array

    @classmethod
    def of(cls, rewards: Array) -> "RewardSizes":
        sizes = jnp.abs(rewards)
        samples = (sizes > 0).sum(dtype=float)
        return cls(samples, sizes.sum() / jnp.maximum(samples, 1), sizes.max())

    def merged(self, other: "RewardSizes") -> "RewardSizes":
        samples = self.samples + other.samples
        mean = self.mean + (other.mean - self.mean) * other.samples / jnp.maximum(samples, 1)
        return RewardSizes(samples, mean, jnp.maximum(self.largest, other.largest))

    def unit(self, largest: float) -> Array:
        """The usual reward, unless a rare one would then be over `largest` units."""
        return jnp.where(self.samples > 0, jnp.maximum(self.mean, self.largest / largest), 1)


class Moments(NamedTuple):
    samples: Array  # []
    mean: Array  # the shape of one observation
    variance: Array
    rewards: RewardSizes | None = None

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Moments":
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    def merged(self, other: "Moments") -> "Moments":
        """The moments of both samples together."""
        count = self.samples + other.samples
        share, gap = other.samples / count, other.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * other.variance
        return Moments(count, self.mean + share * gap, variance, self.rewards)

    def normalize(self, observation: Array) -> Array:
        scaled = (observation - self.mean) / jnp.sqrt(self.variance + 1e-8)
        return jnp.clip(scaled, -LARGEST_DEVIATION, LARGEST_DEVIATION)
