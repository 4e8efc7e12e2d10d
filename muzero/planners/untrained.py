"""MPPI and A* as agents on the true simulator, with no network."""

import math
from typing import Any

from pydantic import Field

from muzero.core.distributions import distribution_for
from muzero.core.env import Env, offers
from muzero.core.types import Task
from muzero.dynamics.plain import HeuristicDynamics
from muzero.envs.builtin.puzzles import puzzle
from muzero.envs.host.copied import CopiedEnv
from muzero.envs.simulators import to_plan_on
from muzero.planners.agent import Agent
from muzero.planners.astar import AStar, require_plain_task
from muzero.planners.base import OnSimulatorSettings
from muzero.planners.contract import PlannerPart
from muzero.planners.mppi import Mppi, require_one_player
from muzero.planners.policy import SearchPolicy
from muzero.planners.searcher import Searcher
from muzero.planners.settings import SearchSettings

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


def _agent(task: Task, env: Env, planner: PlannerPart, simulations: int, gamma: float) -> Agent:
    settings = SearchSettings.model_construct(simulations=simulations)
    searcher = Searcher(settings, distribution_for(task.actions), math.inf)
    parts: Any = {"planner": planner, "copies": env if isinstance(env, CopiedEnv) else None}
    return Agent(task, SearchPolicy(HeuristicDynamics(env, gamma), searcher, **parts), None)


def mppi(task: Task, s: MppiSettings) -> Agent:
    require_one_player(task)
    is_random = not (env := to_plan_on(task, s.oracle)).deterministic
    allowed = s.simulations or (_UNDER_CHANCE if is_random else _SEQUENCES) * s.horizon
    planner = Mppi(min(s.horizon, task.max_steps), s.iterations, s.temperature)
    planner.require_budget(allowed, is_random)
    return _agent(task, env, planner, allowed, s.discount)


def astar(task: Task, s: AStarSettings) -> Agent:
    require_plain_task(task, not (env := to_plan_on(task, s.oracle, doubts=False)).deterministic)
    gamma = s.discount or (puzzle.DISCOUNT if isinstance(task.simulator, puzzle.Puzzle) else 1.0)
    return _agent(task, env, AStar(s.weight, offers(env, "heuristic")), s.nodes, gamma)
