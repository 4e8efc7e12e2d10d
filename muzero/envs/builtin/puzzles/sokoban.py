"""Sokoban: push every box onto a goal. A new level is made by playing backwards from its end."""

import copy
import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from PIL import Image, ImageDraw

from muzero.core.errors import UserError
from muzero.core.kernel import random_shares, random_word, scramble
from muzero.envs.builtin.puzzles import levels
from muzero.envs.builtin.puzzles.levels import Level
from muzero.envs.builtin.puzzles.puzzle import Puzzle

_WALL_SHARE = 0.18
_TEST_ONE_IN = 8
# Of the walk backwards: how much likelier it is to pull, to go straight on, and to turn back.
_PULL, _STRAIGHT, _BACK = 3.0, 1.5, 0.2
_LISTED, _MOST_TRIED = 1000, 30_000
_LONGEST = 10_000  # moves for a level that is too large to solve


def _toward(plane: Array) -> Array:
    """[4, rows, columns] The plane, moved one cell up, down, left and right."""
    return jnp.stack([jnp.roll(plane, shift, axis) for axis in (0, 1) for shift in (-1, 1)])


def _images(plane: Any) -> list[Any]:
    return [x[::i, ::j] for x in (plane, plane.T) for i in (1, -1) for j in (1, -1)]


def _time_limit(size: int, boxes: int) -> int:
    return 10 * size * (boxes + 1) // 3


class Sokoban(Puzzle):
    """The state is a `Level`. A move that would change nothing is illegal."""

    num_actions = 4
    names = ("up", "down", "left", "right")
    rules = "You are @. Push each box $ onto a goal . by moving up, down, left or right."

    def moved(self, state: Level, action: Array) -> Level:
        near = _toward(state.player)[action]
        pushed = _toward(near & state.boxes)[action]
        is_blocked = (near & state.walls | pushed & (state.walls | state.boxes)).any()
        return state._replace(
            boxes=jnp.where(is_blocked, state.boxes, state.boxes & ~near | pushed),
            player=jnp.where(is_blocked, state.player, near),
        )

    def legal(self, state: Level) -> Array:
        near = _toward(state.player)
        cannot_give_way = _toward(state.walls | state.boxes)[np.array([1, 0, 3, 2])]
        free = ~(near & (state.walls | state.boxes & cannot_give_way)).any((1, 2))
        return free | ~free.any()

    def is_solved(self, state: Level) -> Array:
        return (state.boxes == state.goals).all()

    def observe(self, state: Level) -> Array:
        return jnp.stack(state, -1).astype(jnp.float32)

    def state_from(self, observation: Array) -> Level:
        return Level(*jnp.moveaxis(observation > 0, -1, 0))

    def least_moves(self, state: Level) -> Array:
        """The Manhattan distance of each box from its nearest goal."""
        rows, columns = (abs(np.arange(n)[:, None] - np.arange(n)) for n in state.walls.shape)
        away = jnp.where(state.goals, 0, 2 * levels.LARGEST)
        away = (away[None] + rows[:, :, None]).min(1)
        return jnp.where(state.boxes, (away[:, None] + columns).min(2), 0).sum()

    def shortest(self, state: Level) -> int:
        return levels.shortest(state)

    def render(self, state: Level) -> str:
        return levels.text_of(state)

    def picture(self, state: Level) -> np.ndarray:
        walls, goals, boxes, player = map(np.asarray, state)
        image = Image.new("RGB", (36 * walls.shape[1], 36 * walls.shape[0]), "#f5f1e8")
        draw = ImageDraw.Draw(image)
        for plane, shape, margin, colour in (
            (walls, draw.rectangle, 0, "#55585e"),
            (goals, draw.rectangle, 1, "#f2b8b0"),
            (boxes & ~goals, draw.rectangle, 6, "#b9803d"),
            (boxes & goals, draw.rectangle, 6, "#2e9e4f"),
            (player, draw.ellipse, 7, "#2f62c9"),
        ):
            for y, x in 36 * np.argwhere(plane):
                shape((x + margin, y + margin, x + 35 - margin, y + 35 - margin), colour)
        return np.asarray(image)


class ListedSokoban(Sokoban):
    """Each episode plays one of the given levels."""

    def __init__(self, listed: list[tuple[Level, int | None]], episodes_to_grade: int = 0) -> None:
        """Each level comes with its shortest solution, or with None if that is unknown."""
        self.levels = levels.stacked([level for level, _ in listed])
        self.listed = [Level(*planes) for planes in zip(*self.levels, strict=True)]
        self.episodes_to_grade = episodes_to_grade or len(listed)
        self.max_steps = max(
            max(
                _time_limit(max(x.walls.shape), int(x.boxes.sum())),
                2 * moves if moves else _LONGEST,
            )
            for x, moves in listed
        )

    def reset(self, key: Array) -> Level:
        number = jax.random.randint(key, (), 0, len(self.levels.walls))
        return Level(*(jnp.asarray(plane)[number] for plane in self.levels))


class RandomSokoban(Sokoban):
    """One room in eight is kept for tests, with all of its turned and mirrored images."""

    def __init__(self, size: int, boxes: int, scramble: int = 0, is_test: bool = False) -> None:
        if boxes > (most := (size - 2) ** 2 // 7):
            raise UserError(f"a room of size {size} has space for at most {most} box(es)")
        self.size, self.boxes, self.scramble, self.is_test = size, boxes, scramble, is_test
        # The walk that made a level, taken forwards, solves it.
        self._longest_walk = scramble or 4 * size * boxes
        self.max_steps = max(_time_limit(size, boxes), self._longest_walk)

    @functools.cached_property
    def _for_tests(self) -> "RandomSokoban":
        twin = copy.copy(self)
        twin.is_test = True
        return twin

    def held_out(self) -> "RandomSokoban":
        return self._for_tests

    def symmetries(self) -> tuple[np.ndarray, np.ndarray]:
        cells = _images(np.arange(self.size**2).reshape(self.size, -1))
        compass = _images(np.array([[-1, 0, -1], [2, -1, 3], [-1, 1, -1]]))
        moves = [image[(0, 2, 1, 1), (1, 1, 0, 2)] for image in compass]
        return np.reshape(cells, (8, -1)), np.array(moves)

    def reset(self, key: Array) -> Level:
        def again(at: tuple[Array, Level]) -> tuple[Array, Level]:
            return random_word(at[0], 1), self._level(at[0])

        blank = Level(*jnp.zeros((4, self.size, self.size), bool))
        start = jax.random.bits(key, (), jnp.uint32), blank
        return lax.while_loop(lambda at: self.is_solved(at[1]), again, start)[1]

    def _room(self, seed: Array) -> Array:
        inner = (self.size - 2,) * 2
        words = scramble(jnp.arange(1, np.prod(inner) + 1, dtype=jnp.uint32)).reshape(inner)

        def is_misplaced(at: tuple[Array, Array]) -> Array:
            # The least over all images, so that they fall on the same side.
            name = (jnp.stack(_images(words)) * at[1]).sum((1, 2)).min()
            return (scramble(name) % _TEST_ONE_IN == 0) != self.is_test

        def draw(at: tuple[Array, Any]) -> tuple[Array, Array]:
            return random_word(at[0], 7919), random_shares(at[0], inner) < _WALL_SHARE

        walls = lax.while_loop(is_misplaced, draw, draw((seed, None)))[1]
        return jnp.pad(walls, 1, constant_values=True)

    def _level(self, seed: Array) -> Level:
        """Boxes start on their goals, and are pulled off them. It may come out solved."""
        size, cells = self.size, jnp.arange(self.size**2)
        seeds = random_word(seed, jnp.arange(2, 6))
        room = self._room(seeds[0])
        floor, steps = ~room.ravel(), jnp.array([-size, size, -1, 1])
        # [4, cells] A box can be pulled that way.
        pulls = jnp.stack(
            [floor & jnp.roll(floor, -d) & jnp.roll(floor, -2 * d) for d in (-size, size, -1, 1)]
        )
        odds, goals = pulls.any(0) * random_shares(seeds[1], cells.shape), []
        for _ in range(self.boxes):
            goals.append(odds.argmax())
            odds = jnp.where(cells == goals[-1], 0, odds)
        placed, longest = jnp.stack(goals), self._longest_walk
        noise = random_shares(seeds[2], (longest + 1, 5))
        way = (pulls[:, goals[0]] * noise[-1, :4]).argmax()
        start = goals[0] + steps[way]

        def back(i: Array, at: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            player, boxes, last = at
            ahead, is_behind = player + steps, boxes == (player - steps)[:, None]
            is_free = floor[ahead] & (boxes != ahead[:, None]).all(1)
            ways = jnp.arange(4)
            weights = jnp.where(ways == last, _STRAIGHT, jnp.where(ways == last ^ 1, _BACK, 1))
            weights *= jnp.where(is_behind.any(1), _PULL, 1) * is_free
            way = (weights / -jnp.log(noise[i, :4])).argmax()
            moves = is_free[way]
            boxes = jnp.where(is_behind[way] & moves & (noise[i, 4] < 0.9), player, boxes)
            return jnp.where(moves, ahead[way], player), boxes, way

        is_sound = (pulls.any(0).sum() >= self.boxes) & (placed != start).all()
        count = 1 + (noise[-1, 4] * longest).astype(int) if self.scramble else longest
        player, boxes, _ = lax.fori_loop(0, count * is_sound, back, (start, placed, way))

        def plane(at: Array) -> Array:
            return (cells == at.reshape(-1, 1)).any(0).reshape(size, size)

        return Level(room, plane(placed), plane(boxes), plane(player))

    def taking(self, moves: int) -> ListedSokoban:
        """A fixed list of test levels whose shortest solution has at least so many moves."""
        keys = jax.random.split(jax.random.key(0), (_MOST_TRIED // _LISTED, _LISTED))
        batches = map(jax.jit(jax.vmap(self.held_out().reset)), keys)
        made = (Level(*x) for batch in batches for x in zip(*jax.device_get(batch), strict=True))
        long = ((level, needed) for level in made if (needed := levels.shortest(level)) >= moves)
        if not (kept := list(itertools.islice(long, _LISTED))):
            raise UserError(f"none of {_MOST_TRIED:,} levels takes {moves} moves. Lower shortest")
        return ListedSokoban([*kept], self.episodes_to_grade)
