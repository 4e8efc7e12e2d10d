"""A trained agent's search on a tree that lasts: for a given time, or to the next move."""

import time
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.kernel import on_one_device
from muzero.core.types import Position
from muzero.networks.network import Weights
from muzero.planners.policy import Searched, SearchPolicy, node_bytes, require_tree_memory
from muzero.planners.table import Table
from muzero.search.reuse import carried_over
from muzero.search.tree import ROOT, Tree

# The tree is allocated beforehand, and a search by time ends early if it fills it.
_NODES_PER_SECOND = 150_000
_MOST_BYTES = 2**28


@partial(jax.jit, static_argnums=(0, 1), donate_argnames="old")
def _start(
    policy: SearchPolicy,
    rows: tuple[int, int],
    weights: Weights,
    key: Array,
    position: Position,
    old: Any,
) -> tuple[Tree, Array]:
    def fresh() -> Tree:
        root = policy.searcher.root(key, policy.dynamics.leaf(weights, position))
        return policy.searcher.plant(key, root, policy.dynamics.model(weights), sum(rows))

    if old is None:
        return fresh(), jnp.int32(1)
    return carried_over(old, position.state, position.legal, rows[0], fresh)


@partial(jax.jit, static_argnums=0, donate_argnames="tree")
def _go_on(
    policy: SearchPolicy, weights: Weights, key: Array, tree: Tree, row: Array
) -> tuple[Any, Tree, Array]:
    model = policy.dynamics.model(weights)
    result, tree = policy.searcher_for(weights).resume(
        jax.random.fold_in(key, row), tree, row, model
    )
    root = jax.tree.map(lambda x: x[ROOT], tree.leaf)
    table = Searched(root, result._replace(value=policy.searcher.value(result)), None).table()
    return table, tree, row + policy.settings.simulations


class ContinuedSearch:
    def __init__(self, policy: SearchPolicy) -> None:
        self.policy, s = policy, policy.settings
        wanted = min(s.seconds * _NODES_PER_SECOND, _MOST_BYTES / node_bytes(policy))
        self.passes = max(1, int(wanted // s.simulations))
        new = self.passes * s.simulations
        self.rows = new if s.reuse else 1, new  # that are kept, and that a move may add
        require_tree_memory(policy, 1, sum(self.rows))
        self.tree: Tree | None = None

    @on_one_device()
    def search(self, weights: Weights, key: Any, position: Position) -> tuple[Any, int]:
        """`Searched.table` for a batch of one position, and the simulations that it took."""
        s, started = self.policy.settings, time.monotonic()
        old, self.tree = (self.tree if s.reuse else None), None
        tree, row = _start(self.policy, self.rows, weights, key, position, old)
        for done in range(1, self.passes + 1):  # noqa: B007
            before = time.monotonic()
            (table, drawn), tree, row = _go_on(self.policy, weights, key, tree, row)
            table, now = np.asarray(table), time.monotonic()
            # One more pass must bring the total nearer to the time allowed.
            if now + (now - before) / 2 > started + s.seconds or Table(*table[0]).is_solved:
                break
        self.tree = tree
        return (table, drawn), done * s.simulations
