"""Dynamics and a planner: the one policy that both training and play run."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.errors import UserError, require_memory
from muzero.core.types import LONGEST_HISTORY, Leaf, Position
from muzero.dynamics.networked import Dynamics
from muzero.envs.history import History
from muzero.networks.network import Network, Weights
from muzero.planners.contract import Plan, PlannerPart, PlanningModel
from muzero.planners.searcher import Searcher, prior_of
from muzero.planners.settings import SearchSettings
from muzero.search.backup import fading
from muzero.search.tree import tree_bytes


class Copies(Protocol):
    """A simulator whose steps are made in Python."""

    def with_states(self, positions: Sequence[Position], key: Any) -> list[Position]:
        """Real positions, with the states that a search starts from."""

    def raise_failure(self) -> None:
        """Call it once a plan has been fetched."""


@functools.partial(jax.jit, static_argnums=0)
def _remember(network: Network, weights: Weights, carried: Any, seen: Array) -> tuple[Any, Array]:
    carried = network.first_memory(1) if carried is None else carried
    carried, recalled = network.remember(weights, carried, seen[None])
    return carried, recalled[0]


@dataclass(frozen=True)
class SearchPolicy:
    dynamics: Dynamics
    searcher: Searcher
    history: History = field(default_factory=History)
    planner: PlannerPart | None = field(default=None, hash=False)  # in place of the searcher
    copies: Copies | None = None

    @property
    def network(self) -> Network:
        return self.dynamics.network

    @property
    def settings(self) -> SearchSettings:
        return self.searcher.settings

    @property
    def lasts(self) -> bool:
        """Whether play takes several compiled calls on one tree."""
        s = self.settings
        return self.planner is None and bool(s.reuse or s.seconds or self.searcher.stops_anywhere)

    @property
    def remembers(self) -> bool:
        return self.history.is_kept or bool(self.network and self.network.recall)

    def recalled(self, weights: Weights, position: Position) -> Position:
        """A position of a live episode, with what h is to be shown for its observation."""
        seen = self.history.recalled(position)
        if not self.network.recall:
            return seen
        return seen._replace(observation=np.asarray(self._remembered(weights, position)[1]))

    def _remembered(self, weights: Weights, position: Position) -> tuple[Any, ...]:
        """It is noted on the position itself, so it cannot reach any other episode."""
        notes = position.notes[0] if position.notes else {}
        if id(weights) not in notes:
            if position.actions and not position.past:
                raise UserError(
                    f"a memory cannot catch up on over {LONGEST_HISTORY - 1} moves that it missed"
                )
            carried = self._remembered(weights, position.before())[0] if position.actions else None
            seen = self.history.recalled(position).observation
            # With the weights, so that nothing else can get their id.
            notes[id(weights)] = (*_remember(self.network, weights, carried, seen), weights)
        return notes[id(weights)]

    def searcher_for(self, weights: Weights | None) -> Searcher:
        """With what the weights have found: the unit of values, and how reliable the model is."""
        searcher, s = self.searcher, self.settings
        if weights is None:
            return searcher
        if s.fading and weights.moments.errors and s.truth != "all":
            searcher = replace(searcher, backup=fading(weights.moments.errors.reliability))
        unit = self.network.support_of(weights).unit
        return replace(searcher, value_limit=searcher.value_limit * unit)

    def with_settings(self, **changes: Any) -> "SearchPolicy":
        settings = self.settings.model_copy(update=changes)
        return replace(self, searcher=replace(self.searcher, settings=settings))

    def plan(
        self,
        weights: Weights | None,
        key: Array,
        positions: Position,
        training: Any = False,
        progress: Any = None,
    ) -> Plan:
        """Choose a move in each of B positions. `progress` goes from 0 to 1 over a training run."""
        dynamics, time = self.dynamics, positions.time
        root, env = dynamics.leaf(weights, positions), dynamics.simulator
        left = env.max_steps - jnp.max(time) if env and time is not None else None
        rest = (self.settings, training, progress, dynamics.identity, left)
        model = PlanningModel(dynamics.model(weights), self.searcher.distribution, *rest)
        plan = (self.planner or self.searcher_for(weights))(key, root, model)
        if isinstance(plan, Plan) and plan.prior is None and plan.candidates is None:
            return plan._replace(prior=prior_of(root) if model.actions.num_discrete else None)
        return plan

    def blank_position(self) -> Position:
        """A batch of one, for tracing. Only an agent with no network is told the time."""
        env, network = self.dynamics.simulator, self.network
        one = Position(
            env.reset(jax.random.key(0)) if env else None,
            network and jnp.zeros(network.inputs.shape),
            jnp.ones(self.searcher.distribution.actions.mask_size, bool),
            time=None if network else 0,
        )
        return jax.tree.map(lambda x: jnp.asarray(x)[None], one)


@functools.lru_cache(64)
def node_bytes(policy: SearchPolicy) -> int:
    def root(key: Array) -> Leaf:
        weights = policy.network and policy.network.init(key)
        return policy.searcher.root(key, policy.dynamics.leaf(weights, policy.blank_position()))

    return tree_bytes(jax.eval_shape(root, jax.ShapeDtypeStruct((2,), jnp.uint32)), 1)


def require_tree_memory(policy: SearchPolicy, batch: int, simulations: int = 0) -> None:
    needed = 2 * batch * node_bytes(policy) * ((simulations or policy.settings.simulations) + 1)
    what = f"a search from {batch:,} positions" if batch > 1 else "the search tree"
    device = jax.local_devices()[0] if policy.network else None
    require_memory(needed, what, "the number of simulations", device)
