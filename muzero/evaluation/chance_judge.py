"""Exact values under chance, to grade by. A mistake is a move that loses any expected value."""

from collections.abc import Sequence

import jax
import numpy as np

from muzero.core.env import offers
from muzero.core.types import Position, Task
from muzero.evaluation.positions import Case, Notation
from muzero.planners.expectimax import TOLERANCE, Expectimax, ExpectimaxSettings


class ChanceJudge:
    def __init__(self, task: Task) -> None:
        self.task, self.notation = task, Notation(task)
        self.solver = Expectimax(task, ExpectimaxSettings(oracle=True))

    def value_lost(self, case: Case, action: int) -> float:
        q = self.solver.q(case.position)
        lost = float(q.max() - q[action])
        return lost if lost > TOLERANCE * max(1, abs(q.max())) else 0.0

    def all_cases(self, limit: int) -> list[Case] | None:
        """Every unfinished position that can follow the start of seed 0, if at most `limit`."""
        self.solver.q(self.task.open().reset(0))
        graph, env = self.solver.graph, self.solver.env
        assert graph is not None
        if len(graph) > limit:
            return None
        seen = jax.jit(jax.vmap(lambda state: (env.observe(state), env.legal(state))))
        observations, legal = jax.device_get(seen(graph.states))
        cases = []
        for i in range(len(graph)):
            state = jax.tree.map(lambda x, i=i: x[i], graph.states)
            position = Position(state, observations[i].astype(np.float32), legal[i])
            shown = env.render(state) if offers(env, "render") else str(state)
            cases.append(Case(" / ".join(shown.splitlines()), position))
        return cases

    def worst_results(self, cases: Sequence[Case], actions: Sequence[int]) -> None:
        """With chance, no result is guaranteed."""
