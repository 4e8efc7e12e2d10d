"""Torsos turn a batch of inputs [B, ...] into features [B, width]."""

import itertools
import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.types import Image
from muzero.networks.convolution import Conv3x3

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


class Flattened(nn.Module):
    """A torso that is shown each frame as one row of numbers."""

    torso: nn.Module
    frames: tuple[int, ...]  # the history's axis, if there is one

    def setup(self) -> None:
        nn.share_scope(self, self.torso)

    def __call__(self, x: Array) -> Array:
        return self.torso(x.reshape(len(x), -1, *self.frames))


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


class Windows(nn.Module):
    """A hidden layer on each row, column and 2×2 square of [B, rows, columns, ...], then an MLP.

    Windows of one shape share their layer. It is the n-tuple network of 2048 players, made smooth.
    """

    width: int
    blocks: int
    channels: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = x.reshape(*x.shape[:3], -1)
        rows, columns = x.shape[1:3]
        cells = np.arange(rows * columns).reshape(rows, columns)
        corners = (cells[:-1, :-1], cells[:-1, 1:], cells[1:, :-1], cells[1:, 1:])
        lines = [np.concatenate([cells, cells.T])] if rows == columns else [cells, cells.T]
        found = []
        for windows in (*lines, np.stack(corners, -1).reshape(-1, 4)):
            seen = x.reshape(len(x), rows * columns, -1)[:, windows]
            hidden = nn.Dense(self.channels)(seen.reshape(len(x) * len(windows), -1))
            found.append(nn.relu(hidden).reshape(len(x), -1))
        return ResidualMlp(self.width, self.blocks)(jnp.concatenate(found, -1))


def with_border(x: Array, rows: tuple[int, int], columns: tuple[int, int]) -> Array:
    """Zeros before and after axes 1 and 2. ONNX export cannot take `jnp.pad` of a batch."""
    for axis, sizes in ((1, rows), (2, columns)):
        before, after = (jnp.zeros((*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in sizes)
        x = jnp.concatenate([part for part in (before, x, after) if part.size], axis)
    return x


def patches(x: Array, side: int) -> Array:
    """[B, rows, columns, C] -> [B, rows / side, columns / side, side² · C], padded with zeros."""
    x = with_border(x, (0, -x.shape[1] % side), (0, -x.shape[2] % side))
    rows, columns = x.shape[1] // side, x.shape[2] // side
    squares = x.reshape(len(x), rows, side, columns, -1).swapaxes(2, 3)
    return squares.reshape(len(x), rows, columns, -1)


def image_cells(x: Array, image: Image, frames: int, channels: int) -> tuple[Array, Array, bool]:
    """Square patches that leave at most 12 × 12 cells, then a 3×3 convolution. Call it in a module.

    Gives the cells, the observation's other numbers [B, n], and whether patches were taken.
    """
    batch, ends = len(x), [image.start, image.start + math.prod(image.shape)]
    before, pixels, after = jnp.split(x.reshape(batch, -1, frames), ends, 1)
    x = pixels.reshape(batch, *image.shape, frames)
    x = jnp.moveaxis(x, 1, 3) if image.channels_first else x
    x = x.reshape(*x.shape[:3], -1)
    if (side := math.ceil(max(x.shape[1:3]) / _MOST_CELLS)) > 1:
        x = nn.relu(nn.Dense(channels)(patches(x, side)))
    others = jnp.concatenate([before, after], 1).reshape(batch, -1)
    return nn.relu(Conv3x3(channels)(x)), others, side > 1


class ImageEncoder(nn.Module):
    """`image_cells`, then a residual MLP. Numbers beside the image skip the convolution."""

    image: Image
    frames: int
    width: int
    blocks: int
    channels: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        cells, others, _ = image_cells(x, self.image, self.frames, self.channels)
        joined = jnp.concatenate([cells.reshape(len(x), -1), others], -1)
        return ResidualMlp(self.width, self.blocks)(joined)


class CellEmbedding(nn.Module):
    """[B, rows, columns, ...] -> [B, planes, rows, columns], by one linear map for all cells."""

    planes: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return jnp.moveaxis(nn.Dense(self.planes)(x.reshape(*x.shape[:3], -1)), 3, 1)


class GridReader(nn.Module):
    """A 5×5 convolution of flat planes, with each channel's maximum, then a residual MLP.

    The kernel is spread into one matrix over all cells, which on a small board is the fastest way.
    """

    grid: tuple[int, ...]
    channels: int
    width: int
    blocks: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        cells = math.prod(self.grid)
        planes, (row, column) = x.shape[1] // cells, np.indices(self.grid).reshape(2, cells)
        offsets = itertools.product(range(-2, 3), repeat=2)
        reaches = [(row[:, None] - row == a) & (column[:, None] - column == b) for a, b in offsets]
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (25 * planes, self.channels))
        bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        matrix = jnp.einsum(
            "sio,spc->pioc", np.array(reaches, np.float32), kernel.reshape(25, planes, -1)
        )
        if self.has_variable("prepared", "matrix"):
            matrix = self.get_variable("prepared", "matrix")
        elif self.is_mutable_collection("prepared"):
            self.put_variable("prepared", "matrix", matrix)
        found = nn.relu(x @ matrix.reshape(planes * cells, -1) + jnp.tile(bias, cells))
        # Scaled up, since a few maxima stand beside many cells.
        anywhere = 4 * found.reshape(-1, cells, self.channels).max(1)
        return ResidualMlp(self.width, self.blocks)(jnp.concatenate([found, anywhere], -1))
