"""Running mean and variance of observations."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

# Limits the effect of a feature that has hardly varied so far.
LARGEST_DEVIATION = 10.0


class Moments(NamedTuple):
    samples: Array  # []
    mean: Array  # the shape of one observation
    variance: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Moments":
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    def merged(self, other: "Moments") -> "Moments":
        """The moments of both samples together."""
        count = self.samples + other.samples
        share, gap = other.samples / count, other.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * other.variance
        return Moments(count, self.mean + share * gap, variance)

    def normalize(self, observation: Array) -> Array:
        scaled = (observation - self.mean) / jnp.sqrt(self.variance + 1e-8)
        return jnp.clip(scaled, -LARGEST_DEVIATION, LARGEST_DEVIATION)
