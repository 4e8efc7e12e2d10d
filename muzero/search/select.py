"""The way down the tree: for one leaf of each root, or for several that are evaluated together."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core.chance import ChanceModel
from muzero.core.kernel import fused, map_lanes, read, update_lanes, write
from muzero.core.types import SearchModel
from muzero.search import interleaved
from muzero.search.rules.rule import Rule
from muzero.search.tree import NO_NODE, ROOT, Tree
from muzero.search.walk import Limits, Taken, Walker


class Walks(NamedTuple):
    """The last edge of each walk. Every field is [leaves · B], one leaf of all roots first."""

    parent: Array
    action: Array
    child: Array  # the row that it has, or is to get
    outcome: Any
    state: Any  # the parent's


def _state_at(tree: Tree, node: Array, lane: Any) -> Any:
    return jax.tree.map(lambda x: read(x, node, lane), tree.leaf.state)


def descend(
    tree: Tree, row: Array, model: SearchModel, rule: Rule, noise: Any, limits: Limits
) -> tuple[Tree, Walks]:
    """New nodes are to go in the rows from `row` on."""
    if limits.leaves > 1:
        return _descend_in_turn(tree, row, model, rule, noise, limits)

    def ending(lane: Array, last: Taken) -> Walks:
        child = jnp.where(last.child == NO_NODE, row, last.child)
        state = _state_at(tree, last.parent, lane)
        return Walks(last.parent, last.action, child, last.outcome, state)

    def descend_lane(lane: Array, lane_noise: Any) -> Walks:
        return ending(lane, Walker(tree, model, rule, limits, lane, lane_noise).last())

    def walker_of(lane: Array) -> Walker:
        return Walker(tree, model, rule, limits, lane, jax.tree.map(lambda x: read(x, lane), noise))

    def side_by_side() -> Walks:
        lasts = interleaved.last_edges(walker_of, len(lanes))
        return lax.map(lambda walk: ending(*walk), (lanes, lasts))

    def one_by_one() -> Walks:
        # An environment's own step runs in the descent if it must be sampled, and may be at fault.
        holds = "" if getattr(model, "label", None) else "the rule"
        return map_lanes(descend_lane, lanes, noise, holds=holds)

    lanes = jnp.arange(tree.parent.shape[1], dtype=jnp.int32)
    if len(lanes) < interleaved.LEAST_ROOTS or isinstance(model, ChanceModel):
        return tree, one_by_one()
    return tree, fused(side_by_side, otherwise=one_by_one)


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
            walk = Walker(busy, model, rule, limits, lane, lane_noise).last()
            parent, action, child = walk.parent, walk.action, walk.child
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
