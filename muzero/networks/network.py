"""MuZero's three functions: representation, dynamics and prediction. AlphaZero has no dynamics."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from muzero.actions import Actions
from muzero.distributions import Distribution, distribution_for
from muzero.networks.encoding import BoardEncoding
from muzero.networks.moments import Moments
from muzero.networks.settings import NetworkSettings
from muzero.networks.support import Support
from muzero.networks.torsos import ImageEncoder, ResidualMlp, ResNet
from muzero.types import Image


class Weights(NamedTuple):
    """Everything that training changes in a network."""

    params: Any
    moments: Moments
    kept: Any = None  # AlphaGo's frozen policies, by name

    def of(self, name: str) -> "Weights":
        return self._replace(params=self.kept[name])


class Prefix(NamedTuple):
    """The value prefix since it last started afresh."""

    memory: tuple[Array, Array]  # [..., size] the LSTM's
    total: Array  # [...] of the rewards
    steps: Array  # [...]


class Latent(NamedTuple):
    vector: Array  # [..., size]
    transposed: Any = None  # [...] where the encoding turns the board for one player
    prefix: Prefix | None = None


def _head(size: int) -> nn.Dense:
    # From zero, so that the first policy is uniform and the first values are 0.
    return nn.Dense(size, kernel_init=nn.initializers.zeros)


def _standardize(x: Array) -> Array:
    return jax.nn.standardize(x, epsilon=1e-5)


def built_in_torso(size: NetworkSettings) -> nn.Module:
    if size.torso.strip().lower() == "resnet":
        return ResNet(size.width, size.blocks, size.channels)
    return ResidualMlp(size.width, size.blocks)


@dataclass(frozen=True)
class Network:
    """The three functions as pure functions of `Weights`. All take any leading axes."""

    settings: NetworkSettings
    observation_shape: tuple[int, ...]  # with the axis of past observations, if any
    actions: Actions
    has_dynamics: bool = True
    make_torso: Callable[[NetworkSettings], nn.Module] = built_in_torso
    encoding: BoardEncoding | None = None
    keeps_snapshots: int = 0  # AlphaGo: the number of earlier policies to play against
    has_decoder: bool = False
    prefix_steps: int = 0  # how many rewards a value prefix sums; 0 for plain rewards
    image: Image | None = None  # set for the `conv` torso

    @property
    def distribution(self) -> Distribution:
        s = self.settings
        return distribution_for(self.actions, s.action_bins * (s.box_policy == "bins"), s.least_std)

    @property
    def support(self) -> Support:
        return Support(self.settings.value_limit, self.settings.value_bins)

    def init(self, key: Array) -> Weights:
        params = _Functions(self).init(key, jnp.zeros((1, *self.observation_shape)))["params"]
        kept = None
        if count := self.keeps_snapshots:
            snapshots = jax.tree.map(lambda x: jnp.stack([x] * count), params)
            kept = {"supervised": params, "reinforced": params, "snapshots": snapshots}
        return Weights(params, Moments.empty(self.observation_shape), kept)

    def _apply(self, weights: Weights, method: str, leading: tuple[int, ...], *inputs: Any) -> Any:
        """Run a function with all leading axes as one batch axis."""
        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(leading) :]), inputs)
        outputs = _Functions(self).apply({"params": weights.params}, *flat, method=method)
        return jax.tree.map(lambda x: x.reshape(*leading, *x.shape[1:]), outputs)

    def _normalized(self, weights: Weights, observation: Array) -> Array:
        if self.settings.normalize_observations and self.encoding is None and self.image is None:
            return weights.moments.normalize(observation)
        return observation

    def represent(self, weights: Weights, observation: Array) -> Latent:
        leading = observation.shape[: observation.ndim - len(self.observation_shape)]
        return self._apply(weights, "represent", leading, self._normalized(weights, observation))

    def dynamics(self, weights: Weights, state: Latent, action: Array) -> tuple[Latent, Array]:
        """(state, action) -> (next state, logits [..., bins] of the reward or the value prefix)"""
        return self._apply(weights, "dynamics", state.vector.shape[:-1], state, action)

    def imagine(self, weights: Weights, state: Latent, action: Array) -> tuple[Latent, Array]:
        """(state, action) -> (next state, reward [...])"""
        state, logits = self.dynamics(weights, state, action)
        total = self.support.decode(logits)
        if state.prefix is None:
            return state, total
        return state._replace(prefix=state.prefix._replace(total=total)), total - state.prefix.total

    def predict(self, weights: Weights, state: Latent) -> tuple[Array, Array]:
        """state -> (policy outputs [..., P], value logits [..., bins])"""
        return self._apply(weights, "predict", state.vector.shape[:-1], state)

    def decoding_error(self, weights: Weights, state: Latent, observation: Array) -> Array:
        """[...] The squared error of a linear read-out of the observation, per element."""
        seen = self._normalized(weights, observation) / (self.image.brightest if self.image else 1)
        return self._apply(weights, "decoding_error", state.vector.shape[:-1], state, seen)

    def evaluate(self, weights: Weights, state: Latent) -> tuple[Array, Array]:
        """state -> (policy outputs [..., P], value [...])"""
        logits, value = self.predict(weights, state)
        return logits, self.support.decode(value)

    def assess(self, weights: Weights, observation: Array) -> tuple[Array, Array]:
        """observation -> (policy outputs [..., P], value [...])"""
        return self.evaluate(weights, self.represent(weights, observation))


class _Functions(nn.Module):
    network: Network

    def setup(self) -> None:
        size = self.network.settings
        self.encoder: nn.Module
        if image := self.network.image:
            self.encoder = ImageEncoder(image, size.history, size.width, size.blocks, size.channels)
        else:
            self.encoder = self.network.make_torso(size)
        self.transition, self.predictor = (
            ResidualMlp(size.width, size.blocks if blocks is None else blocks)
            for blocks in (size.dynamics_blocks, size.prediction_blocks)
        )
        self.first_state, self.state_change = nn.Dense(size.latent), nn.Dense(size.latent)
        self.reward, self.value = _head(size.value_bins), _head(size.value_bins)
        self.policy = _head(self.network.distribution.size)
        self.summing = nn.OptimizedLSTMCell(
            size.latent, recurrent_kernel_init=nn.initializers.lecun_normal()
        )

    def _turn(self, by_action: Array, state: Latent) -> Array:
        if self.network.encoding is None or state.transposed is None:
            return by_action
        return self.network.encoding.turn(by_action, state.transposed)

    def represent(self, observation: Array) -> Latent:
        encoding = self.network.encoding
        planes, transposed = encoding.planes(observation) if encoding else (observation, None)
        features = self.encoder(planes).reshape(planes.shape[0], -1)
        if self.network.has_dynamics:
            features = _standardize(self.first_state(features))
        blank = jnp.zeros_like(features)
        prefix = Prefix((blank, blank), blank[:, 0], blank[:, 0].astype(int))
        return Latent(features, transposed, prefix if self.network.prefix_steps else None)

    def dynamics(self, state: Latent, action: Array) -> tuple[Latent, Array]:
        chosen = self._turn(self.network.actions.features(action), state)
        # Scaled so that the action weighs about as much as the whole state does.
        chosen *= (self.network.settings.latent / math.prod(self.network.actions.shape)) ** 0.5 / 2
        hidden = self.transition(jnp.concatenate([state.vector, chosen], -1))
        vector = _standardize(state.vector + self.state_change(hidden))
        if self.network.settings.swap_halves:
            vector = jnp.roll(vector, vector.shape[-1] // 2, -1)
        prefix = state.prefix
        if prefix is not None:
            goes_on = prefix.steps < self.network.prefix_steps
            prefix = jax.tree.map(lambda x: (x.T * goes_on).T, prefix)
            memory, hidden = self.summing(prefix.memory, hidden)
            prefix = Prefix(memory, prefix.total, prefix.steps + 1)
        transposed = jax.tree.map(jnp.logical_not, state.transposed)
        return Latent(vector, transposed, prefix), self.reward(hidden)

    def predict(self, state: Latent) -> tuple[Array, Array]:
        hidden = self.predictor(state.vector) if self.network.has_dynamics else state.vector
        outputs = self.network.distribution.settled(self.policy(hidden))
        return self._turn(outputs, state), self.value(hidden)

    @nn.compact
    def decoding_error(self, state: Latent, observation: Array) -> Array:
        encoding = self.network.encoding
        seen = (encoding.planes(observation)[0] if encoding else observation).reshape(
            len(observation), -1
        )
        return ((nn.Dense(seen.shape[1], name="decoder")(state.vector) - seen) ** 2).mean(-1)

    def __call__(self, observation: Array) -> tuple[Array, Array]:
        """Runs every function that is in use, so that it gets parameters."""
        state = self.represent(observation)
        if self.network.has_dynamics:
            actions = self.network.actions
            state, _ = self.dynamics(state, jnp.zeros((1, *actions.shape), actions.dtype))
        if self.network.has_decoder:
            self.decoding_error(state, observation)
        return self.predict(state)
