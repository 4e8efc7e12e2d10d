"""The sliding puzzle: the 8-puzzle at size 3, and the 15-puzzle at size 4."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from PIL import Image, ImageDraw

from muzero.envs.builtin.puzzles.puzzle import Puzzle, TooLarge

_LARGEST_GRADED = 3


def _neighbours(size: int) -> np.ndarray:
    """[cells, 4] The cell above, below, left and right. At an edge, the cell itself."""
    row, column = np.divmod(np.arange(size**2, dtype=np.int32), size)
    steps = ((-1, 0), (1, 0), (0, -1), (0, 1))
    last = size - 1
    return np.stack(
        [(row + i).clip(0, last) * size + (column + j).clip(0, last) for i, j in steps], 1
    )


class Slide(Puzzle):
    """The state [cells] holds each cell's tile, from 0. The highest is the gap, which moves."""

    num_actions = 4
    names = ("up", "down", "left", "right")
    rules = "Put the tiles in order, with the gap last. Move the gap up, down, left or right."

    def __init__(self, size: int = 3, scramble: int = 0) -> None:
        self.size, self.scramble, self.cells = size, scramble, size**2
        self.max_steps = 3 * size**3
        self._goal = np.arange(self.cells, dtype=np.int32)

    def reset(self, key: Array) -> Array:
        state = self._scrambled(key) if self.scramble else self._shuffled(key)
        return jnp.where(self.is_solved(state), self.moved(state, jnp.int32(0)), state)

    def _scrambled(self, key: Array) -> Array:
        count_key, move_key = jax.random.split(key)
        noise = jax.random.uniform(move_key, (self.scramble, 4))

        def slide(i: Array, at: tuple[Array, Array]) -> tuple[Array, Array]:
            onward = self.legal(at[0]) & (jnp.arange(4) != at[1] ^ 1)
            action = jnp.where(onward, noise[i], -1).argmax().astype(jnp.int32)
            return self.moved(at[0], action), action

        count = jax.random.randint(count_key, (), 1, self.scramble + 1)
        return lax.fori_loop(0, count, slide, (jnp.asarray(self._goal), jnp.int32(-1)))[0]

    def _shuffled(self, key: Array) -> Array:
        """Each move flips the parity of both the order and the gap's cell. So they must agree."""
        state = jax.random.permutation(key, self.cells)
        row, column = jnp.divmod(state.argmax(), self.size)
        is_odd = (jnp.triu(state[:, None] > state).sum() + row + column) % 2 == 1
        return jnp.where(is_odd & (state < 2), 1 - state, state)

    def moved(self, state: Array, action: Array) -> Array:
        gap = state.argmax()
        other = jnp.asarray(_neighbours(self.size))[gap, action]
        swapped = jnp.where(self._goal == gap, state[other], state)
        return jnp.where(self._goal == other, self.cells - 1, swapped)

    def legal(self, state: Array) -> Array:
        return jnp.asarray(_neighbours(self.size))[state.argmax()] != state.argmax()

    def is_solved(self, state: Array) -> Array:
        return (state == self._goal).all()

    def observe(self, state: Array) -> Array:
        return jax.nn.one_hot(state, self.cells).reshape(self.size, self.size, -1)

    def state_from(self, observation: Array) -> Array:
        return observation.argmax(-1).ravel().astype(jnp.int32)

    def least_moves(self, state: Array) -> Array:
        """The Manhattan distance of all tiles from their places."""
        now, home = divmod(self._goal, self.size), jnp.divmod(state, self.size)
        away = abs(now[0] - home[0]) + abs(now[1] - home[1])
        return jnp.where(state < self.cells - 1, away, 0).sum()

    def shortest(self, state: Array) -> int:
        if self.size > _LARGEST_GRADED:
            raise TooLarge(
                f"slide:size={self.size} has too many states to solve exactly. The limit is "
                f"size={_LARGEST_GRADED}. eval still gives the share solved, as the mean return"
            )
        return distances(self.size)[bytes(np.asarray(state).tolist())]

    def render(self, state: Array) -> str:
        tiles = [f"{x + 1 if x < self.cells - 1 else '.':>2}" for x in np.asarray(state)]
        return "\n".join(" ".join(row) for row in np.reshape(tiles, (self.size, -1)))

    def picture(self, state: Array) -> np.ndarray:
        image = Image.new("RGB", (64 * self.size + 8,) * 2, "#444444")
        draw = ImageDraw.Draw(image)
        for cell, tile in enumerate(np.asarray(state).tolist()):
            y, x = (6 + 64 * i for i in divmod(cell, self.size))
            if tile < self.cells - 1:
                colour = "#bfe3c4" if tile == cell else "#f3e6c8"
                draw.rounded_rectangle((x, y, x + 59, y + 59), 6, colour)
                draw.text((x + 30, y + 30), str(tile + 1), "black", anchor="mm", font_size=28)
        return np.asarray(image)


@functools.cache
def distances(size: int) -> dict[bytes, int]:
    """Moves to the goal from every state, by breadth-first search."""
    gap, neighbours = size**2 - 1, _neighbours(size).tolist()
    queue = [bytes(range(size**2))]
    found = {queue[0]: 0}
    for state in queue:
        for cell in neighbours[state.index(gap)]:
            tiles = bytearray(state)
            tiles[state.index(gap)], tiles[cell] = state[cell], gap
            if (reached := bytes(tiles)) not in found:
                found[reached] = found[state] + 1
                queue.append(reached)
    return found
