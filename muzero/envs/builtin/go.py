"""Go with area scoring, in which every stone on the board is alive. No suicide, and simple ko."""

from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from muzero.core.env import Step
from muzero.envs.builtin.square import SquareGame, count, shifted

_SIDES = ((-1, 0), (1, 0), (0, -1), (0, 1))


class State(NamedTuple):
    mover: Array
    other: Array
    in_atari: Array  # the stones of chains that have one liberty
    ko: Array  # the cell that may not be retaken, if any
    last: Array  # the stone just placed, if any
    passed: Array
    ply: Array


def _beside(cells: Array) -> Array:
    return reduce(or_, (shifted(cells, *side) for side in _SIDES))


def _flood(start: Array, within: Array) -> Array:
    """The cells of `within` that are joined to `start` through it."""

    def spread(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        return (pair[0] | _beside(pair[0])) & within, pair[0]

    first = (start & within, jnp.zeros_like(start))
    return lax.while_loop(lambda pair: (pair[0] != pair[1]).any(), spread, first)[0]


class Go(SquareGame):
    """The game ends after two passes, or 2 · size² moves.

    A win pays 1. With a `margin`, that share of it is tanh(lead / (size² / 3)) instead.
    """

    rules = "Type a cell such as e5, or pass. Stones left on the board count as alive."

    def __init__(self, size: int = 9, komi: float = 7.5, margin: float = 0.0) -> None:
        super().__init__(size)
        self.komi, self.margin, self.max_steps = komi, margin, 2 * size**2

    def reset(self, key: Array) -> State:
        none = jnp.zeros(self.rows, jnp.uint32)
        return State(none, none, none, none, none, jnp.bool(False), jnp.int32(0))

    def lead(self, state: State, is_needed: Any = True) -> Array:
        """Black's points less White's. A region that both reach counts for both, and so cancels."""
        stones = jnp.stack([state.mover, state.other])
        own, other = count(_flood(stones * is_needed, stones | self.empty(*stones)))
        return (1 - 2 * (state.ply % 2)) * (own - other) - self.komi

    def step(self, state: State, action: Array, key: Array) -> Step:
        placed, passes = self.cell(action), action == self.passing
        captured = _flood(_beside(placed) & state.in_atari, state.other)
        own, other = state.mover | placed, state.other & ~captured
        # Liberties change only for the chains at the new stone, and those beside captured ones.
        starts = jnp.stack([placed, *(shifted(placed, *side) for side in _SIDES)])
        chains = _flood(starts, jnp.stack([own, other, other, other, other]))
        has_one = count(_beside(chains) & self.empty(own, other)) == 1
        freed = _flood(_beside(captured) & state.in_atari, own)
        in_atari = state.in_atari & ~reduce(or_, chains, captured | freed)
        in_atari = reduce(or_, chains * has_one[:, None], in_atari)
        is_ko = (count(captured) == 1) & (count(chains[0]) == 1) & has_one[0]
        after = State(other, own, in_atari, captured * is_ko, placed, passes, state.ply + 1)
        is_over = (passes & state.passed) | (after.ply >= self.max_steps)
        lead = (1 - 2 * (state.ply % 2)) * self.lead(after, is_over)
        graded = jnp.tanh(3 * lead / self.passing) - jnp.sign(lead)
        return Step(after, is_over * (jnp.sign(lead) + self.margin * graded), is_over - 1.0)

    def open_cells(self, state: State) -> Array:
        # A stone lives beside an empty cell, a chain of its own with room, or one that it captures.
        empty = self.empty(state.mover, state.other)
        gives_life = empty | (state.mover & ~state.in_atari) | (state.other & state.in_atari)
        return empty & _beside(gives_life) & ~state.ko

    def legal(self, state: State) -> Array:
        return jnp.append(self.grid(self.open_cells(state)), True)

    def legal_from(self, observation: np.ndarray) -> np.ndarray:
        return np.append(observation[..., 3] > 0, True)

    def planes(self, state: State) -> list[Any]:
        """Also each player's stones in atari, the last move, and whether that was a pass."""
        in_atari = [own & state.in_atari for own in (state.mover, state.other)]
        return [*super().planes(state), *in_atari, state.last, self.everywhere * state.passed]

    def state_from(self, observation: Array) -> State:
        mover, other, first, is_open, _, own, theirs, last, passed = self.planes_from(observation)
        ply = jnp.int32(first[0] == 0)
        state = State(mover, other, own | theirs, 0 * last, last, passed[0] > 0, ply)
        return state._replace(ko=self.open_cells(state) & ~is_open)

    def column_name(self, column: int) -> str:
        return "abcdefghjklmnopqrst"[column]

    def row_name(self, row: int) -> str:
        return str(self.rows - row)
