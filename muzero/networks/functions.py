"""The layers behind a `Network`, on one batch axis."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from muzero.networks.torsos import CellEmbedding, GridReader, ImageEncoder, ResidualMlp

if TYPE_CHECKING:
    from muzero.networks.network import Network


class Prefix(NamedTuple):
    """The value prefix since it last started afresh."""

    memory: tuple[Array, Array]  # [..., size] the LSTM's
    total: Array  # [...] of the rewards
    steps: Array  # [...]


class Latent(NamedTuple):
    vector: Array  # [..., size]
    transposed: Any = None  # [...] where the encoding turns the board for one player
    prefix: Prefix | None = None
    features: Any = None  # [..., width] of a grid: what its reward, policy and value are read from


def _head(size: int) -> nn.Dense:
    # From zero, so that the first policy is uniform and the first values are 0.
    return nn.Dense(size, kernel_init=nn.initializers.zeros)


def _standardize(x: Array) -> Array:
    return jax.nn.standardize(x, epsilon=1e-5)


class Functions(nn.Module):
    network: "Network"

    def setup(self) -> None:
        size = self.network.settings
        self.encoder: nn.Module
        self.predictor: nn.Module
        if self._is_grid:
            grid = self.network.observation_shape[:2]
            self.encoder = CellEmbedding(size.cell_size)
            self.transition = ResidualMlp(size.width, 0)
            self.predictor = GridReader(grid, size.channels, size.width, size.blocks)
            self.state_change = _head(self.network.state_size)
        else:
            if image := self.network.image:
                self.encoder = ImageEncoder(
                    image, size.history, size.width, size.blocks, size.channels
                )
            else:
                self.encoder = self.network.make_torso(size)
            self.transition, self.predictor = (
                ResidualMlp(size.width, size.blocks) for _ in range(2)
            )
            self.first_state, self.state_change = nn.Dense(size.latent), nn.Dense(size.latent)
        self.reward, self.value = _head(size.value_bins), _head(size.value_bins)
        self.policy = _head(self.network.distribution.size)
        self.summing = nn.OptimizedLSTMCell(
            size.width if self._is_grid else size.latent,
            recurrent_kernel_init=nn.initializers.lecun_normal(),
        )

    def _turn(self, by_action: Array, state: Latent) -> Array:
        if self.network.encoding is None or state.transposed is None:
            return by_action
        return self.network.encoding.turn(by_action, state.transposed)

    @property
    def _is_grid(self) -> bool:
        return self.network.settings.layout == "grid"

    def _from_the_other_side(self, vector: Array, transposes: bool) -> Array:
        """A grid's first half of planes is for the mover. Sparing the dynamics this turn helps."""
        planes = vector.reshape(len(vector), -1, *self.network.observation_shape[:2])
        planes = jnp.roll(planes, planes.shape[1] // 2, 1)
        return (planes.swapaxes(2, 3) if transposes else planes).reshape(vector.shape)

    def represent(self, observation: Array) -> Latent:
        encoding, size = self.network.encoding, self.network.settings
        planes, transposed = encoding.planes(observation) if encoding else (observation, None)
        vector, prefix = self.encoder(planes).reshape(planes.shape[0], -1), None
        if self.network.has_dynamics:
            vector = _standardize(vector if self._is_grid else self.first_state(vector))
        if self.network.prefix_steps:
            blank = jnp.zeros((len(vector), size.width if self._is_grid else size.latent))
            prefix = Prefix((blank, blank), blank[:, 0], blank[:, 0].astype(int))
        return Latent(vector, transposed, prefix, self.predictor(vector) if self._is_grid else None)

    def dynamics(self, state: Latent, action: Array) -> tuple[Latent, Array]:
        network = self.network
        chosen = self._turn(network.actions.features(action), state)
        # Scaled so that the action weighs about as much as the whole state does.
        chosen *= (network.state_size / math.prod(network.actions.shape)) ** 0.5 / 2
        hidden = self.transition(jnp.concatenate([state.vector, chosen], -1))
        vector, features = _standardize(state.vector + self.state_change(hidden)), None
        if self._is_grid:
            if network.flips_sides:
                vector = self._from_the_other_side(vector, state.transposed is not None)
            # A win is a pattern on the board reached, so its reward is read where patterns are.
            hidden = features = self.predictor(vector)
        prefix = state.prefix
        if prefix is not None:
            goes_on = prefix.steps < network.prefix_steps
            prefix = jax.tree.map(lambda x: (x.T * goes_on).T, prefix)
            memory, earlier = self.summing(prefix.memory, hidden)
            # Through the LSTM alone, the newest reward is learned much more slowly.
            hidden = jnp.concatenate([hidden, earlier], -1)
            prefix = Prefix(memory, prefix.total, prefix.steps + 1)
        transposed = jax.tree.map(jnp.logical_not, state.transposed)
        return Latent(vector, transposed, prefix, features), self.reward(hidden)

    def predict(self, state: Latent) -> tuple[Array, Array]:
        hidden = state.features
        if hidden is None:
            hidden = self.predictor(state.vector) if self.network.has_dynamics else state.vector
        outputs = self.network.distribution.from_raw(self.policy(hidden))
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
