"""Running statistics: the scales of observations and rewards, and the errors of a model."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

# Limits the effect of a feature that has hardly varied so far.
LARGEST_DEVIATION = 10.0
_RATE = 0.05  # the weight of the newest iteration in `ModelErrors`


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


class ModelErrors(NamedTuple):
    """Fading means of two sizes, over new steps that the network had not yet learned from.

    Q = reward + discount · the value of the observation reached, is what a real step was worth.
    """

    change: Array  # |Q − the value before the step|: what looking ahead can tell
    error: Array  # |Q − what the model imagined|

    def merged(self, newest: "ModelErrors") -> "ModelErrors":
        return ModelErrors(
            *(old + _RATE * (new - old) for old, new in zip(self, newest, strict=True))
        )

    @property
    def reliability(self) -> Array:
        """λ = change² / (change² + error²). Two estimates of Q are weighed by their precisions."""
        return 1 / (1 + (self.error / (self.change + 1e-30)) ** 2)


class Moments(NamedTuple):
    samples: Array  # []
    mean: Array  # the shape of one observation
    variance: Array
    rewards: RewardSizes | None = None
    errors: ModelErrors | None = None

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Moments":
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    def merged(self, other: "Moments") -> "Moments":
        """The moments of both samples together."""
        count = self.samples + other.samples
        share, gap = other.samples / count, other.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * other.variance
        return self._replace(samples=count, mean=self.mean + share * gap, variance=variance)

    def normalize(self, observation: Array) -> Array:
        scaled = (observation - self.mean) / jnp.sqrt(self.variance + 1e-8)
        return jnp.clip(scaled, -LARGEST_DEVIATION, LARGEST_DEVIATION)
