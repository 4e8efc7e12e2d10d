"""A network, its dynamics and a planner: the one policy that both training and evaluation run."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.errors import require_memory
from muzero.core.types import Leaf, Position
from muzero.dynamics.networked import Dynamics
from muzero.dynamics.sampled import Drawn
from muzero.envs.history import History
from muzero.networks.network import Network, Weights
from muzero.planners.searcher import Searcher
from muzero.planners.settings import SearchSettings
from muzero.search.loop import Result
from muzero.search.tree import Tree, mask_logits, tree_bytes


class Searched(NamedTuple):
    root: Leaf
    result: Result
    tree: Tree | None

    def table(self, settings: SearchSettings) -> tuple[Array, Array | None]:
        """The results as one array [B, rows, A], since each array fetched costs time.

        Also the drawn actions, if any.
        """
        root, found, _ = self
        prior = jax.nn.softmax(mask_logits(root.logits, root.legal))
        value = found.value
        if (settings.rule, settings.backup) == ("gumbel", "mean"):
            # Halving spends most simulations on moves that it drops, so their mean is far too low.
            is_exact = False if found.solved is None else found.solved
            value = jnp.where(is_exact, value, found.policy_value)
        single = (found.action[:, None], value[:, None])
        rows = [*single, prior, found.weights, found.visits, found.q, root.legal]
        if found.solved is not None:
            rows += [found.proved, found.solved[:, None]]
        drawn = root.state.actions if isinstance(root.state, Drawn) else None
        return jnp.stack(jnp.broadcast_arrays(*rows), 1), drawn

    @staticmethod
    def is_solved(table: Any) -> bool:
        return bool(table[:, 8:].any())


@dataclass(frozen=True)
class SearchPolicy:
    network: Network
    dynamics: Dynamics
    searcher: Searcher
    history: History

    @property
    def settings(self) -> SearchSettings:
        return self.searcher.settings

    def search(
        self,
        weights: Weights,
        key: Array,
        positions: Position,
        training: Any = False,
        progress: Any = None,
    ) -> Searched:
        """Choose a move in each of B positions. `progress` goes from 0 to 1 over a training run."""
        root = self.searcher.root(key, self.dynamics.leaf(weights, positions))
        model = self.dynamics.model(weights)
        return Searched(root, *self.searcher.search(key, root, model, training, progress))

    def blank_position(self) -> Position:
        """A batch of one, for tracing."""
        env, network = self.dynamics.simulator, self.network
        state = env.reset(jax.random.key(0)) if env else None
        one = Position(
            state, jnp.zeros(network.inputs.shape), jnp.ones(network.actions.num_discrete, bool)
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
    require_memory(needed, f"a search from {batch:,} positions", "the number of simulations")
