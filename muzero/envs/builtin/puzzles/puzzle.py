"""What the puzzles share: one player, no chance, and a reward of 1 for reaching the goal."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from muzero.core.env import Env, Step
from muzero.core.errors import UserError

# The reward does not count moves, so only a discount makes a short solution worth more.
DISCOUNT = 0.99


class TooLarge(UserError):
    """The solver gave up."""


class Puzzle(Env):
    best_return = 1.0
    listed: Sequence[Any] = ()  # its starts, if it has a fixed list of them
    episodes_to_grade = 100
    names: tuple[str, ...]  # of the moves

    @abstractmethod
    def moved(self, state: Any, action: Array) -> Any: ...

    @abstractmethod
    def is_solved(self, state: Any) -> Array: ...

    @abstractmethod
    def least_moves(self, state: Any) -> Array:
        """A quick lower bound on the moves still needed. Only untrained planners use it."""

    @abstractmethod
    def shortest(self, state: Any) -> int:
        """The length of the shortest solution, found by exhaustive search. Only for grading.

        Raises `TooLarge`.
        """

    def held_out(self) -> "Puzzle":
        """The same puzzle, on starts that are kept out of training, if it keeps any."""
        return self

    def step(self, state: Any, action: Array, key: Array) -> Step:
        state = self.moved(state, action)
        solved = self.is_solved(state).astype(jnp.float32)
        return Step(state, solved, 1 - solved)

    def heuristic(self, state: Any) -> Array:
        return DISCOUNT ** jnp.maximum(self.least_moves(state) - 1.0, 0)

    def action_name(self, action: int) -> str:
        return self.names[action]
