"""A network, its dynamics and a planner: the one policy that both training and evaluation run."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.errors import require_memory
from muzero.core.types import Leaf, Position
from muzero.dynamics.networked import Dynamics
from muzero.dynamics.sampled import Drawn
from muzero.envs.history import History
from muzero.envs.host.copied import CopiedEnv
from muzero.networks.network import Network, Weights
from muzero.planners.contract import Plan, PlannerPart, PlanningModel
from muzero.planners.searcher import Searcher
from muzero.planners.settings import SearchSettings
from muzero.planners.table import Table
from muzero.search.loop import Result
from muzero.search.tree import Tree, mask_logits, tree_bytes


class Searched(NamedTuple):
    """A plan by slots, as it is shown. Only tree search has a tree."""

    root: Leaf
    result: Result
    tree: Tree | None

    @classmethod
    def of(cls, plan: Plan, root: Leaf) -> "Searched":
        if plan.details is not None:
            slots, result, tree = plan.details
            return cls(slots, result._replace(value=plan.value), tree)
        zeros = jnp.zeros_like(plan.policy)
        figures = [plan.policy, *(zeros if x is None else x for x in (plan.visits, plan.q))]
        action = plan.action
        if plan.candidates is not None:
            # The move played need not be among the candidates, so it gets the first slot.
            slots = jnp.concatenate([plan.action[:, None], plan.candidates], 1)
            figures = [jnp.pad(x, ((0, 0), (1, 0))) for x in figures]
            action, everywhere = jnp.zeros(len(slots), int), jnp.ones(slots.shape[:2], bool)
            root = Leaf(Drawn(root.state, slots), None, root.value, everywhere)
        return cls(root, Result(action, figures[0], plan.value, *figures[1:]), None)

    def table(self) -> tuple[Array, Array | None]:
        """A packed `Table`, and the drawn actions if there are any."""
        root, found, _ = self
        logits = jnp.zeros(root.legal.shape) if root.logits is None else root.logits
        table = Table(
            found.action[:, None],
            found.value[:, None],
            jax.nn.softmax(mask_logits(logits, root.legal)),
            found.weights,
            found.visits,
            found.q,
            root.legal,
            found.proved,
            None if found.solved is None else found.solved[:, None],
        )
        return table.packed(), root.state.actions if isinstance(root.state, Drawn) else None


@dataclass(frozen=True)
class SearchPolicy:
    network: Network
    dynamics: Dynamics
    searcher: Searcher
    history: History
    planner: PlannerPart | None = field(default=None, hash=False)  # in place of the searcher
    copies: CopiedEnv | None = None  # the simulator, where it steps copies of a host environment

    @property
    def settings(self) -> SearchSettings:
        return self.searcher.settings

    @property
    def lasts(self) -> bool:
        """Whether play goes on with one tree, for a time or to the next move."""
        return self.planner is None and bool(self.settings.reuse | (self.settings.seconds > 0))

    def searcher_for(self, weights: Weights) -> Searcher:
        """Search sees true values, so its limits are in the unit that the weights have found."""
        limit = self.searcher.value_limit * self.network.support_of(weights).unit
        return replace(self.searcher, value_limit=limit)

    def with_states(self, positions: Sequence[Position], key: Any) -> list[Position]:
        """Live positions of a host environment, with the states that its copies start from."""
        assert self.copies is not None
        self.copies.forget()
        return [x._replace(state=self.copies.adopt(x, key)) for x in positions]

    def raise_failure(self) -> None:
        """Call it once a plan has been fetched."""
        if self.copies:
            self.copies.raise_failure()

    def with_settings(self, **changes: Any) -> "SearchPolicy":
        settings = self.settings.model_copy(update=changes)
        return replace(self, searcher=replace(self.searcher, settings=settings))

    def plan(
        self,
        weights: Weights,
        key: Array,
        positions: Position,
        training: Any = False,
        progress: Any = None,
    ) -> tuple[Plan, Leaf]:
        """Choose a move in each of B positions. `progress` goes from 0 to 1 over a training run."""
        root, step = self.dynamics.leaf(weights, positions), self.dynamics.model(weights)
        model = PlanningModel(
            step,
            self.network.distribution,
            self.settings,
            training,
            progress,
            self.dynamics.identity,
        )
        return (self.planner or self.searcher_for(weights))(key, root, model), root

    def search(self, weights: Weights, key: Array, positions: Position, *when: Any) -> Searched:
        return Searched.of(*self.plan(weights, key, positions, *when))

    def blank_position(self) -> Position:
        """A batch of one, for tracing."""
        env, network = self.dynamics.simulator, self.network
        state = env.reset(jax.random.key(0)) if env else None
        one = Position(
            state, jnp.zeros(network.inputs.shape), jnp.ones(network.actions.mask_size, bool)
        )
        return jax.tree.map(lambda x: jnp.asarray(x)[None], one)


@functools.lru_cache(64)
def node_bytes(policy: SearchPolicy) -> int:
    def root(key: Array) -> Leaf:
        leaf = policy.dynamics.leaf(policy.network.init(key), policy.blank_position())
        return policy.searcher.root(key, leaf)

    return tree_bytes(jax.eval_shape(root, jax.ShapeDtypeStruct((2,), jnp.uint32)), 1)


def require_tree_memory(policy: SearchPolicy, batch: int, simulations: int = 0) -> None:
    needed = 2 * batch * node_bytes(policy) * ((simulations or policy.settings.simulations) + 1)
    what = f"a search from {batch:,} positions"
    require_memory(needed, what, "the number of simulations", jax.local_devices()[0])
