"""A model for boards whose pieces move along rows and columns, change, appear and vanish."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.networks.model import Model
from muzero.networks.torsos import Windows

_NEW_PIECES = 4
_TRAITS = 2


class _Sources(nn.Module):
    """For each cell of each line [lines, n, K, B], logits [lines, n, 2n + new, B] of its source."""

    hidden: int

    @nn.compact
    def __call__(self, lines: Array, action: Array) -> Array:
        (count, n, kinds, batch), lines = lines.shape, lax.stop_gradient(lines)
        alike = sum(lines[:, :, None, k] * lines[:, None, :, k] for k in range(kinds))
        pairs = jnp.moveaxis(jnp.reshape(alike, (count, -1, batch)), 2, 0)
        traits = nn.Dense(_TRAITS)(jnp.moveaxis(lines, 3, 0).reshape(-1, kinds))
        seen = jnp.concatenate([x.reshape(batch * count, -1) for x in (pairs, traits)], -1)
        own = nn.Dense(count * self.hidden, kernel_init=nn.initializers.zeros)(action)
        shift = nn.Dense(self.hidden)(4 * action)[:, None] + own.reshape(batch, count, -1)
        x = nn.relu(nn.Dense(self.hidden)(seen) + shift.reshape(batch * count, -1))
        x = nn.Dense(n * (2 * n + _NEW_PIECES))(nn.relu(nn.Dense(self.hidden)(x)))
        return x.reshape(batch, -1).T.reshape(count, n, -1, batch)


class LinesModel(Model):
    """The state is the board [B, rows, columns, K], with the odds of K kinds of piece in each cell.

    g fills each cell by attention: with a piece from its row or column, with what such a piece
    turns into, or with a new piece. Which of these, and what turns into what, is learned.
    """

    kinds: int
    width: int
    blocks: int
    channels: int

    def setup(self) -> None:
        start = nn.initializers.normal(0.1)
        self.along_rows, self.along_columns = _Sources(self.channels), _Sources(self.channels)
        self.becomes = self.param("becomes", start, (self.kinds, self.kinds))
        self.new = self.param("new", start, (_NEW_PIECES, self.kinds))
        self.events = nn.Dense(self.channels)
        self.predictor = Windows(self.width, self.blocks, self.channels)

    def represent(self, observation: Array) -> Array:
        return observation

    def dynamics(self, state: Array, action: Array) -> tuple[Array, Array]:
        # Scaled up, so that these few logits can become sharp as quickly as a layer's.
        becomes, new = jax.nn.softmax(10 * self.becomes), jax.nn.softmax(10 * self.new)
        # With the batch last, the sums over these short axes run on whole vectors.
        rows = jnp.moveaxis(state, 0, 3)
        columns = rows.swapaxes(0, 1)
        across, down = self.along_rows(rows, action), self.along_columns(columns, action)
        odds = jax.nn.softmax(jnp.concatenate([across, down.swapaxes(0, 1)], 2), 2)
        across, down = jnp.split(odds, [across.shape[2]], 2)

        def gathered(lines: Array, odds: Array) -> tuple[Any, ...]:
            n = lines.shape[1]
            moved, changed = (
                sum(odds[:, :, first + i, None] * lines[:, None, i] for i in range(n))
                for first in (0, n)
            )
            return moved, changed, odds[:, :, 2 * n :]

        both = zip(gathered(rows, across), gathered(columns, down.swapaxes(0, 1)), strict=True)
        moved, changed, fresh = (jnp.moveaxis(a + b.swapaxes(0, 1), 3, 0) for a, b in both)
        events = jnp.concatenate([changed, fresh], -1)
        made = events.reshape(-1, events.shape[-1]) @ jnp.concatenate([becomes, new])
        return moved + made.reshape(moved.shape), nn.relu(self.events(events.sum((1, 2))))

    def predict(self, state: Array) -> Array:
        return self.predictor(state)
