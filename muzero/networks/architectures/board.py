"""A torso for boards, on which every cell sees every other at each layer.

Arrays are [channels, cells, B]. Each layer is then a matrix product, with no transposition.
"""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from muzero.networks.model import TorsoModel

_FLAT_CHANNELS = 8


class Pointwise(nn.Module):
    """One linear map for all cells."""

    channels: int
    kernel_init: Any = nn.initializers.lecun_normal()

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", self.kernel_init, (len(x), self.channels))
        bias = self.param("bias", nn.initializers.zeros, (self.channels, 1, 1))
        return (kernel.T @ x.reshape(len(x), -1)).reshape(self.channels, *x.shape[1:]) + bias


class Depthwise(nn.Module):
    """A convolution of each channel alone, as wide as the board: y(p) = Σ w(p − q) · x(q).

    w(d) is a parameter times 1 / (2 + 2·|d|²), so near cells count most and learn fastest. With a
    `reach`, offsets beyond it share the outermost parameter.
    """

    rows: int
    columns: int
    reach: int = 0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        down, across = (np.arange(1 - n, n) for n in (self.rows, self.columns))
        shape = (2 * self.reach + 1,) * 2 if self.reach else (len(down), len(across))
        kernel = self.param("kernel", nn.initializers.normal(1), (len(x), *shape))
        if self.has_variable("prepared", "matrix"):
            return self.get_variable("prepared", "matrix") @ x
        if reach := self.reach:
            rows, columns = (d.clip(-reach, reach) + reach for d in (down, across))
            kernel = kernel[:, rows][:, :, columns]
        kernel /= np.float32(2 + 2 * (down[:, None] ** 2 + across**2))
        # In two steps, since one einsum ends in a transposition that XLA repeats at each use.
        places = np.arange(self.columns)
        apart = np.eye(len(across), dtype=np.float32)[places[:, None] - places + self.columns - 1]
        by_row = jnp.einsum("cab,klb->ckal", kernel[:, ::-1], apart)
        matrix = jnp.stack([by_row[:, :, i : i + self.rows] for i in range(self.rows)[::-1]], 1)
        matrix = matrix.reshape(len(x), x.shape[1], x.shape[1])
        if self.is_mutable_collection("prepared"):
            self.put_variable("prepared", "matrix", matrix)
        return matrix @ x


class BoardTorso(nn.Module):
    """Residual blocks of a `Depthwise` and two `Pointwise` layers, on [B, rows, columns, ...].

    With `by_cell` it gives the cells [B, cells, channels], and features [B, width] of their mean
    and maximum. Otherwise it gives features of the flattened board. With a `reach`, no parameter
    belongs to a place, and each move that is `off_board` gets a cell made of those features.
    """

    width: int
    blocks: int
    channels: int
    by_cell: bool = False
    reach: int = 0
    off_board: int = 0

    @nn.compact
    def __call__(self, x: Array) -> Any:
        batch, rows, columns = x.shape[:3]
        x = Pointwise(self.channels)(x.reshape(batch, rows * columns, -1).T)
        if not self.reach:
            x += self.param("places", nn.initializers.normal(0.3), (*x.shape[:2], 1))
        for _ in range(self.blocks):
            inner = nn.relu(Pointwise(2 * self.channels)(Depthwise(rows, columns, self.reach)(x)))
            x += Pointwise(self.channels, nn.initializers.zeros)(inner)
        # No ReLU from here on: at a high learning rate, all of so few units can die.
        x *= lax.rsqrt((x**2).mean(0) + 1e-6)
        if self.by_cell:
            pooled = jnp.concatenate([x.mean(1), x.max(1)])
            cells, features = x.T, nn.silu(nn.Dense(self.width)(pooled.T))
            if self.off_board:
                others = nn.DenseGeneral((self.off_board, self.channels))(features)
                cells = jnp.concatenate([cells, others], 1)
            return cells, features
        flat = nn.silu(Pointwise(_FLAT_CHANNELS)(x)).reshape(-1, batch)
        return nn.silu(nn.Dense(self.width)(flat.T))


class CellModel(TorsoModel):
    """Where action i is cell i: each logit is read off its own cell."""

    def represent(self, observation: Array) -> Any:
        return self.encoder(observation)
