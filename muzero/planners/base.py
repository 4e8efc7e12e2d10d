"""What every planner does: choose a move in one position."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from muzero.errors import UserError
from muzero.types import Position, Task


class Decision(NamedTuple):
    action: int
    value: float | None  # for the player to move
    nodes: int  # simulations, or nodes of an exact search
    moves: dict[str, Any]  # statistics by name, each [A]
    extra: dict[str, Any]


@dataclass
class Branch:
    """A node of a search tree, ready to draw."""

    move: str
    lines: list[str]
    children: list["Branch"] = field(default_factory=list)
    chosen: bool = False
    pruned: bool = False


class Planner(ABC):
    def __init__(self, task: Task) -> None:
        self.task = task
        self.seed = self.draws = 0

    def reset(self, seed: int = 0) -> None:
        """Forget the last episode."""
        self.seed, self.draws = seed, 0

    def next_key(self) -> np.ndarray:
        self.draws += 1
        return np.array([self.seed, self.draws], np.uint32)

    @abstractmethod
    def plan(self, position: Position) -> Decision: ...

    def choose(self, positions: Sequence[Position], seed: int) -> Iterator[int]:
        """A move for each of several unrelated positions."""
        for number, position in enumerate(positions):
            self.reset(seed + number)
            yield self.plan(position).action

    def compile(self, position: Position) -> None:
        """Pay for compilation now, so that no move is charged with it. Reset afterwards."""
        self.plan(position)

    def outline(self, position: Position) -> tuple[Decision, Branch]:
        """Plan, and also give the upper part of the tree."""
        raise UserError("this planner builds no tree to draw")


class RandomPlanner(Planner):
    def plan(self, position: Position) -> Decision:
        choices = np.flatnonzero(position.legal)
        action = choices[np.random.default_rng(self.next_key()).integers(len(choices))]
        return Decision(int(action), None, 0, {}, {})
