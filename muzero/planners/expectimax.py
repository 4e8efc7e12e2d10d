"""Expectimax as a planner: to a depth, or exact."""

from typing import Any

import numpy as np
from pydantic import Field

from muzero.core.env import count_outcomes
from muzero.core.errors import UserError
from muzero.core.types import Position, Task
from muzero.envs.simulators import require_zero_sum, to_plan_on
from muzero.planners.base import Branch, Decision, OnSimulatorSettings, Planner
from muzero.planners.outline import outline_expectation
from muzero.search.exact.expectimax import Graph, TooManyStates

# Among equally good moves it takes the one that is best under this discount: the quicker win.
_IMPATIENCE = 0.99
_KEPT_NUMBERS = 2**24
TOLERANCE = 1e-7


class ExpectimaxSettings(OnSimulatorSettings):
    depth: int | None = Field(default=None, ge=1, le=1000)
    """Moves to look ahead, after which the heuristic counts. By default the value is exact."""


class Expectimax(Planner):
    def __init__(self, task: Task, settings: ExpectimaxSettings) -> None:
        super().__init__(task)
        require_zero_sum(task, "exact search")
        env = task.simulator
        if env is None or not (task.num_actions and (env.deterministic or count_outcomes(env))):
            raise UserError(
                "expectimax needs a JAX environment with discrete actions that lists its outcomes, "
                f"by outcome_probabilities(). {task.name} is not one. Try uct"
            )
        self.env, self.depth = to_plan_on(task, settings.oracle), settings.depth
        self.graph: Graph | None = None
        self._tables: dict[tuple[int, float], np.ndarray] = {}
        self._settles: dict[float, int] = {}  # the steps from which more change nothing

    def _listed(self, state: Any, depth: int) -> Graph:
        try:
            return Graph(self.env, state, depth)
        except TooManyStates as error:
            remedy = "Lower depth=" if self.depth else "Add depth="
            raise TooManyStates(
                f"{self.task.name} has too many states: {error}. {remedy}"
            ) from None

    def _exact(self, state: Any, left: int, gamma: float) -> np.ndarray:
        number = self.graph.number(state) if self.graph and self.graph.is_closed else None
        if self.graph is None or number is None:
            self.graph, number = self._listed(state, left), 0
            self._tables, self._settles = {}, {}
        left = min(left, self._settles.get(gamma, left))
        if (left, gamma) not in self._tables:
            table, sweeps = self.graph.q(left, gamma=gamma)
            if sweeps < left:
                self._settles[gamma] = left = sweeps
            while len(self._tables) > max(2, _KEPT_NUMBERS // table.size):
                self._tables.popitem()
            self._tables[left, gamma] = table
        return self._tables[left, gamma][number]

    def q(self, position: Position, gamma: float = 1.0, depth: int | None = None) -> np.ndarray:
        """[A] The value of each move, and −∞ where it is illegal."""
        left, depth = self.env.max_steps - (position.time or 0), depth or self.depth
        if depth is None:
            return self._exact(position.state, left, gamma)
        graph = self.graph = self._listed(position.state, min(depth, left))
        return graph.q(min(depth, left), graph.heuristics() if depth < left else None, gamma)[0][0]

    def plan(self, position: Position) -> Decision:
        q = self.q(position)
        if np.isnan(q).any():
            raise UserError(f"{self.task.name} returned a NaN heuristic")
        best = q >= q.max() - TOLERANCE * max(1, abs(q.max()))
        ranks = np.where(best, self.q(position, _IMPATIENCE), -np.inf) if best.sum() > 1 else best
        extra = {"exact": self.depth is None, "depth": self.depth or self.env.max_steps}
        assert self.graph is not None
        return Decision(int(ranks.argmax()), float(q.max()), len(self.graph), {"q": q}, extra)

    def outline(self, position: Position) -> tuple[Decision, Branch]:
        def value(reached: Position) -> float:
            if (reached.time or 0) >= self.env.max_steps:
                return 0.0
            if self.depth == 1:
                return float(self.env.heuristic(reached.state))
            return float(self.q(reached, depth=self.depth and self.depth - 1).max())

        decision = self.plan(position)
        return decision, outline_expectation(self.env, position, decision, value)
