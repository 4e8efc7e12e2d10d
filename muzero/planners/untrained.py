"""A planner part on the true simulator, with no network."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from muzero.core.distributions import distribution_for
from muzero.core.errors import UserError, require_memory
from muzero.core.kernel import using_cpu
from muzero.core.types import Env, Leaf, Position, Task, offers
from muzero.dynamics.simulator import simulator_identity, simulator_model
from muzero.envs.builtin.puzzles import puzzle
from muzero.envs.host.copied import CopiedEnv
from muzero.envs.simulators import to_plan_on
from muzero.planners.astar import AStar, require_plain_task
from muzero.planners.base import Decision, OnSimulatorSettings, Planner
from muzero.planners.contract import PlannerPart, PlanningModel
from muzero.planners.mppi import Mppi, budget, require_one_player
from muzero.planners.policy import Searched
from muzero.planners.table import decision_of

_SEQUENCES, _UNDER_CHANCE = 128, 512  # over all iterations, unless `simulations` says otherwise


class MppiSettings(OnSimulatorSettings):
    horizon: int = Field(default=20, ge=1, le=10_000)
    """Moves in each sequence."""
    simulations: int | None = Field(default=None, ge=1, le=50_000_000)
    """Steps of the simulator per move; by default 128 times the horizon, or 512 under chance."""
    iterations: int = Field(default=0, ge=0, le=1000)
    """Rounds of drawing and weighting; 0 for up to 4, as `simulations` allows."""
    temperature: float = Field(default=0.3, gt=0)
    """Of the weights, in standard deviations of the returns."""
    discount: float = Field(default=1.0, gt=0, le=1)
    """γ."""


class AStarSettings(OnSimulatorSettings):
    nodes: int = Field(default=2000, ge=1, le=1_000_000)
    """Most steps of the simulator per move."""
    weight: float = Field(default=1.0, ge=0, le=1)
    """The state with the least weight · g + h is expanded. With 1, and a heuristic that never
    underestimates a value, a solution that it finds is a best one."""
    discount: float | None = Field(default=None, gt=0, le=1)
    """γ. By default 1, and 0.99 on the built-in puzzles, whose reward does not count moves."""


class _Budget(NamedTuple):
    simulations: int


def _by_heuristic(env: Env, seeds: Array, states: Any, terminal: Array) -> tuple[None, Array]:
    return None, jnp.where(terminal, 0, jax.vmap(env.heuristic)(states)).astype(float)


class OnSimulator(Planner):
    """States are valued by the environment's `heuristic`, which is 0 unless it has one."""

    def __init__(self, task: Task, env: Env, part: PlannerPart, calls: int, gamma: float) -> None:
        super().__init__(task)
        self.copies = env if isinstance(env, CopiedEnv) else None
        step = simulator_model(env, partial(_by_heuristic, env), gamma)
        model = PlanningModel(
            step, distribution_for(task.actions), _Budget(calls), identity=simulator_identity(env)
        )

        def table(key: Array, state: Any, legal: Array, left: Array) -> Any:
            root = jax.tree.map(lambda x: x[None], Leaf(state, None, jnp.zeros(()), legal))
            return Searched.of(part(key, root, replace(model, steps_left=left)), root).table()

        self._table = jax.jit(table)

    @using_cpu()
    def plan(self, position: Position) -> Decision:
        key, state = self.next_key(), position.state
        if self.copies:
            self.copies.forget()
            state = self.copies.adopt(position, key)
        left = np.int32(self.task.max_steps - (position.time or 0))
        found = self._table(key, state, position.legal, left)
        table, drawn = jax.tree.map(lambda x: np.asarray(x)[0], found)
        if self.copies:
            self.copies.raise_failure()
        decision = decision_of(table, drawn, f"{self.task.name} returned a NaN or infinite reward")
        return decision._replace(moves={k: v for k, v in decision.moves.items() if k != "prior"})


def mppi(task: Task, s: MppiSettings) -> Planner:
    require_one_player(task)
    env = to_plan_on(task, s.oracle)
    is_random, horizon = not env.deterministic, min(s.horizon, task.max_steps)
    allowed = s.simulations or (_UNDER_CHANCE if is_random else _SEQUENCES) * s.horizon
    if (calls := math.prod(budget(allowed, horizon, s.iterations, 0, is_random))) > allowed:
        raise UserError(f"with this horizon and these iterations, mppi needs simulations={calls}")
    require_memory(64 * calls * max(1, task.num_actions), "mppi", "simulations")
    part = Mppi(horizon, s.iterations, s.temperature)
    return OnSimulator(task, env, part, allowed, s.discount)


def astar(task: Task, s: AStarSettings) -> Planner:
    require_plain_task(task, not (env := to_plan_on(task, s.oracle, doubts=False)).deterministic)
    gamma = s.discount or (puzzle.DISCOUNT if isinstance(task.simulator, puzzle.Puzzle) else 1.0)
    return OnSimulator(task, env, AStar(s.weight, offers(env, "heuristic")), s.nodes, gamma)
