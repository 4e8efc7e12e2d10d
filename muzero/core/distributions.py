"""What a policy's outputs [..., P] mean: a distribution over actions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.actions import Actions, Box, Choice, MultiChoice

_NEVER = -1e9
_FEW = 64
# Keeps draws clear of where float32 cannot tell a squashed action from its bound.
_LARGEST_MEAN = 3.0


@dataclass(frozen=True)
class Distribution(ABC):
    actions: Any

    @property
    @abstractmethod
    def size(self) -> int:
        """P."""

    @abstractmethod
    def draw(self, outputs: Array, legal: Array, shares: Array) -> Array:
        """[B, K, ...] Actions, by inverting the distribution at uniform `shares` of that shape."""

    @abstractmethod
    def log_prob(self, outputs: Array, actions: Array) -> Array:
        """[..., K] For K actions at each state. A term that no output affects may be left out."""

    @abstractmethod
    def mode(self, outputs: Array) -> Array:
        """The action that the policy plays without search."""

    @abstractmethod
    def entropy(self, outputs: Array) -> Array:
        """[...] In nats."""

    def tempered(self, outputs: Array, temperature: float) -> Array:
        """The outputs of π^(1 / temperature)."""
        return outputs / temperature

    def distance(self, outputs: Array, others: Array, legal: Array) -> Array:
        """[...] From 0 to 1: the mean gap between two policies' modes, as a share of its range."""
        gap = jnp.abs(self.mode(outputs) - self.mode(others))
        span = np.subtract(self.actions.high, self.actions.low)
        return (gap / np.where(span > 0, span, 1)).mean(-1)

    def masked(self, outputs: Array, legal: Array) -> Array:
        """For vectors: the outputs with illegal values ruled out, if there is a mask."""
        return outputs

    def from_raw(self, raw: Array) -> Array:
        """From a network's last layer to the outputs that the other methods take."""
        return raw


def _entropy(logits: Array) -> Array:
    return -(jax.nn.softmax(logits) * jax.nn.log_softmax(logits)).sum(-1)


def _invert(weights: Array, shares: Array) -> Array:
    """weights [..., n], shares [..., K] -> [..., K] indices, drawn in proportion to the weights."""
    below = jnp.cumsum(weights, -1)[..., None, :]
    passed = (below < shares[..., None] * below[..., -1:]).sum(-1, dtype=jnp.int32)
    return jnp.minimum(passed, weights.shape[-1] - 1)


def _invert_by_blocks(weights: Array, shares: Array) -> Array:
    """As `_invert` for [B, n]: first a block of about √n, then a place in it.

    A running sum over all n would cost more than the rest of a simulation.
    """
    batch, count = weights.shape
    size = 2 ** (count.bit_length() // 2)
    blocks = jnp.pad(weights, ((0, 0), (0, -count % size))).reshape(batch, -1, size)

    def place(parts: Array, mass: Array) -> tuple[Array, Array]:
        """The part in which `mass` is used up, and the mass of those before it."""
        passed = (parts @ np.tri(parts.shape[-1], dtype=np.float32).T < mass[..., None]) * 1.0
        return jnp.minimum(passed.sum(-1), parts.shape[-1] - 1).astype(jnp.int32), (
            passed * parts
        ).sum(-1)

    totals = blocks.sum(-1)
    mass = shares * totals.sum(-1, keepdims=True)
    block, before = place(totals[:, None], mass)
    inside, _ = place(blocks[jnp.arange(batch)[:, None], block], mass - before)
    return jnp.minimum(block * size + inside, count - 1)


class Categorical(Distribution):
    actions: Choice

    @property
    def size(self) -> int:
        return self.actions.count

    def draw(self, outputs: Array, legal: Array, shares: Array) -> Array:
        logits = jnp.where(legal, outputs, -jnp.inf)
        invert = _invert if self.size <= _FEW else _invert_by_blocks
        drawn = invert(jnp.exp(logits - logits.max(-1, keepdims=True)), shares)
        # Rounding in the running sum can leave a sliver to an action of weight 0.
        allowed = jnp.take_along_axis(legal, drawn, -1)
        return jnp.where(allowed, drawn, legal.argmax(-1, keepdims=True))

    def log_prob(self, outputs: Array, actions: Array) -> Array:
        return jnp.take_along_axis(jax.nn.log_softmax(outputs), actions, -1)

    def mode(self, outputs: Array) -> Array:
        return outputs.argmax(-1)

    def entropy(self, outputs: Array) -> Array:
        return _entropy(outputs)

    def distance(self, outputs: Array, others: Array, legal: Array) -> Array:
        """Total variation, over the legal actions."""
        one, other = (jax.nn.softmax(jnp.where(legal, x, _NEVER)) for x in (outputs, others))
        return jnp.abs(one - other).sum(-1) / 2


@dataclass(frozen=True)
class PerDimension(Distribution):
    """An independent categorical for each number of the action. A Box is cut into `bins` points."""

    actions: Box | MultiChoice
    bins: int = 0

    @property
    def _sizes(self) -> np.ndarray:
        if isinstance(self.actions, Box):
            return np.full(self.actions.shape, self.bins)
        return self.actions.sizes

    @property
    def size(self) -> int:
        return len(self._sizes) * int(self._sizes.max())

    def _logits(self, outputs: Array) -> Array:
        """[..., D, most values]"""
        exists = np.arange(self._sizes.max()) < self._sizes[:, None]
        return jnp.where(exists, outputs.reshape(*outputs.shape[:-1], *exists.shape), _NEVER)

    def _action(self, index: Array) -> Array:
        if isinstance(self.actions, Box):
            return self.actions.spread(index / (self.bins - 1))
        return jnp.minimum(index, self._sizes - 1) + np.array(self.actions.low, np.int32)

    def _index(self, actions: Array) -> Array:
        if isinstance(self.actions, Box):
            return jnp.round((self.actions.features(actions) + 1) * (self.bins - 1) / 2).astype(int)
        return actions - np.array(self.actions.low, np.int32)

    def masked(self, outputs: Array, legal: Array) -> Array:
        return jnp.where(legal, outputs, _NEVER) if legal.shape[-1] else outputs

    def draw(self, outputs: Array, legal: Array, shares: Array) -> Array:
        logits = self._logits(self.masked(outputs, legal))
        index = _invert(jax.nn.softmax(logits), shares.swapaxes(-1, -2))
        return self._action(index.swapaxes(-1, -2))

    def log_prob(self, outputs: Array, actions: Array) -> Array:
        index = self._index(actions).swapaxes(-1, -2)
        return jnp.take_along_axis(jax.nn.log_softmax(self._logits(outputs)), index, -1).sum(-2)

    def mode(self, outputs: Array) -> Array:
        return self._action(self._logits(outputs).argmax(-1).astype(jnp.int32))

    def entropy(self, outputs: Array) -> Array:
        return _entropy(self._logits(outputs)).sum(-1)


@dataclass(frozen=True)
class SquashedGaussian(Distribution):
    """a = tanh(μ + σ·ε), stretched to the bounds. σ lies between `least_std` and 1."""

    actions: Box
    least_std: float = 0.1

    @property
    def size(self) -> int:
        return 2 * len(self.actions.low)

    def from_raw(self, raw: Array) -> Array:
        """(μ, ln σ)"""
        mean, spread = jnp.split(raw, 2, -1)
        std = self.least_std + (1 - self.least_std) * jax.nn.sigmoid(spread + 2)
        return jnp.concatenate([_LARGEST_MEAN * jnp.tanh(mean / _LARGEST_MEAN), jnp.log(std)], -1)

    def tempered(self, outputs: Array, temperature: float) -> Array:
        """Tempers the Gaussian, before it is squashed."""
        return outputs.at[..., self.size // 2 :].add(np.log(temperature) / 2)

    def draw(self, outputs: Array, legal: Array, shares: Array) -> Array:
        mean, log_std = jnp.split(outputs[..., None, :], 2, -1)
        noise = 2**0.5 * jax.lax.erf_inv(2 * shares - 1)
        return self.actions.from_features(jnp.tanh(mean + jnp.exp(log_std) * noise))

    def log_prob(self, outputs: Array, actions: Array) -> Array:
        mean, log_std = jnp.split(outputs[..., None, :], 2, -1)
        squashed = jnp.clip(self.actions.features(actions), -1 + 1e-6, 1 - 1e-6)
        noise = (jnp.arctanh(squashed) - mean) * jnp.exp(-log_std)
        return (-(noise**2) / 2 - log_std - jnp.log1p(-(squashed**2))).sum(-1)

    def mode(self, outputs: Array) -> Array:
        return self.actions.from_features(jnp.tanh(outputs[..., : self.size // 2]))

    def entropy(self, outputs: Array) -> Array:
        """Of the Gaussian, before it is squashed."""
        return (outputs[..., self.size // 2 :] + np.log(2 * np.pi * np.e) / 2).sum(-1)


def distribution_for(actions: Actions, bins: int = 0, least_std: float = 0.1) -> Distribution:
    """A Box gets a Gaussian, unless it is to be cut into `bins`."""
    if isinstance(actions, Choice):
        return Categorical(actions)
    if isinstance(actions, Box) and not bins:
        return SquashedGaussian(actions, least_std)
    assert isinstance(actions, Box | MultiChoice)
    return PerDimension(actions, bins)
