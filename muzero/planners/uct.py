"""UCT: an agent on the simulator, with rollouts at its leaves, and UCB1 as its rule."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from muzero.core import turns
from muzero.core.distributions import distribution_for
from muzero.core.env import Env, count_outcomes
from muzero.core.errors import UserError
from muzero.core.types import Leaf, Task
from muzero.dynamics.plain import RolloutDynamics
from muzero.envs.host.cloned import ClonedEnv, Playouts
from muzero.envs.host.copied import CopiedEnv
from muzero.envs.simulators import require_zero_sum, to_plan_on
from muzero.planners.agent import Agent
from muzero.planners.base import OnSimulatorSettings
from muzero.planners.contract import Plan
from muzero.planners.policy import SearchPolicy
from muzero.planners.searcher import Searcher
from muzero.planners.settings import SearchSettings
from muzero.search.loop import Result
from muzero.search.rules.rule import most_visited
from muzero.search.rules.ucb import Ucb
from muzero.search.solver import note_if_unbounded
from muzero.search.tree import Tree

DEFAULT_SIMULATIONS = 200
_MOST_SIMULATIONS = 50_000_000


class UctSettings(OnSimulatorSettings):
    simulations: int | None = Field(default=None, ge=1, le=_MOST_SIMULATIONS)
    """Simulations per move and tree; 200 unless `seconds` is given."""
    seconds: float | None = Field(default=None, gt=0)
    """Time per move. With `simulations` too, whichever runs out first."""
    c: float = Field(default=1.4, ge=0)
    """UCB1's exploration constant."""
    normalize: bool = True
    """Measure `c` in half the spread of the returns seen, which is 1 for outcomes of ±1."""
    rollouts: int = Field(default=1, ge=1, le=100_000)
    """Rollouts averaged at each leaf."""
    depth: int | None = Field(default=None, ge=1, lt=2**31)
    """Deepest node of the tree."""
    horizon: int | None = Field(default=None, ge=1, lt=2**31)
    """Most steps in a rollout; by default the environment's time limit."""
    discount: float = Field(default=1.0, gt=0, le=1)
    """γ."""
    expand_after: int = Field(default=1, ge=1, lt=2**31)
    """Visits that a leaf needs before it is expanded."""
    reuse: bool = True
    """Keep the subtree of the position reached. Not where steps are random or actions drawn."""
    trees: int = Field(default=1, ge=1, le=4096)
    """Independent trees whose root visits are summed: root-parallel search."""
    samples: int = Field(default=0, ge=0, le=1024)
    """Actions drawn uniformly at each node.

    0 takes all discrete actions, and draws 16 of others.
    """
    solver: bool = False
    """Carry proved wins, losses and draws up the tree, and stop once the root is solved."""
    graph: bool = False
    """Equal states share a node. The graph is then not kept from move to move."""
    leaves: int = Field(default=1, ge=1, le=1024)
    """Leaves of one tree that are valued together. `simulations` is rounded up to a multiple."""


class _RootParallel(Searcher):
    """Independent trees from one position, whose visits are summed."""

    stops_anywhere = True

    def root(self, key: Array, leaf: Leaf) -> Leaf:
        """All trees get the same drawn actions."""
        return jax.tree.map(lambda x: jnp.repeat(x, self.trees, 0), super().root(key, leaf))

    def as_plan(self, root: Leaf, found: Result, tree: Tree | None) -> Plan:
        if self.trees > 1:
            root, visits = jax.tree.map(lambda x: x[:1], root), found.visits.sum(0, keepdims=True)
            q = (found.visits * found.q).sum(0) / jnp.maximum(visits, 1)
            action = most_visited(visits, q, root.legal)[None]
            shares = (found.visits / jnp.maximum(visits, 1))[..., None]
            each = jax.tree.map(lambda x: (shares * x).sum(0, keepdims=True), found.returns)
            found = Result(action, visits / visits.sum(), found.value, visits, q, returns=each)
        return super().as_plan(root, found, tree)

    def value(self, found: Result) -> Array:
        return found.q[0, found.action]

    def values(self, found: Result) -> Array:
        return found.returns[0, found.action]


def _policy(task: Task, env: Env, s: UctSettings) -> SearchPolicy:
    is_plain = bool(task.simulator and env.deterministic and task.num_actions and not s.samples)
    if (s.solver or s.graph or s.leaves > 1) and not is_plain:
        raise UserError(
            "graph, solver and leaves need a simulator without chance, and all actions searched"
        )
    if s.graph and (s.solver or max(s.leaves, s.expand_after) > 1):
        raise UserError("graph cannot go with solver, leaves or expand_after")
    if s.solver and s.trees > 1:
        raise UserError("the solver works in one tree, so it cannot go with trees")
    if s.solver or s.graph:
        require_zero_sum(task, "the solver" if s.solver else "graph search")
    if s.solver:
        note_if_unbounded(task.name, env.best_return)
    is_simple = s.rollouts == s.discount == 1 and s.horizon is None and env.deterministic
    is_simple &= not turns.seats(env)
    playouts = Playouts(env) if is_simple and isinstance(env, ClonedEnv) else None
    dynamics = RolloutDynamics(env, s.discount, s.rollouts, s.horizon, playouts)
    settings = SearchSettings.model_construct(
        **s.model_dump(include={"expand_after", "samples", "solver", "graph", "leaves"}),
        simulations=s.simulations or (_MOST_SIMULATIONS if s.seconds else DEFAULT_SIMULATIONS),
        seconds=s.seconds or 0.0,
        max_depth=s.depth or 0,
        reuse=s.reuse and is_plain and not s.graph,
    )
    searcher = _RootParallel(
        settings,
        distribution_for(task.actions),
        math.inf,
        Ucb(s.c, s.normalize, seeks_rare=not (env.deterministic or count_outcomes(env))),
        best_return=env.best_return,
        identity=dynamics.identity if s.graph else None,
        trees=s.trees,
    )
    return SearchPolicy(dynamics, searcher, copies=env if isinstance(env, CopiedEnv) else playouts)


class Uct(Agent):
    """Once copies draw their first random number, it plans again with chance nodes."""

    def __init__(self, task: Task, settings: UctSettings) -> None:
        env, self.settings = to_plan_on(task, settings.oracle, adapts=True), settings
        super().__init__(task, _policy(task, env, settings), None)

    def _plans(self, *given: Any, **options: Any) -> list[Plan]:
        plans, env = super()._plans(*given, **options), self.policy.copies
        if not (isinstance(env, CopiedEnv) and env.deterministic and env.has_drawn()):
            return plans
        self._use(_policy(self.task, CopiedEnv(env.task, True), self.settings))
        return super()._plans(*given, **options)
