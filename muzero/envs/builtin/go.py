"""Go with area scoring, in which every stone on the board is alive. No suicide, and simple ko."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from muzero.core.types import Step
from muzero.envs.builtin.board import SquareGame, shifted

_SIDES = ((-1, 0), (1, 0), (0, -1), (0, 1))
_OFF, _FAR = 2, np.int16(999)  # beyond the edge, and beyond any cell's number


class State(NamedTuple):
    board: Array  # [size, size] +1 for the mover's stones, −1 for the opponent's
    last_liberty: Array  # [size, size] of each stone's chain, if it has only one; else −1
    ko: Array  # the cell that may not be retaken, or −1
    last: Array  # the last action, or −1
    ply: Array


def _beside(grid: Array, fill: int) -> list[Array]:
    return [shifted(grid, *side, fill) for side in _SIDES]


def _least_in_group(board: Array, marks: Array) -> Array:
    """[..., size, size] The least mark in each cell's chain of stones, or region of empty cells."""
    links = [near == board for near in _beside(board, _OFF)]

    def spread(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        least = pair[0]
        for link, side in zip(links, _SIDES, strict=True):
            least = jnp.minimum(least, jnp.where(link, shifted(least, *side, int(_FAR)), _FAR))
        return least, pair[0]

    return lax.while_loop(lambda pair: (pair[0] != pair[1]).any(), spread, (marks, marks + 1))[0]


class Go(SquareGame):
    """The game ends after two passes, or 2 · size² moves.

    A win pays 1. With a `margin`, that share of it is tanh(lead / (size² / 3)) instead.
    """

    rules = "Type a cell such as e5, or pass. Stones left on the board count as alive."

    def __init__(self, size: int = 9, komi: float = 7.5, margin: float = 0.0) -> None:
        super().__init__(size)
        self.komi, self.margin, self.max_steps = komi, margin, 2 * size**2

    def _groups(self, board: Array) -> tuple[Array, Array]:
        """Each stone's last liberty, and each cell's owner.

        A chain has one liberty if its least and its greatest are the same. Likewise a region has
        one owner if the least and the greatest colour beside it are.
        """
        cells, marks = self.cell_numbers.astype(np.int16), []
        for near, (down, across) in zip(_beside(board, _OFF), _SIDES, strict=True):
            counts = jnp.where(board == 0, jnp.abs(near) == 1, near == 0)
            mark = jnp.where(board == 0, near, cells + np.int16(down * self.columns + across))
            marks.append(jnp.where(counts, jnp.stack([mark, -mark]), _FAR))
        least, negated = _least_in_group(board, jnp.stack(marks).min(0))
        is_single = least == -negated
        owner = jnp.where(board == 0, jnp.where(is_single, least, 0), board)
        return jnp.where((board != 0) & is_single, least, -1), owner

    def reset(self, key: Array) -> State:
        empty, none = jnp.zeros((self.rows, self.columns), jnp.int16), jnp.int32(-1)
        return State(empty, empty - 1, none, none, jnp.int32(0))

    def lead(self, state: State) -> Array:
        """Black's points less White's."""
        return (1 - 2 * (state.ply % 2)) * self._groups(state.board)[1].sum() - self.komi

    def step(self, state: State, action: Array, key: Array) -> Step:
        placed = self.cell_numbers == action
        captured = (state.board < 0) & (state.last_liberty == action)
        board = -jnp.where(placed, 1, jnp.where(captured, 0, state.board))
        last_liberty, owner = self._groups(board)
        friends_or_room = sum(near >= 0 for near in _beside(state.board, -1))
        is_ko = (captured.sum() == 1) & (placed & (friends_or_room == 0)).any()
        ko = jnp.where(is_ko, (captured * self.cell_numbers).sum(), -1)
        after = State(board, last_liberty, jnp.int32(ko), jnp.int32(action), state.ply + 1)
        both_passed = (action == self.passing) & (state.last == self.passing)
        is_over = both_passed | (after.ply >= self.max_steps)
        lead = -owner.sum() - (1 - 2 * (state.ply % 2)) * self.komi
        graded = jnp.tanh(3 * lead / self.passing) - jnp.sign(lead)
        return Step(after, is_over * (jnp.sign(lead) + self.margin * graded), is_over - 1.0)

    def open_cells(self, state: State) -> Array:
        # A stone lives beside an empty cell, a chain of its own with room, or one that it captures.
        board, in_atari = state.board, state.last_liberty >= 0
        gives_life = (board == 0) | ((board > 0) != in_atari)
        return (board == 0) & (sum(_beside(gives_life, 0)) > 0) & (self.cell_numbers != state.ko)

    def legal(self, state: State) -> Array:
        return jnp.append(self.open_cells(state), True)

    def legal_from(self, observation: np.ndarray) -> np.ndarray:
        return np.append(observation[..., 3] > 0, True)

    def stones(self, state: State) -> tuple[Array, Array]:
        return state.board > 0, state.board < 0

    def further_planes(self, state: State) -> list[Array]:
        """Each player's stones in atari, the last move, and whether that was a pass."""
        in_atari = [own & (state.last_liberty >= 0) for own in self.stones(state)]
        return [*in_atari, self.cell_numbers == state.last, state.last == self.passing]

    def state_from(self, observation: Array) -> State:
        mover, other, is_first, is_open, *_, last, passed = jnp.unstack(observation, axis=2)
        board, none = (mover - other).astype(jnp.int16), jnp.int32(-1)
        last = jnp.where(passed[0, 0], self.passing, jnp.where(last.any(), last.argmax(), none))
        state = State(board, self._groups(board)[0], none, last, 1 - jnp.int32(is_first[0, 0]))
        barred = self.open_cells(state) & (is_open == 0)
        return state._replace(ko=jnp.where(barred.any(), barred.argmax(), none))

    def column_name(self, column: int) -> str:
        return "abcdefghjklmnopqrst"[column]

    def row_name(self, row: int) -> str:
        return str(self.rows - row)
