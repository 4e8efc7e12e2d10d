"""Values and rewards as distributions over bins that are evenly spaced in h(x)."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

EPSILON = 0.001


def squash(x: Array) -> Array:
    """h(x) = sign(x) · (√(|x| + 1) − 1) + εx."""
    return jnp.sign(x) * (jnp.sqrt(jnp.abs(x) + 1) - 1) + EPSILON * x


def unsquash(y: Array) -> Array:
    """h⁻¹(y), with the quadratic solved in the form that does not cancel in float32."""
    shifted = jnp.abs(y) + 1 + EPSILON
    root = 2 * shifted / (1 + jnp.sqrt(1 + 4 * EPSILON * shifted))
    return jnp.sign(y) * (root**2 - 1)


@dataclass(frozen=True)
class Support:
    """`bins` points from h(−limit) to h(limit), for numbers counted in `unit`.

    With `is_log`, h(x) = sign(x) · ln(|x| + 1).
    """

    limit: float
    bins: int
    unit: Any = 1.0
    is_log: bool = False

    @property
    def _spacing(self) -> float:
        if self.is_log:
            return 2 * math.log1p(self.limit) / (self.bins - 1)
        return 2 * (math.sqrt(self.limit + 1) - 1 + EPSILON * self.limit) / (self.bins - 1)

    @property
    def _offsets(self) -> Array:
        return jnp.arange(self.bins) - (self.bins - 1) / 2

    def encode(self, x: Array) -> Array:
        """[...] -> [..., bins], two-hot. Clips to the limit: see `outside`."""
        x = jnp.clip(x / self.unit, -self.limit, self.limit)
        place = (jnp.sign(x) * jnp.log1p(jnp.abs(x)) if self.is_log else squash(x)) / self._spacing
        return jnp.maximum(1 - jnp.abs(place[..., None] - self._offsets), 0)

    def decode(self, logits: Array) -> Array:
        """[..., bins] -> [...]: the expectation first, then h⁻¹."""
        y = self._spacing * (jax.nn.softmax(logits) * self._offsets).sum(-1)
        return self.unit * (jnp.sign(y) * jnp.expm1(jnp.abs(y)) if self.is_log else unsquash(y))

    def outside(self, x: Array) -> Array:
        return jnp.abs(x) > self.unit * self.limit * (1 + 1e-4)
