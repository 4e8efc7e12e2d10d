"""A convolutional model for images, whose state keeps its rows and columns."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.types import Image
from muzero.networks.convolution import Conv3x3
from muzero.networks.model import Model
from muzero.networks.torsos import image_cells, patches

_READ_CHANNELS = 8


def _standardize(x: Array) -> Array:
    return jax.nn.standardize(x, (1, 2, 3), epsilon=1e-5)


class _Blocks(nn.Module):
    count: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for _ in range(self.count):
            inner = Conv3x3(x.shape[-1])(nn.relu(nn.LayerNorm()(x)))
            x += Conv3x3(x.shape[-1], kernel_init=nn.initializers.zeros)(nn.relu(inner))
        return x


class _Encoder(nn.Module):
    """An image too large for 12 × 12 cells ends as 6 × 6. Other numbers go to every cell."""

    image: Image
    frames: int
    channels: int
    blocks: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x, others, is_shrunk = image_cells(x, self.image, self.frames, self.channels)
        x = nn.Dense(self.channels)(patches(x, 2) if is_shrunk else x)
        if others.size:
            x += nn.Dense(self.channels)(others)[:, None, None]
        return _Blocks(self.blocks)(x)


class _Reader(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = nn.relu(nn.Dense(_READ_CHANNELS)(x))
        return nn.relu(nn.Dense(self.width)(x.reshape(len(x), -1)))


class SpatialModel(Model):
    """The state is [B, rows, columns, channels]. An action shifts each channel, in every cell."""

    image: Image
    frames: int
    channels: int
    blocks: int
    width: int

    def setup(self) -> None:
        self.encoder = _Encoder(self.image, self.frames, self.channels, self.blocks)
        self.action_shift = nn.Dense(self.channels)
        self.transition = Conv3x3(self.channels)
        self.transition_blocks = _Blocks(self.blocks)
        self.state_change = nn.Dense(self.channels)
        self.reward_reader, self.predictor = _Reader(self.width), _Reader(self.width)

    def represent(self, observation: Array) -> Array:
        return _standardize(self.encoder(observation))

    def dynamics(self, state: Array, action: Array) -> tuple[Array, Array]:
        hidden = self.transition(state) + self.action_shift(action)[:, None, None]
        hidden = jnp.maximum(self.transition_blocks(hidden), 0)
        return _standardize(state + self.state_change(hidden)), self.reward_reader(hidden)

    def predict(self, state: Array) -> Array:
        return self.predictor(state)
