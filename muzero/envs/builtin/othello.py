"""Othello. A player passes only if no move turns a stone."""

from functools import reduce
from operator import or_
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.env import Step
from muzero.envs.builtin.square import SquareGame, count, shifted

_LINES = [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1) if down or across]


class State(NamedTuple):
    mover: Array
    other: Array
    ply: Array


def _run(start: Array, stones: Array, line: tuple[int, int]) -> Array:
    """The unbroken row of `stones` that follows each cell of `start` along a line."""
    found = shifted(start, *line) & stones
    for _ in range(5):
        found |= shifted(found, *line) & stones
    return found


class Othello(SquareGame):
    rules = "Type a cell such as d3, or pass if you have no move."

    def __init__(self) -> None:
        super().__init__(8)
        self.max_steps = 128

    def reset(self, key: Array) -> State:
        black, white = self.cell(28) | self.cell(35), self.cell(27) | self.cell(36)
        return State(black, white, jnp.int32(0))

    def open_cells(self, state: State) -> Array:
        ends = (shifted(_run(state.mover, state.other, line), *line) for line in _LINES)
        return reduce(or_, ends) & self.empty(state.mover, state.other)

    def step(self, state: State, action: Array, key: Array) -> Step:
        turned = placed = self.cell(action)
        for line in _LINES:
            run = _run(placed, state.other, line)
            turned |= run * (shifted(run, *line) & state.mover).any()
        own, other = state.mover | turned, state.other & ~turned
        after = State(other, own, state.ply + 1)
        is_over = ~(self.open_cells(after) | self.open_cells(State(own, other, after.ply))).any()
        return Step(after, is_over * jnp.sign(1.0 * count(own) - count(other)), is_over - 1.0)

    def legal(self, state: State) -> Array:
        return jnp.append(cells := self.grid(self.open_cells(state)), ~cells.any())

    def legal_from(self, observation: np.ndarray) -> np.ndarray:
        return np.append(cells := observation[..., 3] > 0, not cells.any())

    def state_from(self, observation: Array) -> State:
        mover, other, is_first, *_ = self.planes_from(observation)
        return State(mover, other, jnp.int32(is_first[0] == 0))
