"""One walk down one root's tree, an edge at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from muzero.core.chance import ChanceModel
from muzero.core.kernel import read
from muzero.core.types import Identity, SearchModel
from muzero.search import chance, rowwise
from muzero.search.rules.rule import Rule
from muzero.search.tree import ILLEGAL_LOGIT, NO_NODE, ROOT, BusyNode, Node, Tree, WaitedNode


class Limits(NamedTuple):
    """Where descent stops short. The node there is evaluated again, and its values averaged."""

    max_depth: int | None = None
    expand_after: Any = 1  # visits that a node needs before it gets children
    best_return: float | None = None  # turns the solver on: see `solver.py`
    leaves: int = 1  # of each tree, for one call of the model
    identity: Identity | None = None  # turns graph search on: see `graph.py`
    films: bool = False  # keeps a `Film` in the tree

    @property
    def waits(self) -> bool:
        return not isinstance(self.expand_after, int) or self.expand_after > 1


class Taken(NamedTuple):
    """The edge that a walk has just taken."""

    depth: Array
    parent: Array
    action: Array
    child: Array  # or NO_NODE
    outcome: Any = None


@dataclass(frozen=True)
class Walker:
    tree: Tree
    model: SearchModel
    rule: Rule
    limits: Limits
    lane: Any
    noise: Any  # this root's

    def first(self) -> Taken:
        return self.take(jnp.int32(1), jnp.int32(ROOT), self.root_action())

    def after(self, taken: Taken) -> Taken:
        return self.take(taken.depth + 1, taken.child, self.action_at(taken.child))

    def root_action(self) -> Array:
        # A rule with a score of its own for the root may keep to a schedule, which must hold.
        is_free = type(self.rule).score_root is Rule.score_root
        return self._best(jnp.int32(ROOT), self.rule.score_root, is_free)

    def action_at(self, index: Array) -> Array:
        """The action to follow from a node below the root."""
        return self._best(index, self.rule.score, True)

    def take(self, depth: Array, index: Array, action: Array) -> Taken:
        if isinstance(self.model, ChanceModel):
            drawn = chance.draw_outcome(self.tree, self.model, self.lane, index, action)
            return Taken(depth, index, action, *drawn)
        return Taken(depth, index, action, read(self.tree.stats.children, index, self.lane, action))

    def goes_on(self, taken: Taken) -> Array:
        stats, limits = self.tree.stats, self.limits
        is_closed = self.tree.edge.terminal if stats.solved is None else stats.solved
        child = jnp.maximum(taken.child, ROOT)
        onward = (taken.child != NO_NODE) & ~read(is_closed, child, self.lane)
        if limits.max_depth is not None:
            onward &= taken.depth < limits.max_depth
        if limits.waits:
            onward &= read(stats.visits, child, self.lane) >= limits.expand_after
        return onward

    def last(self) -> Taken:
        return lax.while_loop(self.goes_on, self.after, self.first())

    def _best(self, index: Array, score: Callable[..., Array], skips: bool) -> Array:
        tree, lane, limits = self.tree, self.lane, self.limits
        view = BusyNode if limits.leaves > 1 else WaitedNode if limits.waits else Node
        node = view(tree, lane, index)
        scores = score(node, self.noise)
        if skips and (skipped := self._avoided(node)) is not False:
            scores = jnp.where(skipped, ILLEGAL_LOGIT, scores)
        # NaN ranks first, as in jnp.argmax: a rule may give 0 / 0 for unvisited actions.
        scores = jnp.where(jnp.isnan(scores), jnp.inf, scores)
        return rowwise.argmax(jnp.where(node.legal, scores, -jnp.inf))

    def _avoided(self, node: Node) -> Any:
        """[A] Moves that are proved already, and new leaves that another walk has taken."""
        stats, place = self.tree.stats, (node.index, self.lane)
        found: Any = False
        if self.limits.best_return is not None:
            found |= node.proved & ~read(stats.solved, *place)
        if isinstance(node, BusyNode):
            found |= (node.pending > 0) & (read(stats.children, *place) == NO_NODE)
        return found
