"""Backups: how a node's value follows from what was found below it."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from muzero.search import rowwise
from muzero.search.tree import Node

Backup = Callable[[Node, Array], Array]
"""(node, gain []) -> its new value [], for each node above the one that a simulation ended on.

`gain` is that simulation's return from the node. The node's visits and Q-values already include
the simulation, and `node.value` is still the old value.
"""


def mean(node: Node, gain: Array) -> Array:
    """The mean of all returns through the node, its own evaluation included."""
    return (node.value * (node.evaluations - 1) + gain) / node.evaluations


def highest(node: Node, gain: Array) -> Array:
    """The highest Q among the visited actions."""
    return rowwise.highest(jnp.where(node.child_visits > 0, node.q, -jnp.inf))


BUILT_IN: dict[str, Backup] = {"mean": mean, "max": highest}
