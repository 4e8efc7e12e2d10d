"""A game tree written out as nested lists, as a game."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.env import Env, Step
from muzero.core.errors import UserError
from muzero.core.kernel import read

MOST_NODES = 100_000
MOST_BRANCHES = 256
MOST_LEVELS = 200

Path = tuple[int, ...]


class ExplicitTree(Env):
    """Max and min alternate, max first. Leaves are numbers, for max. A state is a node's index."""

    num_players = 2

    def __init__(self, tree: Sequence[Any]) -> None:
        self.paths: list[Path] = [()]
        self.leaves: dict[Path, float] = {}
        nodes, children = [tree], []
        for index, node in enumerate(nodes):
            path = self.paths[index]
            if path and isinstance(node, Real) and math.isfinite(node):
                self.leaves[path], node = float(node), ()
            elif not isinstance(node, list | tuple) or not node:
                raise UserError(
                    f"node {list(path)} of the tree is {node!r:.40}: give a non-empty list, "
                    "or below the root a finite number"
                )
            if (
                len(nodes) + len(node) > MOST_NODES
                or len(node) > MOST_BRANCHES
                or len(path) > MOST_LEVELS
            ):
                raise UserError(
                    f"a tree may have {MOST_NODES:,} nodes, {MOST_BRANCHES} branches at a node "
                    f"and {MOST_LEVELS} levels"
                )
            children.append(range(len(nodes), len(nodes) + len(node)))
            nodes.extend(node)
            self.paths.extend((*path, action) for action in range(len(node)))
        self.num_actions, self.max_steps = max(map(len, children)), len(self.paths[-1])
        self.first_child = np.array([span.start for span in children], np.int32)
        self.branches = np.array([len(span) for span in children], np.int32)
        # Max moves into the nodes of odd depth.
        rewards = [self.leaves.get(path, 0) * -((-1) ** len(path)) for path in self.paths]
        self.rewards = np.array(rewards, np.float32)

    def reset(self, key: Array) -> Array:
        return jnp.int32(0)

    def step(self, state: Array, action: Array, key: Array) -> Step:
        child = read(jnp.asarray(self.first_child), state) + action
        goes_on = read(jnp.asarray(self.branches), child) > 0
        return Step(child, read(jnp.asarray(self.rewards), child), -goes_on.astype(jnp.float32))

    def observe(self, state: Array) -> Array:
        return state[None]

    def legal(self, state: Array) -> Array:
        return jnp.arange(self.num_actions) < read(jnp.asarray(self.branches), state)
