"""UCB1, the rule of UCT."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from muzero.search.rules.rule import Rule, tie_breaks
from muzero.search.tree import ROOT, Node


@dataclass(frozen=True)
class Ucb(Rule):
    """Unvisited actions first, in random order. Then Q + c · s · √(ln N / N(a)).

    With `normalize`, s is half the spread of the returns seen at the root, so one c suits returns
    of any size. For outcomes of ±1 that is 1, as it is without.

    Where outcomes of chance are not listed, the returns seen say nothing of a rare prize. So with
    `seeks_rare`, each of the root's A actions gets at least N^¾ / A visits.
    """

    c: Any = 1.4
    normalize: bool = True
    seeks_rare: bool = False

    def score(self, node: Node, noise: Array) -> Array:
        weight = self.c * jnp.sqrt(jnp.log(node.visits))
        if self.normalize:
            weight *= jnp.where(node.return_spread > 0, node.return_spread / 2, 1)
        bound = node.q + weight / jnp.sqrt(jnp.maximum(node.child_visits, 1))
        if self.seeks_rare:
            is_due = node.child_visits * len(node.q) < node.visits**0.75
            bound = jnp.where(is_due & (node.index == ROOT), 1e29 / (node.child_visits + 1), bound)
        return jnp.where(node.child_visits == 0, 1e30 * (1 + tie_breaks(node, noise)), bound)
