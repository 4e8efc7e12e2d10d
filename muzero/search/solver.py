"""Exact values, carried up the tree. They hold only on a true simulator without chance.

An end is solved. A move into a solved node is proved. A node is solved once all of its moves are
proved, or one of them is proved to earn the most that the game allows.
"""

import functools

import jax.numpy as jnp
from jax import Array

from muzero.core.progress import say
from muzero.search import rowwise
from muzero.search.tree import Node


def solve(node: Node, best_return: float) -> tuple[Array, Array]:
    """Whether the node is solved, and the best proved Q, which is then its value."""
    best = rowwise.highest(jnp.where(node.proved, node.q, -jnp.inf))
    # A real reduction: given an unrolled one, XLA copies the whole of `proved` at each step.
    return (best >= best_return) | (node.proved | ~node.legal).all(), best


def respecting_proofs(
    root: Node, action: Array, weights: Array, best_return: float
) -> tuple[Array, Array]:
    """A rule's move and policy, less the moves that look worse than a proved one."""
    is_solved, best = solve(root, best_return)
    is_open, is_tried = root.legal & ~root.proved, root.child_visits > 0
    hope = jnp.where(is_open & is_tried, root.q, -jnp.inf).max()
    # An open move that looks no worse may yet turn out better, and a proved one cannot.
    gives_way = (root.q <= hope) | (
        (is_open & ~is_tried).any() & (root.q < jnp.minimum(0, root.raw_value))
    )
    is_worse = (is_tried & (root.q < best)) | (root.proved & gives_way)
    allowed = root.legal & jnp.where(is_solved, root.proved & (root.q == best), ~is_worse)
    kept = jnp.where(allowed, weights + 1e-12, 0)
    other = jnp.where(allowed, root.child_visits + weights, -1).argmax().astype(action.dtype)
    return jnp.where(allowed[action], action, other), kept / kept.sum()


@functools.cache
def note_if_unbounded(name: str, best_return: float) -> None:
    if best_return == jnp.inf:
        say(f"note: {name} has no best_return, so the solver must prove every move of a position")
