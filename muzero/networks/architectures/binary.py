"""A model of observations that are all 0s and 1s: g predicts the next one, and rounds it.

A rounded state does not drift however deep the search goes, and equal states can be told.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.networks.architectures.cells import CROSS, neighbours
from muzero.networks.model import Model

_HIDDEN = 64
_LOCAL_HIDDEN = 32
_MOST_PAIRS = 2_000_000  # of weights, in one linear map for each action
_POOLED = 8.0  # large features are learned from sooner
_KEPT = 3.0  # the first logit that a bit stays as it is


class Bits(NamedTuple):
    bits: Array  # [B, ...] as the observation
    chances: Array  # [B, ...] that each bit is 1, before rounding
    features: Array  # [B, width] what value and policy are read from


class _Local(nn.Module):
    """Logits for each cell, from the action and the nearest cells in its row and column."""

    @nn.compact
    def __call__(self, x: Array, action: Array) -> Array:
        batch, rows, columns, planes = x.shape
        hidden = nn.Dense(_LOCAL_HIDDEN)(neighbours(x, CROSS))
        hidden += nn.Dense(_LOCAL_HIDDEN, use_bias=False)(action)[:, None]
        # For actions that name a cell.
        where = nn.Dense(rows * columns, kernel_init=nn.initializers.zeros)(action)
        hidden += where[..., None] * self.param(
            "named", nn.initializers.normal(1), (_LOCAL_HIDDEN,)
        )
        return nn.Dense(planes, kernel_init=nn.initializers.zeros)(nn.relu(hidden)).reshape(
            batch, -1
        )


class _Change(nn.Module):
    @nn.compact
    def __call__(self, bits: Array, action: Array) -> tuple[Array, Array]:
        """The logits [B, n] of the next bits, and features of the step."""
        flat, zeros = bits.reshape(len(bits), -1), nn.initializers.zeros
        size = flat.shape[1]
        hidden = nn.relu(nn.Dense(_HIDDEN)(jnp.concatenate([flat, 2 * action], -1)))
        logits = nn.Dense(size, kernel_init=zeros)(hidden)
        if bits.ndim == 4:
            logits += _Local()(bits, action)
        elif action.shape[1] * size**2 <= _MOST_PAIRS:
            pairs = (action[:, :, None] * flat[:, None]).reshape(len(flat), -1)
            logits += nn.Dense(size, use_bias=False, kernel_init=zeros)(pairs)
        else:
            wide = nn.relu(nn.Dense(4 * _HIDDEN)(jnp.concatenate([flat, 2 * action], -1)))
            logits += nn.Dense(size, kernel_init=zeros)(wide)
        # The factor lets the logits grow sure in few updates.
        return _KEPT * (2 * flat - 1) + 8 * logits, hidden


class BinaryModel(Model):
    encoder: nn.Module

    def setup(self) -> None:
        self.change, self.kinds = _Change(), nn.Dense(_LOCAL_HIDDEN)

    def _with_features(self, bits: Array, chances: Array) -> Bits:
        return Bits(bits, chances, self.encoder(bits).reshape(len(bits), -1))

    def represent(self, observation: Array) -> Bits:
        return self._with_features(observation, observation)

    def dynamics(self, state: Bits, action: Array) -> tuple[Bits, Array]:
        logits, hidden = self.change(state.bits, action)
        logits = logits.reshape(state.bits.shape)
        # With this slope, the consistency loss has the gradient of a cross-entropy.
        chances = lax.stop_gradient(jax.nn.sigmoid(logits) - logits) + logits
        reached = self._with_features((logits > 0).astype(float), chances)
        features = [reached.features, hidden]
        if logits.ndim == 4:
            # A goal is often that no cell of some kind is left, which the torso is slow to learn.
            features.append(_POOLED * nn.relu(self.kinds(reached.bits)).max((1, 2)))
        return reached, jnp.concatenate(features, -1)

    def predict(self, state: Bits) -> Array:
        return state.features

    def embedding(self, state: Bits) -> Array:
        return state.chances.reshape(len(state.chances), -1)

    @nn.nowrap
    def key(self, state: Bits) -> Array:
        return state.bits > 0
