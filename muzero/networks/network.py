"""MuZero's three functions: representation, dynamics and prediction. AlphaZero has no dynamics."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from muzero.networks.encoding import BoardEncoding
from muzero.networks.moments import Moments
from muzero.networks.support import Support
from muzero.networks.torsos import ResidualMlp, ResNet
from muzero.settings import AnyCase, Settings
from muzero.types import LONGEST_HISTORY


class NetworkSettings(Settings):
    torso: str = "mlp"
    """What reads the observation: `mlp`, `resnet`, or your own as `py:MODULE:FACTORY`."""
    width: int = Field(default=64, ge=1, le=8192)
    """Units in each hidden layer."""
    blocks: int = Field(default=0, ge=0, le=64)
    """Residual blocks in the torso and, with a learned model, in dynamics and prediction."""
    channels: int = Field(default=32, ge=1, le=1024)
    """Channels of the `resnet` torso."""
    latent: int = Field(default=32, ge=2, le=8192)
    """Size of the learned state."""
    value_limit: float = Field(default=1000.0, gt=0, le=1e12)
    """Largest discounted return or reward, of either sign, that the network can express."""
    value_bins: int = Field(default=41, ge=2, le=2001)
    """Bins in the categorical value and reward."""
    normalize_observations: bool = True
    """Standardise each input by its running mean and variance. Not applied to an `encoding`."""
    encoding: Annotated[Literal["native", "digits", "signs", "players", "mover"], AnyCase] = (
        "native"
    )
    """How a built-in board is shown: as observed; one plane of 0/1/2; one plane of ±1; a plane per
    player; or planes from the mover's side, transposed in Hex."""
    history: int = Field(default=1, ge=1, le=LONGEST_HISTORY)
    """Observations that the network sees, the current one included."""


class Weights(NamedTuple):
    """Everything that training changes in a network."""

    params: Any
    moments: Moments
    kept: Any = None  # AlphaGo's frozen policies, by name

    def of(self, name: str) -> "Weights":
        return self._replace(params=self.kept[name])


class Latent(NamedTuple):
    vector: Array  # [..., size]
    transposed: Any = None  # [...] where the encoding turns the board for one player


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
    num_actions: int
    has_dynamics: bool = True
    make_torso: Callable[[NetworkSettings], nn.Module] = built_in_torso
    encoding: BoardEncoding | None = None
    keeps_snapshots: int = 0  # AlphaGo: the number of earlier policies to play against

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

    def represent(self, weights: Weights, observation: Array) -> Latent:
        if self.settings.normalize_observations and self.encoding is None:
            observation = weights.moments.normalize(observation)
        leading = observation.shape[: observation.ndim - len(self.observation_shape)]
        return self._apply(weights, "represent", leading, observation)

    def dynamics(self, weights: Weights, state: Latent, action: Array) -> tuple[Latent, Array]:
        """(state, action) -> (next state, reward logits [..., bins])"""
        return self._apply(weights, "dynamics", action.shape, state, action)

    def predict(self, weights: Weights, state: Latent) -> tuple[Array, Array]:
        """state -> (policy logits [..., A], value logits [..., bins])"""
        return self._apply(weights, "predict", state.vector.shape[:-1], state)

    def evaluate(self, weights: Weights, state: Latent) -> tuple[Array, Array]:
        """state -> (policy logits [..., A], value [...])"""
        logits, value = self.predict(weights, state)
        return logits, self.support.decode(value)

    def assess(self, weights: Weights, observation: Array) -> tuple[Array, Array]:
        """observation -> (policy logits [..., A], value [...])"""
        return self.evaluate(weights, self.represent(weights, observation))


class _Functions(nn.Module):
    network: Network

    def setup(self) -> None:
        size = self.network.settings
        self.encoder = self.network.make_torso(size)
        self.transition, self.predictor = (ResidualMlp(size.width, size.blocks) for _ in range(2))
        self.first_state, self.state_change = nn.Dense(size.latent), nn.Dense(size.latent)
        self.reward, self.value = _head(size.value_bins), _head(size.value_bins)
        self.policy = _head(self.network.num_actions)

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
        return Latent(features, transposed)

    def dynamics(self, state: Latent, action: Array) -> tuple[Latent, Array]:
        chosen = self._turn(jax.nn.one_hot(action, self.network.num_actions), state)
        # Scaled so that the action weighs about as much as the whole state does.
        chosen *= self.network.settings.latent**0.5 / 2
        hidden = self.transition(jnp.concatenate([state.vector, chosen], -1))
        vector = _standardize(state.vector + self.state_change(hidden))
        return Latent(vector, jax.tree.map(jnp.logical_not, state.transposed)), self.reward(hidden)

    def predict(self, state: Latent) -> tuple[Array, Array]:
        hidden = self.predictor(state.vector) if self.network.has_dynamics else state.vector
        return self._turn(self.policy(hidden), state), self.value(hidden)

    def __call__(self, observation: Array) -> tuple[Array, Array]:
        """Runs every function that is in use, so that it gets parameters."""
        state = self.represent(observation)
        if self.network.has_dynamics:
            state, _ = self.dynamics(state, jnp.zeros(1, int))
        return self.predict(state)
