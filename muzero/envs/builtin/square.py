"""What Go and Othello share. A set of cells is [..., size] uint32: a word for each row."""

from abc import abstractmethod
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from muzero.envs.builtin.board import BoardGame, bit, word


def shifted(cells: Array, down: int, across: int) -> Array:
    """The cells that have one of `cells` beside them in that direction. Some are off the board."""
    edges = [(0, 0, 0)] * (cells.ndim - 1) + [(-down, down, 0)]
    rows = lax.pad(cells, jnp.uint32(0), edges)
    return rows >> across if across >= 0 else rows << -across


def count(cells: Array) -> Array:
    return lax.population_count(cells).sum(-1).astype(jnp.int32)


class SquareGame(BoardGame):
    """Black and White on a square board. The last action is a pass.

    A state has the sets `mover` and `other`.
    """

    player_names = ("black X", "white O")
    colours, background = ("#d3b177", "#222222", "#ffffff"), "#e3c48f"

    def __init__(self, size: int) -> None:
        self.rows = self.columns = size
        self.passing, self.num_actions = size**2, size**2 + 1
        self.everywhere = np.full(size, 2**size - 1, np.uint32)

    def cell(self, action: Any) -> Array:
        """As a set, which is empty for a pass."""
        row, column = divmod(jnp.asarray(action).astype(jnp.uint32), self.rows)
        return (np.arange(self.rows) == row).astype(jnp.uint32) << column

    def empty(self, mover: Array, other: Array) -> Array:
        return ~(mover | other) & self.everywhere

    def grid(self, cells: Array) -> Array:
        """[size] -> [size, size] bool"""
        return bit(cells[:, None], np.arange(self.rows))

    def stones(self, state: Any) -> tuple[Array, Array]:
        return self.grid(state.mover), self.grid(state.other)

    @abstractmethod
    def open_cells(self, state: Any) -> Array:
        """Where the mover may play."""

    def planes(self, state: Any) -> list[Any]:
        """The usual three, the open cells, and the whole board."""
        is_first = self.everywhere * (state.ply % 2 == 0)
        return [state.mover, state.other, is_first, self.open_cells(state), self.everywhere]

    def observe(self, state: Any) -> Array:
        planes = jnp.stack(self.planes(state), -1)
        return bit(planes[:, None], np.arange(self.rows)[:, None]).astype(jnp.float32)

    def planes_from(self, observation: Array) -> Array:
        return word(observation > 0, np.arange(self.rows)[:, None], 1).T

    def symmetries(self) -> tuple[np.ndarray, np.ndarray]:
        grid = self.cell_numbers
        cells = np.stack([np.rot90(x, k).ravel() for x in (grid, grid.T) for k in range(4)])
        return cells, np.pad(cells, ((0, 0), (0, 1)), constant_values=self.passing)

    def action_name(self, action: int) -> str:
        return "pass" if action == self.passing else super().action_name(action)
