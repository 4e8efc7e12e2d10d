"""The way down the tree: for one leaf of each root, or for several that are evaluated together."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core.chance import ChanceModel
from muzero.core.kernel import map_lanes, read, update_lanes, write
from muzero.core.types import SearchModel
from muzero.search import chance, rowwise
from muzero.search.rule import Rule
from muzero.search.tree import ILLEGAL_LOGIT, NO_NODE, ROOT, BusyNode, Node, Tree, WaitedNode


class Limits(NamedTuple):
    """Where descent stops short. The node there is evaluated again, and its values averaged."""

    max_depth: int | None = None
    expand_after: Any = 1  # visits that a node needs before it gets children
    best_return: float | None = None  # turns the solver on: see `solver.py`
    leaves: int = 1  # of each tree, for one call of the model

    @property
    def waits(self) -> bool:
        return not isinstance(self.expand_after, int) or self.expand_after > 1


class Walks(NamedTuple):
    """The last edge of each walk. Every field is [leaves · B], one leaf of all roots first."""

    parent: Array
    action: Array
    child: Array  # the row that it has, or is to get
    outcome: Any
    state: Any  # the parent's


def _walk(
    tree: Tree, model: SearchModel, lane: Array, rule: Rule, noise: Any, limits: Limits
) -> tuple[Any, ...]:
    """Follow the rule down one root's tree to the last edge: parent, action, child, outcome."""
    stats = tree.stats
    view = BusyNode if limits.leaves > 1 else WaitedNode if limits.waits else Node

    def avoided(node: Node) -> Any:
        """[A] Moves that are proved already, and new leaves that another walk has taken."""
        found: Any = False
        if limits.best_return is not None:
            found |= node.proved & ~read(stats.solved, node.index, lane)
        if isinstance(node, BusyNode):
            found |= (node.pending > 0) & (read(stats.children, node.index, lane) == NO_NODE)
        return found

    def choose(index: Any, score: Callable[[Node, Any], Array], skips: bool) -> tuple[Any, ...]:
        node = view(tree, lane, index)
        scores = score(node, noise)
        if skips and (skipped := avoided(node)) is not False:
            scores = jnp.where(skipped, ILLEGAL_LOGIT, scores)
        action = rowwise.argmax(jnp.where(node.legal, scores, -jnp.inf))
        if isinstance(model, ChanceModel):
            return index, action, *chance.draw_outcome(tree, model, lane, index, action)
        return index, action, read(stats.children, index, lane, action), None

    def goes_on(walk: tuple[Any, ...]) -> Array:
        depth, _, _, child, _ = walk
        is_closed = tree.edge.terminal if stats.solved is None else stats.solved
        onward = (child != NO_NODE) & ~read(is_closed, child, lane)
        if limits.max_depth is not None:
            onward &= depth < limits.max_depth
        if limits.waits:
            onward &= read(stats.visits, child, lane) >= limits.expand_after
        return onward

    def step(walk: tuple[Any, ...]) -> tuple[Any, ...]:
        depth, _, _, child, _ = walk
        return depth + 1, *choose(child, rule.score, True)

    # A rule with a score of its own for the root may keep to a schedule, which must not be upset.
    is_free = type(rule).score_root is Rule.score_root
    first: tuple[Any, ...] = (jnp.int32(1), *choose(jnp.int32(ROOT), rule.score_root, is_free))
    return lax.while_loop(goes_on, step, first)[1:]


def _state_at(tree: Tree, node: Array, lane: Any) -> Any:
    return jax.tree.map(lambda x: read(x, node, lane), tree.leaf.state)


def descend(
    tree: Tree, row: Array, model: SearchModel, rule: Rule, noise: Any, limits: Limits
) -> tuple[Tree, Walks]:
    """New nodes are to go in the rows from `row` on."""
    if limits.leaves > 1:
        return _descend_in_turn(tree, row, model, rule, noise, limits)

    def descend_lane(lane: Array, lane_noise: Any) -> Walks:
        parent, action, child, outcome = _walk(tree, model, lane, rule, lane_noise, limits)
        child = jnp.where(child == NO_NODE, row, child)
        return Walks(parent, action, child, outcome, _state_at(tree, parent, lane))

    # An environment's own step runs in the descent if it must be sampled, and may be at fault.
    holds = "" if getattr(model, "label", None) else "the rule"
    lanes = jnp.arange(tree.parent.shape[1], dtype=jnp.int32)
    return tree, map_lanes(descend_lane, lanes, noise, holds=holds)


def _descend_in_turn(
    tree: Tree, row: Array, model: SearchModel, rule: Rule, noise: Any, limits: Limits
) -> tuple[Tree, Walks]:
    """Each walk marks its path as pending, which turns the next ones aside."""

    def descend_lane(pending: Array, rest: Tree, lane: Any, lane_noise: Any) -> tuple[Array, Walks]:
        rest = rest.without_lane_axes()

        def mark(at: tuple[Array, ...]) -> tuple[Array, ...]:
            pending, node, action = at
            pending = write(pending, read(pending, node, lane, action) + 1, node, lane, action)
            return pending, read(rest.parent, node, lane), read(rest.action, node, lane)

        def one(pending: Array, _: None) -> tuple[Array, Walks]:
            busy = rest._replace(stats=rest.stats._replace(pending=pending))
            parent, action, child, _ = _walk(busy, model, lane, rule, lane_noise, limits)
            # The root's parent is NO_NODE, or whatever it was before the tree was carried over.
            start: tuple[Array, ...] = (pending, parent, action)
            top = lax.while_loop(lambda at: at[1] > ROOT, mark, start)
            return mark(top)[0], Walks(parent, action, child, None, _state_at(rest, parent, lane))

        pending, walks = lax.scan(one, pending, length=limits.leaves)
        # Walks that end on the same new edge share the row of the first.
        edges = walks.parent * rest.stats.q.shape[2] + walks.action
        first = (edges[:, None] == edges).argmax(1).astype(jnp.int32)
        child = jnp.where(walks.child == NO_NODE, row + first, walks.child)
        return pending, walks._replace(child=child)

    rest = tree._replace(stats=tree.stats._replace(pending=None)).with_lane_axes()
    pending, walks = update_lanes(descend_lane, tree.stats.pending, rest, noise, holds="the rule")
    walks = jax.tree.map(
        lambda x: x.swapaxes(0, 1).reshape(x.shape[1] * len(x), *x.shape[2:]), walks
    )
    return tree._replace(stats=tree.stats._replace(pending=pending)), walks
