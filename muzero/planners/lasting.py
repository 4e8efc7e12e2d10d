"""A search in several compiled calls on one tree, which can stop in time and be kept."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.types import Position
from muzero.planners.packed import Packed
from muzero.planners.policy import SearchPolicy, node_bytes, require_tree_memory
from muzero.search.film import filmed
from muzero.search.reuse import carried_over
from muzero.search.tree import Tree

# The tree is allocated beforehand, and a search by time ends early if it fills it.
_NODES_PER_SECOND, _WITHOUT_NETWORK = 150_000, 500_000
_MOST_BYTES = 2**28
_MOST_ROUNDS = 1024  # in one call


@partial(jax.jit, static_argnums=(0, 1), donate_argnames="old")
def _start(
    policy: SearchPolicy, rows: int, weights: Any, key: Array, at: Position, old: Any, room: Any
) -> tuple[Tree, Array]:
    """A tree, with up to `room` nodes of the `old` one, and its first free row."""
    root = policy.searcher.root(key, policy.dynamics.leaf(weights, at))
    fresh = partial(policy.searcher.plant, key, root, policy.dynamics.model(weights), rows)
    if old is None:
        return fresh(), jnp.int32(1)
    return carried_over(old, root.state, root.legal, room, fresh)


@partial(jax.jit, static_argnums=0, donate_argnames="tree")
def _grow(
    policy: SearchPolicy, weights: Any, key: Array, tree: Tree, row: Any, rounds: Any
) -> Packed:
    model = policy.dynamics.model(weights)
    return Packed.of(policy.searcher_for(weights).resume(key, tree, row, model, rounds))


class LastingSearch:
    """A rule that keeps to a schedule gets whole passes of `simulations`, as many as time allows.
    One that `stops_anywhere` gets at most `simulations` in all.
    """

    def __init__(self, policy: SearchPolicy) -> None:
        s = self.settings = policy.settings
        rate = _NODES_PER_SECOND if policy.network else _WITHOUT_NETWORK / policy.searcher.trees
        fits = max(1, int(min(s.seconds * rate, _MOST_BYTES / node_bytes(policy))))
        self.is_divisible = policy.searcher.stops_anywhere
        if self.is_divisible:
            self.budget = min(s.simulations, fits) if s.seconds else s.simulations
        else:
            self.budget = max(1, fits // s.simulations) * s.simulations
        self.room = self.budget if s.reuse else 1
        self.rows = self.budget + self.room + s.leaves - 1
        if self.rows < 4096:  # Few sizes mean few compilations.
            self.rows = 4 ** math.ceil(math.log(max(self.rows, 64), 4))
        require_tree_memory(policy, 1, self.rows)
        longest = min(_MOST_ROUNDS, self.rows) * s.leaves if self.is_divisible else s.simulations
        # Agents that differ only in their budget share the compiled calls.
        self.policy = policy.with_settings(simulations=longest, seconds=0.0)
        self.tree: Tree | None = None
        self.spent = 0  # simulations of the last search

    def search(
        self,
        weights: Any,
        key: Any,
        position: Position,
        next_key: Callable[[], Any],
        deadline: float,
        films: bool,
    ) -> Packed:
        """From a batch of one position. The next search uses up the arrays of the plan's tree."""
        s, policy = self.settings, self.policy
        old, self.tree = (self.tree if s.reuse else None), None
        tree, row = _start(policy, self.rows, weights, key, position, old, np.int32(self.room))
        tree = filmed(tree, row, self.budget) if films else tree
        # How long a round takes is not known yet, so a search by time starts with one.
        done, rounds = 0, _MOST_ROUNDS if deadline == math.inf else 1
        while True:
            rounds = min(rounds, _MOST_ROUNDS, math.ceil((self.budget - done) / s.leaves))
            before, limit = time.monotonic(), np.int32(rounds) if self.is_divisible else None
            found = _grow(policy, weights, key, tree, np.int32(int(row) + done), limit)
            done += rounds * s.leaves if self.is_divisible else s.simulations
            is_solved, tree, now = found.plans()[0].solved, found.tree, time.monotonic()
            share = (deadline - now) / (now - before + 1e-9) / 2
            # One more whole pass must bring the total nearer to the time allowed.
            if done >= self.budget or is_solved or share <= (0 if self.is_divisible else 1 / 4):
                break
            rounds, key = max(1, int(rounds * min(share, 4))), next_key()
        self.tree, self.spent = tree._replace(film=None), done * policy.searcher.trees
        return found
