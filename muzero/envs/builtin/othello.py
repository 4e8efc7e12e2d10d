"""Othello. A player passes only if no move turns a stone."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.types import Step
from muzero.envs.builtin.board import SquareGame, shifted

_LINES = [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1) if down or across]


class State(NamedTuple):
    mover: Array  # [8, 8] bool
    other: Array
    ply: Array


def _run(start: Array, stones: Array, line: tuple[int, int]) -> Array:
    """The unbroken row of `stones` that follows each cell of `start` along a line."""
    found = shifted(start, *line, 0) & stones
    for _ in range(5):
        found |= shifted(found, *line, 0) & stones
    return found


class Othello(SquareGame):
    rules = "Type a cell such as d3, or pass if you have no move."

    def __init__(self) -> None:
        super().__init__(8)
        self.max_steps = 128

    def reset(self, key: Array) -> State:
        black, white = (jnp.asarray(np.isin(self.cell_numbers, x)) for x in ((28, 35), (27, 36)))
        return State(black, white, jnp.int32(0))

    def open_cells(self, state: State) -> Array:
        ends = [shifted(_run(state.mover, state.other, line), *line, 0) for line in _LINES]
        return jnp.stack(ends).any(0) & ~(state.mover | state.other)

    def step(self, state: State, action: Array, key: Array) -> Step:
        turned = placed = jnp.asarray(self.cell_numbers == action)
        for line in _LINES:
            run = _run(placed, state.other, line)
            turned |= run & (shifted(run, *line, 0) & state.mover).any()
        own, other = state.mover | turned, state.other & ~turned
        after = State(other, own, state.ply + 1)
        is_over = ~(self.open_cells(after) | self.open_cells(State(own, other, after.ply))).any()
        return Step(after, is_over * jnp.sign(1.0 * own.sum() - other.sum()), is_over - 1.0)

    def legal(self, state: State) -> Array:
        return jnp.append(cells := self.open_cells(state), ~cells.any())

    def legal_from(self, observation: np.ndarray) -> np.ndarray:
        return np.append(cells := observation[..., 3] > 0, not cells.any())

    def stones(self, state: State) -> tuple[Array, Array]:
        return state.mover, state.other

    def state_from(self, observation: Array) -> State:
        planes = observation > 0
        return State(planes[..., 0], planes[..., 1], 1 - jnp.int32(planes[0, 0, 2]))
