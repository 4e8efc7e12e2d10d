"""MuZero's three functions: representation, dynamics and prediction."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from muzero.networks.moments import Moments
from muzero.networks.support import Support
from muzero.settings import Settings


class NetworkSettings(Settings):
    width: int = Field(64, ge=1, le=8192)
    """Units in each hidden layer."""
    blocks: int = Field(0, ge=0, le=64)
    """Residual blocks in each of the three functions, after their first hidden layer."""
    latent: int = Field(32, ge=2, le=8192)
    """Size of the learned state."""
    value_limit: float = Field(1000.0, gt=0, le=1e12)
    """Largest discounted return or reward, of either sign, that the network can express."""
    value_bins: int = Field(41, ge=2, le=2001)
    """Bins in the categorical value and reward."""
    normalize_observations: bool = True
    """Standardise each input by its running mean and variance."""


class Weights(NamedTuple):
    """Everything that training changes in a network."""

    params: Any
    moments: Moments


class Torso(nn.Module):
    """A hidden layer, then residual blocks."""

    width: int
    blocks: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = nn.Dense(self.width)(x)
        for _ in range(self.blocks):
            inner = nn.Dense(self.width)(nn.relu(nn.LayerNorm()(x)))
            x += nn.Dense(self.width, kernel_init=nn.initializers.zeros)(nn.relu(inner))
        return nn.relu(x)


def _head(size: int) -> nn.Dense:
    # From zero, so that the first policy is uniform and the first values are 0.
    return nn.Dense(size, kernel_init=nn.initializers.zeros)


def _standardize(x: Array) -> Array:
    return jax.nn.standardize(x, epsilon=1e-5)


class Functions(nn.Module):
    settings: NetworkSettings
    num_actions: int

    def setup(self) -> None:
        size = self.settings
        self.encoder, self.transition, self.predictor = (
            Torso(size.width, size.blocks) for _ in range(3)
        )
        self.first_state, self.state_change = nn.Dense(size.latent), nn.Dense(size.latent)
        self.reward, self.value = _head(size.value_bins), _head(size.value_bins)
        self.policy = _head(self.num_actions)

    def represent(self, observation: Array) -> Array:
        return _standardize(self.first_state(self.encoder(observation)))

    def dynamics(self, state: Array, action: Array) -> tuple[Array, Array]:
        # Scaled so that the action weighs about as much as the whole state does.
        chosen = jax.nn.one_hot(action, self.num_actions) * self.settings.latent**0.5 / 2
        hidden = self.transition(jnp.concatenate([state, chosen], -1))
        return _standardize(state + self.state_change(hidden)), self.reward(hidden)

    def predict(self, state: Array) -> tuple[Array, Array]:
        hidden = self.predictor(state)
        return self.policy(hidden), self.value(hidden)

    def __call__(self, observation: Array, action: Array) -> tuple[Array, Array]:
        return self.predict(self.dynamics(self.represent(observation), action)[0])


@dataclass(frozen=True)
class Network:
    """The three functions as pure functions of `Weights`. All take any leading axes."""

    settings: NetworkSettings
    observation_shape: tuple[int, ...]
    num_actions: int

    @property
    def support(self) -> Support:
        return Support(self.settings.value_limit, self.settings.value_bins)

    @property
    def _functions(self) -> Functions:
        return Functions(self.settings, self.num_actions)

    def init(self, key: Array) -> Weights:
        observation = self._flat(jnp.zeros(self.observation_shape))
        params = self._functions.init(key, observation, jnp.int32(0))["params"]
        return Weights(params, Moments.empty(self.observation_shape))

    def _flat(self, observation: Array) -> Array:
        leading = observation.shape[: observation.ndim - len(self.observation_shape)]
        return observation.reshape(*leading, -1)

    def _apply(self, weights: Weights, method: str, *inputs: Array) -> Any:
        return self._functions.apply({"params": weights.params}, *inputs, method=method)

    def represent(self, weights: Weights, observation: Array) -> Array:
        """observation -> state [..., latent]"""
        if self.settings.normalize_observations:
            observation = weights.moments.normalize(observation)
        return self._apply(weights, "represent", self._flat(observation))

    def dynamics(self, weights: Weights, state: Array, action: Array) -> tuple[Array, Array]:
        """(state, action) -> (next state, reward logits [..., bins])"""
        return self._apply(weights, "dynamics", state, action)

    def predict(self, weights: Weights, state: Array) -> tuple[Array, Array]:
        """state -> (policy logits [..., A], value logits [..., bins])"""
        return self._apply(weights, "predict", state)

    def evaluate(self, weights: Weights, state: Array) -> tuple[Array, Array]:
        """state -> (policy logits [..., A], value [...])"""
        logits, value = self.predict(weights, state)
        return logits, self.support.decode(value)
