"""What every planner does: choose a move in one position."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from muzero.core.errors import UserError
from muzero.core.settings import Settings
from muzero.core.types import Position, Task


def proof_text(value: float, players: int) -> str:
    """With one player, the best move of all may have a value below 0."""
    if value < 0:
        return "loss" if players == 2 else "cost"
    return "win" if value > 0 else "draw"


class Decision(NamedTuple):
    action: Any
    value: float | None  # for the player to move
    nodes: int  # simulations, or nodes of an exact search
    moves: dict[str, Any]  # statistics by name, each [A]
    extra: dict[str, Any]
    # After a sampled search: the action in each slot of `moves`.
    drawn: dict[int, Any] | None = None

    def with_proofs(self, q: Any, proved: Any, is_solved: Any, players: int) -> "Decision":
        """With the moves [A] whose Q the solver has shown to be exact."""
        words = [
            proof_text(x, players) if known else None for x, known in zip(q, proved, strict=True)
        ]
        return self._replace(
            moves=self.moves | {"proved": words}, extra=self.extra | {"exact": bool(is_solved)}
        )

    def among(self, actions: Any, is_used: Any) -> "Decision":
        """For a choice of slot: with the actions [K, ...] that the slots stand for."""
        actions = np.asarray(actions)
        drawn = {
            int(i): actions[i] if actions.ndim > 1 else int(actions[i])
            for i in np.flatnonzero(is_used)
        }
        return self._replace(action=drawn[self.action], drawn=drawn)


@dataclass
class Branch:
    """A node of a search tree, ready to draw."""

    move: str
    lines: list[str]
    children: list["Branch"] = field(default_factory=list)
    chosen: bool = False
    pruned: bool = False
    is_outcome: bool = False  # of the chance node above it


class OnSimulatorSettings(Settings):
    oracle: bool = False
    """Play even if the simulator holds state that the observation hides."""


class Planner(ABC):
    sees_state = True
    """Whether it plans on the simulator, and so may know more than the observation shows."""

    @property
    def is_predictable(self) -> bool:
        """Whether it is known to make the same move whenever it meets the same position."""
        return False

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

    def watch(self, position: Position) -> tuple[Decision, Any]:
        """As `plan`, with the `Tree` and its film, if this planner grows one."""
        return self.plan(position), None

    def outline(self, position: Position) -> tuple[Decision, Branch]:
        """Plan, and also give the upper part of the tree."""
        raise UserError("this planner builds no tree to draw")


class RandomPlanner(Planner):
    sees_state = False

    def plan(self, position: Position) -> Decision:
        random, actions = np.random.default_rng(self.next_key()), self.task.actions
        if not actions.num_discrete:
            action = actions.spread_legal(random.random(actions.shape, np.float32), position.legal)
            return Decision(action, None, 0, {}, {}, {0: action})
        choices = np.flatnonzero(position.legal)
        return Decision(int(choices[random.integers(len(choices))]), None, 0, {}, {})
