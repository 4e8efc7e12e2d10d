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


class Resignation(UserError):
    """A planner gives up a two-player game, and so loses it."""


class Decision(NamedTuple):
    action: Any
    value: float | None  # for the player to move
    nodes: int  # simulations, or nodes of an exact search
    moves: dict[str, Any]  # statistics by name, each [A]
    extra: dict[str, Any]
    # After a sampled search: the action in each slot of `moves`.
    drawn: dict[int, Any] | None = None

    @classmethod
    def of(cls, plan: Any, players: int) -> "Decision":
        """From the `Plan` for one position, in NumPy arrays."""
        visits = np.zeros(len(plan.policy), int) if plan.visits is None else plan.visits.astype(int)
        moves, extra = {} if plan.prior is None else {"prior": plan.prior}, {}
        if visits.any():
            q = np.where(visits, np.nan if plan.q is None else plan.q, np.nan)
            moves |= {"policy": plan.policy, "visits": visits, "q": q}
        elif plan.prior is None or not np.allclose(plan.policy, plan.prior):
            moves["policy"] = plan.policy
        if plan.proved is not None:
            pairs = zip(plan.q, plan.proved, strict=True)
            moves["proved"] = [proof_text(q, players) if known else None for q, known in pairs]
            extra["exact"] = bool(plan.solved)
        if plan.values is not None:
            extra["values"] = plan.values.tolist()
        drawn, action = None, plan.action if plan.action.ndim else int(plan.action)
        if plan.candidates is not None:
            is_used = plan.policy + visits + moves.get("prior", 0) > 0
            is_used[(plan.candidates == action).reshape(len(visits), -1).all(1).argmax()] = True
            drawn = {slot: plan.candidates[slot] for slot in np.flatnonzero(is_used).tolist()}
        return cls(action, float(plan.value), int(visits.sum()), moves, extra, drawn)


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

    def policies(self, positions: Sequence[Position], seed: int) -> Iterator[np.ndarray]:
        """[A] The chance of each move, in each position. By default it is asked for one move."""
        for action in self.choose(positions, seed):
            yield 1.0 * (np.arange(self.task.num_actions) == action)

    def compile(self, position: Position) -> None:
        """Pay for compilation now, so that no move is charged with it. Reset afterwards."""
        self.plan(position)

    def outline(self, position: Position) -> tuple[Decision, Branch]:
        """Plan, and also give the upper part of the tree."""
        raise UserError("this planner builds no tree to draw")


class RandomPlanner(Planner):
    sees_state = False

    def policies(self, positions: Sequence[Position], seed: int) -> Iterator[np.ndarray]:
        return (x.legal / np.sum(x.legal) for x in positions)

    def plan(self, position: Position) -> Decision:
        action = self.task.actions.any_legal(np.random.default_rng(self.next_key()), position.legal)
        return Decision(action, None, 0, {}, {}, None if self.task.num_actions else {0: action})
