"""MuZero's three functions: representation, dynamics and prediction. AlphaZero has no dynamics."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.actions import Actions
from muzero.core.distributions import Distribution, distribution_for
from muzero.core.types import Image
from muzero.networks.encoding import BoardEncoding
from muzero.networks.functions import Functions, Latent
from muzero.networks.moments import Moments
from muzero.networks.settings import NetworkSettings
from muzero.networks.support import Support
from muzero.networks.torsos import ResidualMlp, ResNet


class Weights(NamedTuple):
    """Everything that training changes in a network."""

    params: Any
    moments: Moments
    kept: Any = None  # AlphaGo's frozen policies, by name
    prepared: Any = None  # from `Network.prepare`, and never stored

    def of(self, name: str) -> "Weights":
        return self._replace(params=self.kept[name])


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
    flips_sides: bool = False  # observations are from the side of a mover who changes each step

    @property
    def distribution(self) -> Distribution:
        s = self.settings
        return distribution_for(self.actions, s.action_bins * (s.box_policy == "bins"), s.least_std)

    @property
    def state_size(self) -> int:
        cells, size = math.prod(self.observation_shape[:2]), self.settings
        return cells * size.cell_size if size.layout == "grid" else size.latent

    @property
    def support(self) -> Support:
        return Support(self.settings.value_limit, self.settings.value_bins)

    def init(self, key: Array) -> Weights:
        params = Functions(self).init(key, jnp.zeros((1, *self.observation_shape)))["params"]
        kept = None
        if count := self.keeps_snapshots:
            snapshots = jax.tree.map(lambda x: jnp.stack([x] * count), params)
            kept = {"supervised": params, "reinforced": params, "snapshots": snapshots}
        return Weights(params, Moments.empty(self.observation_shape), kept)

    def prepare(self, weights: Weights) -> Weights:
        """Work out once what depends on the weights alone.

        XLA would redo it in every simulation.
        """
        if self.settings.layout != "grid":
            return weights
        blank, variables = jnp.zeros((1, *self.observation_shape)), {"params": weights.params}
        found = Functions(self).apply(variables, blank, method="represent", mutable="prepared")[1]
        return weights._replace(prepared=found)

    def _apply(self, weights: Weights, method: str, leading: tuple[int, ...], *inputs: Any) -> Any:
        """Run a function with all leading axes as one batch axis."""
        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(leading) :]), inputs)
        variables = {"params": weights.params, **(weights.prepared or {})}
        outputs = Functions(self).apply(variables, *flat, method=method)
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
