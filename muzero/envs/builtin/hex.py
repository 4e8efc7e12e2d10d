"""Hex. The first player joins top to bottom, the second left to right.

A player's stones are one uint32 per row, with bit c for column c.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from muzero.core.env import Step
from muzero.core.errors import UserError
from muzero.core.kernel import random_below, random_word, read, scramble, write
from muzero.envs.builtin.board import BoardGame, after_move, bit, word

SIZES = range(2, 14)


class State(NamedTuple):
    first: Array  # [size]
    second: Array  # [size]
    ply: Array


def _connects(stones: Array, start: Array, goal: Array) -> Array:
    """Whether a chain of `stones` joins a cell of `start` to a cell of `goal`."""

    def spread(flood: tuple[Array, Array]) -> tuple[Array, Array]:
        wet, _ = flood
        padded = jnp.pad(wet, 1)
        above, below = padded[:-2], padded[2:]
        wider = stones & (wet | above | below | (wet | above) >> 1 | (wet | below) << 1)
        return wider, (wider != wet).any()

    wet, _ = lax.while_loop(lambda flood: flood[1], spread, (stones & start, jnp.bool(True)))
    return (wet & goal != 0).any()


class Hex(BoardGame):
    """With `swap`, the second move may instead take over the first stone, mirrored."""

    slanted = True
    rules = "X starts, and joins top to bottom; O joins left to right. Type a cell, such as b2."

    def __init__(self, size: int = 5, swap: bool = False) -> None:
        if size not in SIZES:
            raise UserError(f"Hex takes sizes {SIZES[0]} to {SIZES[-1]}, not {size}")
        self.size = self.rows = self.columns = size
        self.swap, self.cells = swap, size * size
        self.num_actions = self.max_steps = self.cells + swap
        self.row, self.column = np.divmod(np.arange(self.cells, dtype=np.int32), size)
        self.full_row = np.uint32(2**size - 1)
        self.top, self.bottom = np.eye(size, dtype=np.uint32)[[0, -1]] * self.full_row

    def reset(self, key: Array) -> State:
        empty = jnp.zeros(self.size, jnp.uint32)
        return State(empty, empty, jnp.int32(0))

    def step(self, state: State, action: Array, key: Array) -> Step:
        size, rows = self.size, jnp.arange(self.size, dtype=jnp.uint32)
        cell = action.astype(jnp.uint32)
        stone = jnp.where(rows == cell // size, jnp.uint32(1) << cell % size, 0)
        is_first = state.ply & 1 == 0
        first = state.first | jnp.where(is_first, stone, 0)
        second = state.second | jnp.where(is_first, 0, stone)
        if self.swap:
            mirrored = ((state.first >> rows[:, None] & 1) << rows).sum(1, dtype=jnp.uint32)
            first = jnp.where(action == self.cells, 0, first)
            second = jnp.where(action == self.cells, mirrored, second)
        won = _connects(
            jnp.where(is_first, first, second),
            jnp.where(is_first, self.top, 1),
            jnp.where(is_first, self.bottom, 1 << size - 1),
        )
        return after_move(State(first, second, state.ply + 1), won, False)

    def _cells(self, rows: Array) -> Array:
        return bit(rows[:, None], jnp.arange(self.size))

    def legal(self, state: State) -> Array:
        empty = ~self._cells(state.first | state.second).ravel()
        return jnp.append(empty, state.ply == 1) if self.swap else empty

    def stones(self, state: State) -> tuple[Array, Array]:
        is_first = state.ply % 2 == 0
        mover = jnp.where(is_first, state.first, state.second)
        return self._cells(mover), self._cells(state.first ^ state.second ^ mover)

    def from_stones(self, mover: Array, other: Array, ply: Array) -> State:
        mine, theirs = (word(stones, np.arange(self.size), axis=1) for stones in (mover, other))
        is_first = ply % 2 == 0
        return State(jnp.where(is_first, mine, theirs), jnp.where(is_first, theirs, mine), ply)

    def _actions(self, grid: np.ndarray) -> list[int]:
        return [*grid.ravel().tolist(), *[self.cells] * self.swap]

    def symmetries(self) -> tuple[np.ndarray, np.ndarray]:
        actions = np.array([self._actions(np.rot90(self.cell_numbers, turns)) for turns in (0, 2)])
        return actions[:, : self.cells], actions

    def transposed_actions(self) -> tuple[int, ...]:
        """Transposing the board gives each player the other's goal."""
        return tuple(self._actions(self.cell_numbers.T))

    def move_order(self, state: State) -> Array:
        """From the centre outwards."""
        down, across = self.row - (self.size - 1) / 2, self.column - (self.size - 1) / 2
        distance = down**2 + across**2 + down * across
        return -jnp.asarray(np.append(distance, [0] * self.swap), jnp.float32)

    def key(self, state: State) -> Array:
        """A 64-bit hash."""
        words = jnp.stack([state.ply.astype(jnp.uint32), jnp.uint32(0x5BD1E995)])
        for row in state.first | state.second << 16:
            low = scramble(words[0] + row)
            words = jnp.stack([scramble(words[1] ^ low), low + row * 31])
        return words

    def score_bounds(self, state: State) -> tuple[Array, Array]:
        return jnp.int32(-1), jnp.int32(1)

    def playout(self, state: State, seed: Array) -> Array:
        """A full board has the same winner as the game, so deal out the empty cells. No swap."""
        empty = ~(state.first | state.second) & self.full_row
        is_first = state.ply & 1 == 0
        left = lax.population_count(empty).sum().astype(jnp.int32)

        def deal_row(row: Array, deal: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            def deal_cell(cells: tuple[Array, ...]) -> tuple[Array, ...]:
                # Taking each with chance owed / left makes every subset equally likely.
                rest, stones, owed, left = cells
                taken = random_below(random_word(seed, left), left) < owed
                lowest = rest & -rest
                return rest ^ lowest, stones | lowest * taken, owed - taken, left - 1

            first, owed, left = deal
            start: tuple[Array, ...] = (read(empty, row), read(first, row), owed, left)
            _, stones, owed, left = lax.while_loop(lambda cells: cells[0] != 0, deal_cell, start)
            return write(first, stones, row), owed, left

        first, _, _ = lax.fori_loop(
            0, self.size, deal_row, (state.first, left + is_first >> 1, left)
        )
        first_wins = _connects(first, jnp.asarray(self.top), jnp.asarray(self.bottom))
        return jnp.where(first_wins == is_first, 1.0, -1.0)

    def action_name(self, action: int) -> str:
        return "swap" if action == self.cells else super().action_name(action)
