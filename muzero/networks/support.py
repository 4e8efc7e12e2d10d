"""Values and rewards as distributions over bins that are evenly spaced in h(x)."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

EPSILON = 0.001


def squash(x: Any, xp: Any = jnp) -> Any:
    """h(x) = sign(x) · (√(|x| + 1) − 1) + εx. `xp` is NumPy or its JAX twin."""
    return xp.sign(x) * (xp.sqrt(xp.abs(x) + 1) - 1) + EPSILON * x


def unsquash(y: Any, xp: Any = jnp) -> Any:
    """h⁻¹(y), with the quadratic solved in the form that does not cancel in float32."""
    shifted = xp.abs(y) + 1 + EPSILON
    root = 2 * shifted / (1 + xp.sqrt(1 + 4 * EPSILON * shifted))
    return xp.sign(y) * (root**2 - 1)


@dataclass(frozen=True)
class Support:
    """`bins` points from −limit to limit, evenly spaced in h, for numbers counted in `unit`.

    With `is_log`, h(x) = sign(x) · ln(|x| + 1). A number is shared between the two points around
    it so that their mean is that number, as in DreamerV3 (Hafner et al., 2023). The mean of the
    learned distribution is then the expectation of the targets.
    """

    limit: float
    bins: int
    unit: Any = 1.0
    is_log: bool = False

    def _h(self, x: Any, xp: Any = jnp) -> Any:
        return xp.sign(x) * xp.log1p(xp.abs(x)) if self.is_log else squash(x, xp)

    def _inverse(self, y: Any, xp: Any = jnp) -> Any:
        return xp.sign(y) * xp.expm1(xp.abs(y)) if self.is_log else unsquash(y, xp)

    @property
    def _spacing(self) -> float:
        return 2 * self._h(self.limit, np) / (self.bins - 1)

    @property
    def _squashed_points(self) -> np.ndarray:
        return self._spacing * (np.arange(self.bins) - (self.bins - 1) / 2)

    @property
    def _points(self) -> np.ndarray:
        return self._inverse(self._squashed_points, np)

    def encode(self, x: Array) -> Array:
        """[...] -> [..., bins], two-hot. Clips to the limit: see `outside`."""
        return _two_hot(jnp.clip(x / self.unit, -self.limit, self.limit), self._points)

    def decode(self, logits: Array) -> Array:
        """[..., bins] -> [...] The mean.

        Far points that no target has reached keep equal logits on both sides, and so cancel.
        """
        return self.unit * (jax.nn.softmax(logits) * np.float32(self._points)).sum(-1)

    def outside(self, x: Any) -> Array:
        return jnp.abs(x) > self.unit * self.limit * (1 + 1e-4)


class SquashedSupport(Support):
    """As MuZero was published: it learns h⁻¹(E[h(x)]), which undervalues rare large numbers."""

    def encode(self, x: Array) -> Array:
        clipped = jnp.clip(x / self.unit, -self.limit, self.limit)
        return _two_hot(self._h(clipped), self._squashed_points)

    def decode(self, logits: Array) -> Array:
        mean = (jax.nn.softmax(logits) * np.float32(self._squashed_points)).sum(-1)
        return self.unit * self._inverse(mean)


def _two_hot(x: Array, points: np.ndarray) -> Array:
    gaps = np.pad(np.diff(points), 1, "edge").astype(np.float32)
    past = x[..., None] - np.float32(points)
    return jnp.maximum(1 - jnp.maximum(-past / gaps[:-1], past / gaps[1:]), 0)
