"""Tic-tac-toe. Cell 3 · row + column is that bit of a player's word."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.env import Step
from muzero.envs.builtin.board import BoardGame, after_move, bit, word

_LINES = np.array([0o007, 0o070, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124], np.uint32)
_LINES_THROUGH = np.array([3, 2, 3, 2, 4, 2, 3, 2, 3], np.float32)


class State(NamedTuple):
    mover: Array
    other: Array
    ply: Array


class TicTacToe(BoardGame):
    num_actions = max_steps = 9
    rows = columns = 3
    rules = "X starts. Three in a row wins. Type a cell, such as b2."

    def reset(self, key: Array) -> State:
        return State(jnp.uint32(0), jnp.uint32(0), jnp.int32(0))

    def step(self, state: State, action: Array, key: Array) -> Step:
        mine = state.mover | jnp.uint32(1) << action.astype(jnp.uint32)
        won = (mine & _LINES == _LINES).any()
        return after_move(State(state.other, mine, state.ply + 1), won, state.ply == 8)

    def legal(self, state: State) -> Array:
        return ~bit(state.mover | state.other, jnp.arange(9))

    def stones(self, state: State) -> tuple[Array, Array]:
        cells = jnp.arange(9).reshape(3, 3)
        return bit(state.mover, cells), bit(state.other, cells)

    def from_stones(self, mover: Array, other: Array, ply: Array) -> State:
        return State(word(mover, self.cell_numbers), word(other, self.cell_numbers), ply)

    def symmetries(self) -> tuple[np.ndarray, np.ndarray]:
        grid = self.cell_numbers
        cells = np.array([np.rot90(g, turns).ravel() for g in (grid, grid.T) for turns in range(4)])
        return cells, cells

    def move_order(self, state: State) -> Array:
        return jnp.asarray(_LINES_THROUGH)

    def key(self, state: State) -> Array:
        return jnp.stack([state.mover, state.other])
