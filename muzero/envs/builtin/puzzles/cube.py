"""The 2×2×2 cube. One corner stays in place, and a move is a quarter turn of another face."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from PIL import Image, ImageDraw

from muzero.envs.builtin.puzzles.puzzle import Puzzle

# Each corner's faces, clockwise. The last one never moves.
_CORNERS = ("URF", "UFL", "ULB", "UBR", "DFR", "DLF", "DRB", "DBL")
# For each place: where its corner comes from, and the twist that it gains.
_CLOCKWISE = (
    ((3, 0, 1, 2, 4, 5, 6), (0, 0, 0, 0, 0, 0, 0)),
    ((4, 1, 2, 0, 6, 5, 3), (2, 0, 0, 1, 1, 0, 2)),
    ((1, 5, 2, 3, 0, 4, 6), (1, 2, 0, 0, 2, 1, 0)),
)
# Each face of the unfolded cube: its row and column, its corners as they are read, and its colour.
_NET = {
    "U": (0, 1, (2, 3, 1, 0), "#f4f4f4"),
    "L": (1, 0, (2, 1, 7, 5), "#f08a24"),
    "F": (1, 1, (1, 0, 5, 4), "#2e9e4f"),
    "R": (1, 2, (0, 3, 4, 6), "#d23a32"),
    "B": (1, 3, (3, 2, 6, 7), "#2f62c9"),
    "D": (2, 1, (5, 4, 7, 6), "#f2d430"),
}


def _turns() -> np.ndarray:
    turns = []
    for source, twist in np.array(_CLOCKWISE, np.int32):
        back = source.argsort()
        turns += [(source, twist), (back, -twist[back] % 3)]
    return np.array(turns, np.int32).swapaxes(0, 1)


_SOURCE, _TWIST = _turns()
_SOLVED = 3 * np.arange(7, dtype=np.int32)


class Cube(Puzzle):
    """The state [7] holds 3 · corner + twist for each place."""

    num_actions = 6
    max_steps = 30
    names = ("U", "U'", "R", "R'", "F", "F'")
    rules = "Make each face one colour. U, R and F turn a face clockwise. U', R' and F' undo that."

    def __init__(self, scramble: int = 0) -> None:
        self.scramble = scramble

    def reset(self, key: Array) -> Array:
        first, second = jax.random.split(key)
        if self.scramble:
            count = jax.random.randint(first, (), 1, self.scramble + 1)
            # No turn undoes the one before it.
            choices = jax.random.randint(second, (self.scramble + 1,), 0, 30)

            def turn(i: Array, at: tuple[Array, Array]) -> tuple[Array, Array]:
                action = ((at[1] ^ 1) + 1 + choices[i + 1] % 5) % 6
                return self.moved(at[0], action), action

            state = lax.fori_loop(0, count, turn, (jnp.asarray(_SOLVED), choices[0] % 6))[0]
        else:
            twists = jax.random.randint(second, (6,), 0, 3)
            state = 3 * jax.random.permutation(first, 7) + jnp.append(twists, -twists.sum() % 3)
        return jnp.where(self.is_solved(state), self.moved(state, jnp.int32(0)), state)

    def moved(self, state: Array, action: Array) -> Array:
        codes = state[jnp.asarray(_SOURCE)[action]]
        return codes - codes % 3 + (codes + jnp.asarray(_TWIST)[action]) % 3

    def is_solved(self, state: Array) -> Array:
        return (state == _SOLVED).all()

    def observe(self, state: Array) -> Array:
        return jax.nn.one_hot(state, 21).ravel()

    def state_from(self, observation: Array) -> Array:
        return observation.reshape(7, 21).argmax(-1).astype(jnp.int32)

    def key(self, state: Array) -> Array:
        places = np.array([[1, 21, 21**2, 21**3, 0, 0, 0], [0, 0, 0, 0, 1, 21, 21**2]], np.int32)
        return (places * state).sum(-1).astype(jnp.uint32)

    def least_moves(self, state: Array) -> Array:
        """A turn moves four corners."""
        return ((state != _SOLVED).sum() + 3) // 4

    def shortest(self, state: Array) -> int:
        corners, twists = np.divmod(np.asarray(state), 3)
        return int(distances()[_orders()[tuple(corners)], twists[:6] @ 3 ** np.arange(6)])

    def render(self, state: Array) -> str:
        rows = np.full((6, 8), " ")
        for (row, column), face in _stickers(state).items():
            rows[row, column] = face
        return "\n".join(" ".join(row).rstrip() for row in rows)

    def picture(self, state: Array) -> np.ndarray:
        image = Image.new("RGB", (336, 256), "white")
        draw = ImageDraw.Draw(image)
        for (row, column), face in _stickers(state).items():
            x, y = (8 + 38 * i + 4 * (i // 2) for i in (column, row))
            draw.rounded_rectangle((x, y, x + 37, y + 37), 4, _NET[face][3], "#222222", 2)
        return np.asarray(image)


def _stickers(state: Array) -> dict[tuple[int, int], str]:
    """By row and column of the unfolded cube: the face on which each sticker belongs."""
    codes, stickers = [*np.asarray(state).tolist(), 21], {}
    for face, (row, column, places, _) in _NET.items():
        for i, place in enumerate(places):
            corner, twist = divmod(codes[place], 3)
            home = _CORNERS[corner][(_CORNERS[place].index(face) - twist) % 3]
            stickers[2 * row + i // 2, 2 * column + i % 2] = home
    return stickers


@functools.cache
def _orders() -> dict[tuple[int, ...], int]:
    return {order: i for i, order in enumerate(itertools.permutations(range(7)))}


@functools.cache
def distances() -> np.ndarray:
    """[5040, 729] Moves to the goal, by order and twists, from a breadth-first search."""
    orders, digits = np.array(list(_orders())), 3 ** np.arange(6)
    twists = np.arange(729)[:, None] // digits % 3
    twists = np.c_[twists, -twists.sum(1) % 3]
    turned = [
        np.ix_(
            np.array([_orders()[tuple(order)] for order in orders[:, source].tolist()]),
            (twists[:, source] + gained)[:, :6] % 3 @ digits,
        )
        for source, gained in zip(_SOURCE, _TWIST, strict=True)
    ]
    found = np.full((5040, 729), -1, np.int8)
    found[0, 0] = 0
    while (found < 0).any():
        depth = found.max()
        newest = found == depth
        found[np.any([newest[turn] for turn in turned], 0) & (found < 0)] = depth + 1
    return found
