"""Connect Four on bitboards. Cell (column, height) is bit 7 · column + height.

The seventh bit of each column stays empty, so that no line wraps from one column into the next.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from muzero.core.env import Step
from muzero.core.kernel import random_below, random_word
from muzero.envs.builtin.board import BoardGame, after_move, bit, word

_CELLS = 42
_SPLIT = 28
_LEFT_WORD = 2**_SPLIT - 1
_SIDEWAYS = (7, 6, 8)  # bit distances along a row and the two diagonals
# For each cell of the picture, top row first: its word, and its bit in that word.
_IS_LEFT = np.broadcast_to(np.arange(7) < 4, (6, 7))
_PLACE = 7 * (np.arange(7) % 4) + np.arange(5, -1, -1)[:, None]


class Bits(NamedTuple):
    """49 bits as two uint32, since uint64 needs a global JAX setting: columns 1–4, then 5–7."""

    left: Any
    right: Any

    @classmethod
    def of(cls, number: int) -> "Bits":
        return cls(np.uint32(number & _LEFT_WORD), np.uint32(number >> _SPLIT))

    def __and__(self, other: "Bits") -> "Bits":
        return Bits(self.left & other.left, self.right & other.right)

    def __or__(self, other: "Bits") -> "Bits":
        return Bits(self.left | other.left, self.right | other.right)

    def __invert__(self) -> "Bits":
        return Bits(~self.left, ~self.right)

    def __lshift__(self, n: int) -> "Bits":
        return Bits(self.left << n & _LEFT_WORD, self.right << n | self.left >> _SPLIT - n)

    def __rshift__(self, n: int) -> "Bits":
        return Bits(self.left >> n | self.right << _SPLIT - n & _LEFT_WORD, self.right >> n)

    def plus(self, other: "Bits") -> "Bits":
        """Addition, for sums whose carries stay within a column."""
        return Bits(self.left + other.left, self.right + other.right)

    def any(self) -> Array:
        return self.left | self.right != 0

    def ones(self) -> Array:
        return (lax.population_count(self.left) + lax.population_count(self.right)).astype(int)


_BOTTOM_ROW = sum(1 << 7 * column for column in range(7))
_BOTTOM, _BOARD, _CENTRE = Bits.of(_BOTTOM_ROW), Bits.of(63 * _BOTTOM_ROW), Bits.of(63 << 21)


class State(NamedTuple):
    mover: Bits
    taken: Bits
    ply: Array

    @property
    def other(self) -> Bits:
        return self.taken & ~self.mover

    @property
    def playable(self) -> Bits:
        return self.taken.plus(_BOTTOM) & _BOARD


def _column(column: Array) -> Bits:
    cells = jnp.uint32(63) << (7 * (column & 3)).astype(jnp.uint32)
    return Bits(jnp.where(column < 4, cells, 0), jnp.where(column < 4, 0, cells))


def _has_four(stones: Bits) -> Array:
    fours = Bits.of(0)
    for n in (1, *_SIDEWAYS):
        pairs = stones & stones >> n
        fours |= pairs & pairs >> 2 * n
    return fours.any()


def _threats(stones: Bits, taken: Bits) -> Bits:
    """The empty cells that would complete a line of `stones`."""
    cells = stones << 1 & stones << 2 & stones << 3
    for n in _SIDEWAYS:
        before, after = stones << n, stones >> n
        cells |= before & stones << 2 * n & (after | stones << 3 * n)
        cells |= after & stones >> 2 * n & (before | stones >> 3 * n)
    return cells & _BOARD & ~taken


def _safe_moves(state: State) -> Bits:
    """The moves after which the opponent cannot win at once."""
    danger = _threats(state.other, state.taken)
    forced = state.playable & danger
    count = forced.ones()
    moves = jax.tree.map(
        lambda block, free: jnp.where(count == 0, free, jnp.where(count == 1, block, 0)),
        forced,
        state.playable,
    )
    return moves & ~(danger >> 1)


class ConnectFour(BoardGame):
    num_actions = columns = 7
    rows = 6
    max_steps = _CELLS
    names_rows = False
    rules = "X starts. Four in a row wins. Type a column, 1 to 7."

    def reset(self, key: Array) -> State:
        empty = Bits(jnp.uint32(0), jnp.uint32(0))
        return State(empty, empty, jnp.int32(0))

    def step(self, state: State, action: Array, key: Array) -> Step:
        stone = state.playable & _column(action)
        after = State(state.other, state.taken | stone, state.ply + 1)
        return after_move(after, _has_four(state.mover | stone), after.ply == _CELLS)

    def legal(self, state: State) -> Array:
        return (state.playable & _column(jnp.arange(7))).any()

    def stones(self, state: State) -> tuple[Array, Array]:
        def grid(bits: Bits) -> Array:
            return bit(jnp.where(_IS_LEFT, bits.left, bits.right), _PLACE)

        return grid(state.mover), grid(state.other)

    def from_stones(self, mover: Array, other: Array, ply: Array) -> State:
        def bits(stones: Array) -> Bits:
            return Bits(word(stones & _IS_LEFT, _PLACE), word(stones & ~_IS_LEFT, _PLACE))

        return State(bits(mover), bits(mover | other), ply)

    def symmetries(self) -> tuple[np.ndarray, np.ndarray]:
        cells = np.array([self.cell_numbers.ravel(), self.cell_numbers[:, ::-1].ravel()])
        return cells, cells[:, :7]

    def heuristic(self, state: State) -> Array:
        """The lead in threats and in centre stones, squashed to stay below any win."""

        def assets(stones: Bits) -> Array:
            return 3 * _threats(stones, state.taken).ones() + (stones & _CENTRE).ones()

        lead = assets(state.mover) - assets(state.other)
        return lead / (jnp.abs(lead) + 10)

    def move_order(self, state: State) -> Array:
        """Wins, then safe moves by the threats they leave, then by nearness to the centre."""
        # Eight columns fill a vector register, and seven would be worked one at a time.
        columns = jnp.arange(8)
        stone = state.playable & _column(columns)
        wins = (stone & _threats(state.mover, state.taken)).any()
        safe = (stone & _safe_moves(state)).any()
        made = _threats(state.mover | stone, state.taken | stone).ones()
        order = 1000 * wins + 500 * safe + 4 * made - jnp.abs(columns - 3)
        return lax.optimization_barrier(order.astype(jnp.float32))[:7]

    def key(self, state: State) -> Array:
        return jnp.stack(state.mover.plus(state.taken))

    def score(self, step: Step) -> Array:
        """22 less the stones that the winner has played."""
        return step.reward * (22 - (step.state.ply + 1 >> 1))

    def score_bounds(self, state: State) -> tuple[Array, Array]:
        left = _CELLS - state.ply
        win_now, loss_next = left + 1 >> 1, -(left >> 1)
        wins = (state.playable & _threats(state.mover, state.taken)).any()
        safe = _safe_moves(state).any()
        low = jnp.where(safe, jnp.minimum(loss_next + 1, 0), loss_next)
        high = jnp.where(safe, win_now - 1, loss_next)
        return jnp.where(wins, win_now, low), jnp.where(wins, win_now, high)

    def playout(self, state: State, seed: Array) -> Array:
        """Draws columns until one has room, which is cheaper than listing the legal ones."""

        def attempt(game: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
            now, draws, _ = game
            stone = now.playable & _column(random_below(random_word(seed, draws), jnp.int32(7)))
            moved = State(now.other, now.taken | stone, now.ply + 1)
            after = jax.tree.map(lambda a, b: jnp.where(stone.any(), a, b), moved, now)
            return after, draws + 1, _has_four(now.mover | stone)

        end, _, won = lax.while_loop(
            lambda game: ~game[2] & (game[0].ply < _CELLS),
            attempt,
            (state, jnp.int32(0), jnp.bool(False)),
        )
        return won * jnp.where((end.ply - state.ply) & 1 == 1, 1.0, -1.0)

    def column_name(self, column: int) -> str:
        return str(column + 1)

    def action_name(self, action: int) -> str:
        return self.column_name(action)
