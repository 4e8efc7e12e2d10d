"""Torsos turn a batch of inputs [B, ...] into features [B, width]."""

import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from muzero.types import Image

_MOST_CELLS = 12


class ResidualMlp(nn.Module):
    """A hidden layer, then residual blocks."""

    width: int
    blocks: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = nn.Dense(self.width)(x.reshape(x.shape[0], -1))
        for _ in range(self.blocks):
            inner = nn.Dense(self.width)(nn.relu(nn.LayerNorm()(x)))
            x += nn.Dense(self.width, kernel_init=nn.initializers.zeros)(nn.relu(inner))
        return nn.relu(x)


class Conv3x3(nn.Module):
    """A convolution as one matrix product. On a CPU, XLA's own is far slower to differentiate."""

    channels: int
    kernel_init: Any = nn.initializers.lecun_normal()

    @nn.compact
    def __call__(self, x: Array) -> Array:
        rows, columns = x.shape[1:3]
        padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        shifts = [padded[:, r : r + rows, c : c + columns] for r in range(3) for c in range(3)]
        patches = jnp.concatenate(shifts, -1)
        flat = patches.reshape(-1, patches.shape[-1])
        return nn.Dense(self.channels, kernel_init=self.kernel_init)(flat).reshape(*x.shape[:3], -1)


class ResNet(nn.Module):
    """Residual blocks of 3×3 convolutions on [B, rows, columns, ...], then a hidden layer."""

    width: int
    blocks: int
    channels: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = Conv3x3(self.channels)(x.reshape(*x.shape[:3], -1))
        for _ in range(self.blocks):
            inner = Conv3x3(self.channels)(nn.relu(nn.LayerNorm()(x)))
            x += Conv3x3(self.channels, kernel_init=nn.initializers.zeros)(nn.relu(inner))
        x = nn.relu(nn.Dense(min(self.channels, 8))(nn.relu(x)))
        return nn.relu(nn.Dense(self.width)(x.reshape(x.shape[0], -1)))


class ImageEncoder(nn.Module):
    """Square patches that leave at most 12 × 12 cells, a 3×3 convolution, then a residual MLP.

    Inputs are [B, pixels and then any other numbers, frames]. The others skip the convolution.
    """

    image: Image
    frames: int
    width: int
    blocks: int
    channels: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        batch, shape = len(x), self.image.shape
        pixels, others = jnp.split(x.reshape(batch, -1, self.frames), [math.prod(shape)], 1)
        x = pixels.reshape(batch, *shape, self.frames) / self.image.brightest
        x = jnp.moveaxis(x, 1, 3) if self.image.channels_first else x
        x = x.reshape(*x.shape[:3], -1)
        if (side := math.ceil(max(x.shape[1:3]) / _MOST_CELLS)) > 1:
            x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % side), (0, -x.shape[2] % side), (0, 0)))
            rows, columns = x.shape[1] // side, x.shape[2] // side
            patches = x.reshape(batch, rows, side, columns, -1).swapaxes(2, 3)
            x = nn.relu(nn.Dense(self.channels)(patches.reshape(batch, rows, columns, -1)))
        x = nn.relu(Conv3x3(self.channels)(x))
        joined = jnp.concatenate([x.reshape(batch, -1), others.reshape(batch, -1)], -1)
        return ResidualMlp(self.width, self.blocks)(joined)
