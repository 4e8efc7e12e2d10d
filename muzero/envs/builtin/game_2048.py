"""2048. A cell holds the exponent of its tile, or 0 if it is empty."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image, ImageDraw, ImageFont

from muzero.core.chance import pick
from muzero.core.env import Env, Step

_NAMES = ("left", "up", "right", "down")
_CELLS = np.arange(16).reshape(4, 4)
# For each action, the cells in rows that all slide towards their start.
_ROWS = np.stack([np.rot90(_CELLS, turns) for turns in range(4)])
_BACK = np.argsort(_ROWS.reshape(4, 16))
_PLANES = 18  # the largest possible tile is 2¹⁷
_TWO_OR_FOUR = np.array([0.9, 0.1], np.float32)


def _without(row: list[Array], place: int, condition: Array) -> list[Array]:
    """Where `condition` holds, that place is taken out and the rest move up."""
    shifted = [*row[:place], *row[place + 1 :], 0 * row[0]]
    return [jnp.where(condition, new, old) for new, old in zip(shifted, row, strict=True)]


def _slide(board: Array, action: Array) -> tuple[Array, Array]:
    """The board before a tile appears, and the sum of the merged tiles."""
    row, reward = list(board[jnp.asarray(_ROWS)[action]].T), jnp.int32(0)
    for place in (2, 1, 0):
        row = _without(row, place, row[place] == 0)
    for place in range(3):
        merges = (row[place] == row[place + 1]) & (row[place] > 0)
        row[place] += merges
        reward += jnp.where(merges, 1 << row[place], 0).sum()
        row = _without(row, place + 1, merges)
    return jnp.stack(row, 1).ravel()[jnp.asarray(_BACK)[action]], reward


def _odds(board: Array) -> Array:
    """[32] Outcome 2 · cell is a 2 there, and the next a 4."""
    empty = board == 0
    return (empty[:, None] * _TWO_OR_FOUR).ravel() / jnp.maximum(empty.sum(), 1)


def _with_tile(board: Array, outcome: Array) -> Array:
    return jnp.where(jnp.arange(16) == outcome // 2, 1 + outcome % 2, board)


class Game2048(Env):
    """The state is the 16 cells, row by row. A move pays the tiles that it merges."""

    num_actions = 4
    max_steps = 100_000
    deterministic = False
    rules = "Type left, up, right or down. Equal tiles merge, and score their sum."

    def reset(self, key: Array) -> Array:
        board = jnp.zeros(16, jnp.int32)
        for draw in jax.random.bits(key, (2,), jnp.uint32):
            board = _with_tile(board, pick(_odds(board), draw))
        return board

    def step(self, state: Array, action: Array, key: Array) -> Step:
        odds = self.outcome_probabilities(state, action)
        return self.step_with_outcome(
            state, action, pick(odds, jax.random.bits(key, (), jnp.uint32))
        )

    def outcome_probabilities(self, state: Array, action: Array) -> Array:
        return _odds(_slide(state, action)[0])

    def step_with_outcome(self, state: Array, action: Array, outcome: Array) -> Step:
        board, reward = _slide(state, action)
        board = _with_tile(board, outcome)
        return Step(board, reward.astype(jnp.float32), self.legal(board).any().astype(jnp.float32))

    def legal(self, state: Array) -> Array:
        rows = state[_ROWS]
        ahead, behind = rows[..., :-1], rows[..., 1:]
        return ((behind > 0) & ((ahead == 0) | (ahead == behind))).any((1, 2))

    def observe(self, state: Array) -> Array:
        """[4, 4, 18] Each cell's exponent, one-hot."""
        return jax.nn.one_hot(state.reshape(4, 4), _PLANES)

    def state_from(self, observation: Array) -> Array:
        return observation.argmax(-1).ravel().astype(jnp.int32)

    def heuristic(self, state: Array) -> Array:
        """Room to go on."""
        return 16.0 * (state == 0).sum()

    def symmetries(self) -> tuple[np.ndarray, np.ndarray]:
        cells = np.stack(
            [np.rot90(grid, turns).ravel() for grid in (_CELLS, _CELLS.T) for turns in range(4)]
        )
        # An action is known by the edge that it slides the tiles to.
        edges = [set(rows[:, 0]) for rows in _ROWS]
        actions = [[edges.index(set(image[rows[:, 0]])) for rows in _ROWS] for image in cells]
        return cells, np.array(actions)

    def action_name(self, action: int) -> str:
        return _NAMES[action]

    def outcome_name(self, outcome: int) -> str:
        cell, is_four = divmod(outcome, 2)
        return f"{2 << is_four} on {'abcd'[cell % 4]}{cell // 4 + 1}"

    def render(self, state: Array) -> str:
        rows = np.asarray(state).reshape(4, 4).tolist()
        return "\n".join("".join(f"{1 << x if x else '.':>6}" for x in row) for row in rows)

    def picture(self, state: Array) -> np.ndarray:
        image = Image.new("RGB", (286, 286), "#bbada0")
        draw, font = ImageDraw.Draw(image), ImageFont.load_default(20)
        for (row, column), x in np.ndenumerate(np.asarray(state).reshape(4, 4)):
            left, top = 6 + 70 * column, 6 + 70 * row
            colour = f"hsl({max(55 - 5 * x, 0)}, 85%, {max(92 - 5 * x, 30)}%)" if x else "#d6cdc4"
            draw.rounded_rectangle((left, top, left + 64, top + 64), 5, colour)
            if x:
                draw.text(
                    (left + 32, top + 32),
                    str(1 << int(x)),
                    "white" if x > 6 else "black",
                    font,
                    "mm",
                )
        return np.asarray(image)
