"""A cheap torso for boards, which counts small patterns wherever they are."""

from collections.abc import Iterable

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from muzero.networks.torsos import ResidualMlp, with_border

_REACH = 2
# Offsets (down, across) from a cell: along its row and column, and with its diagonal neighbours.
CROSS = tuple(sorted({x for d in range(-_REACH, _REACH + 1) for x in ((d, 0), (0, d))}))
_DIAMOND = (*CROSS, (-1, -1), (-1, 1), (1, -1), (1, 1))


def neighbours(x: Array, offsets: Iterable[tuple[int, int]]) -> Array:
    """[B, rows, columns, planes] -> [B, cells, offsets · planes], with 0 beyond the edge."""
    batch, rows, columns = x.shape[:3]
    padded = with_border(x, (_REACH, _REACH), (_REACH, _REACH))
    near = [padded[:, _REACH + r :, _REACH + c :][:, :rows, :columns] for r, c in offsets]
    return jnp.concatenate(near, -1).reshape(batch, rows * columns, -1)


class Cells(nn.Module):
    """Features of each cell's neighbourhood, pooled over the board, go to an MLP with the board.

    An MLP alone must learn a pattern, such as a box off its goal, anew at every cell.
    """

    width: int
    blocks: int
    channels: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = x.reshape(*x.shape[:3], -1)
        near = neighbours(x, _DIAMOND)
        cells = nn.Dense(self.channels)(near.reshape(-1, near.shape[-1])).reshape(
            *near.shape[:2], -1
        )
        cells = nn.relu(cells + self.param("places", nn.initializers.zeros, cells.shape[1:]) - 0.5)
        pooled = [cells.sum(1) / cells.shape[1] ** 0.5, 3 * cells.max(1), x.reshape(len(x), -1)]
        return ResidualMlp(self.width, self.blocks)(jnp.concatenate(pooled, -1))
