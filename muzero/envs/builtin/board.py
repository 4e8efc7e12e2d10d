"""What the board games share: observations, text and pictures, all from one grid of stones."""

from abc import abstractmethod
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image, ImageDraw, ImageFont

from muzero.core.env import Env, Step

_CELL = 48
_MARKS = {1: "X", -1: "O", 0: "."}


class BoardGame(Env):
    """Two players place stones in turn. A state has a field `ply`, the moves made so far."""

    num_players = 2
    best_return = 1.0
    player_names = ("red X", "blue O")
    rows: int
    columns: int
    slanted = False  # each row starts half a cell to the right of the one above
    names_rows = True
    colours = ("#eeeeee", "#c0392b", "#2c6fbb")  # of an empty cell, and of each player
    background = "white"

    @abstractmethod
    def stones(self, state: Any) -> tuple[Array, Array]:
        """[rows, columns] bool, top row first: the mover's stones and the opponent's."""

    def observe(self, state: Any) -> Array:
        """[rows, columns, 3]: the mover's stones, the opponent's, and 1 if the mover is first."""
        mover, other = self.stones(state)
        first = jnp.broadcast_to(state.ply % 2 == 0, mover.shape)
        return jnp.stack([mover, other, first], -1).astype(jnp.float32)

    def from_stones(self, mover: Array, other: Array, ply: Array) -> Any:
        """The inverse of `stones`."""
        raise NotImplementedError

    def state_from(self, observation: Array) -> Any:
        mover, other = observation[..., 0] > 0, observation[..., 1] > 0
        count = (mover | other).sum(dtype=jnp.int32)
        # Hex's swap is a move that adds no stone.
        swapped = (count % 2 == 0) != (observation[0, 0, 2] > 0)
        return self.from_stones(mover, other, count + swapped)

    @property
    def cell_numbers(self) -> np.ndarray:
        return np.arange(self.rows * self.columns).reshape(self.rows, self.columns)

    def legal_from(self, observation: np.ndarray) -> np.ndarray:
        """[A] The legal moves, read off an observation."""
        taken = observation[..., :2].any(-1)
        is_second_move = taken.sum() == 1 and not observation[0, 0, 2]
        # Connect Four's actions are the cells of its top row. Hex's extra one is the swap.
        return np.append(~taken, is_second_move)[: self.num_actions]

    def column_name(self, column: int) -> str:
        return chr(ord("a") + column)

    def row_name(self, row: int) -> str:
        return str(row + 1)

    def action_name(self, action: int) -> str:
        row, column = divmod(action, self.columns)
        return self.column_name(column) + self.row_name(row)

    def _grid(self, state: Any) -> np.ndarray:
        """+1 for the first player's stones, −1 for the second's."""
        mover, other = (np.asarray(x, int) for x in self.stones(state))
        return (mover - other) * (-1) ** int(state.ply)

    def render(self, state: Any) -> str:
        lines = ["   " + " ".join(map(self.column_name, range(self.columns)))]
        for row, cells in enumerate(self._grid(state)):
            label = f"{self.row_name(row) if self.names_rows else '':>2} "
            lines.append(" " * row * self.slanted + label + " ".join(_MARKS[c] for c in cells))
        return "\n".join(lines)

    def _centre(self, row: float, column: float) -> tuple[float, float]:
        shift, rise = (0.5, 0.87) if self.slanted else (0, 1)
        return _CELL * (column + 1.5 + shift * row), _CELL * (rise * row + 1.4)

    @property
    def _size(self) -> tuple[int, int]:
        right, bottom = self._centre(self.rows - 1, self.columns - 1)
        return int(right + 0.8 * _CELL), int(bottom + 0.85 * _CELL)

    def spots(self) -> dict[str, list[float]]:
        """For each move that is a cell: its x, y and width in the picture, as shares of that."""
        (width, height), cells = self._size, range(self.rows * self.columns * self.names_rows)
        centres = {self.action_name(i): self._centre(*divmod(i, self.columns)) for i in cells}
        return {name: [x / width, y / height, _CELL / width] for name, (x, y) in centres.items()}

    def picture(self, state: Any) -> np.ndarray:
        image, centre = Image.new("RGB", self._size, self.background), self._centre
        draw, font = ImageDraw.Draw(image), ImageFont.load_default(16)
        for (row, column), cell in np.ndenumerate(self._grid(state)):
            draw.circle(centre(row, column), 0.44 * _CELL, self.colours[cell], "gray")
        # On a slanted board the labels take the colour of the player who owns that side.
        top, side = self.colours[1:] if self.slanted else ("black", "black")
        for column in range(self.columns):
            draw.text(centre(-0.85, column), self.column_name(column), top, font, "mm")
        for row in range(self.rows * self.names_rows):
            draw.text(centre(row, -0.85), self.row_name(row), side, font, "mm")
        return np.asarray(image)


def after_move(state: Any, won: Array, full: Any) -> Step:
    """The step that leads to `state`: the turn passes, unless the game is won or drawn."""
    return Step(state, won.astype(jnp.float32), (won | full).astype(jnp.float32) - 1)


def bit(bits: Array, index: Any) -> Array:
    return (bits >> jnp.asarray(index).astype(jnp.uint32)) & 1 == 1


def word(stones: Array, places: np.ndarray, axis: int | None = None) -> Array:
    """The inverse of `bit`: a uint32 with the bits `places` set where `stones` is true."""
    return (stones.astype(jnp.uint32) << places.astype(np.uint32)).sum(axis, dtype=jnp.uint32)


def stones_text(planes: np.ndarray) -> str:
    """[rows, columns, 2 or more] with the mover's stones first, and the numbers of the cells."""
    marks = np.asarray(planes[..., 0], int) - np.asarray(planes[..., 1], int)
    columns = marks.shape[1]
    lines = [" " * 4 + "".join(f"{column:>3}" for column in range(columns))]
    for row, own in enumerate(marks):
        lines.append(f"{row * columns:>4}" + "".join(f"{'.xo'[mark]:>3}" for mark in own))
    return "\n".join([*lines, "x is to move. A cell's number is its row's plus its column's."])
