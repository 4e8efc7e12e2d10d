"""Carrying a subtree over to the next move."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core.kernel import map_lanes, read, write
from muzero.search.tree import NO_NODE, ROOT, Range, Tree


def find_state(tree: Tree, states: Any, legal: Array) -> Array:
    """[B] The most visited unfinished node that holds each lane's state, or NO_NODE."""
    same = (tree.stats.visits > 0) & ~tree.edge.terminal
    # A caller may have masked moves that the old search tried.
    same &= (tree.leaf.legal == legal).all(-1)
    for stored, wanted in zip(
        jax.tree.leaves(tree.leaf.state), jax.tree.leaves(states), strict=True
    ):
        same &= (stored == wanted).reshape(*same.shape, -1).all(-1)
    return jnp.where(same.any(0), (same * tree.stats.visits).argmax(0), NO_NODE).astype(jnp.int32)


def carried_over(
    tree: Tree, states: Any, legal: Array, room: Any, fresh: Callable[[], Tree]
) -> tuple[Tree, Array]:
    """The old subtrees at `states` if each lane has one, else `fresh()`, and the first free row."""
    nodes = find_state(tree, states, legal)
    return lax.cond(
        (nodes != NO_NODE).all(), lambda: reroot(tree, nodes, room), lambda: (fresh(), jnp.int32(1))
    )


def _new_rows(parents: Array, root: Array, room: Any) -> tuple[Array, Array, Array]:
    """For one lane: each node's new row or NO_NODE, each new row's old one, and their number."""

    # A parent always has a lower row than its children, so one pass finds all descendants.
    def consider(node: Array, kept: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        new, old, count = kept
        parent = read(parents, node)
        inside = (parent != NO_NODE) & (read(new, parent) != NO_NODE)
        new = write(
            new, jnp.where((inside | (node == root)) & (count < room), count, NO_NODE), node
        )
        return new, write(old, node, count), count + (read(new, node) != NO_NODE)

    blank = jnp.full_like(parents, NO_NODE)
    return lax.fori_loop(root, parents.shape[0], consider, (blank, blank, jnp.int32(0)))


def reroot(tree: Tree, roots: Array, room: Any) -> tuple[Tree, Array]:
    """Move each lane's subtree to the first rows, and return it with the first row left free.

    At most `room` nodes are kept, the oldest. An action whose child is dropped becomes unvisited.
    """
    parents = jnp.where(tree.stats.visits > 0, tree.parent, NO_NODE)
    new, old, counts = map_lanes(lambda p, r: _new_rows(p, r, room), parents.T, roots)
    new, old, lanes = new.T, old.T, jnp.arange(roots.shape[0])
    used = jnp.arange(old.shape[0])[:, None] < counts

    def moved(array: Array) -> Array:
        return array[jnp.where(used, old, ROOT), lanes]

    def renumbered(rows: Array, lanes: Array) -> Array:
        return jnp.where(rows == NO_NODE, NO_NODE, new[rows, lanes])

    stats, leaf, prior, edge, parent, action = jax.tree.map(
        moved, (tree.stats, tree.leaf, tree.prior, tree.edge, tree.parent, tree.action)
    )
    children = jnp.where(used[..., None], renumbered(stats.children, lanes[:, None]), NO_NODE)
    stats = stats._replace(
        visits=stats.visits * used,
        value=stats.value * used,
        children=children,
        child_visits=jnp.where(children == NO_NODE, 0, stats.child_visits),
        q=jnp.where(children == NO_NODE, 0, stats.q),
    )
    if stats.solved is not None:
        stats = stats._replace(
            solved=stats.solved & used, proved=stats.proved & (children != NO_NODE)
        )
    kept = tree._replace(
        stats=stats,
        leaf=leaf,
        prior=prior,
        edge=edge,
        parent=renumbered(parent, lanes),
        action=action,
    )
    afresh = Range.empty(roots.shape)
    return kept._replace(returns=afresh, q_range=afresh), counts.max()
