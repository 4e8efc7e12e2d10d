"""Ways to put a node's Q-values on the scale of its prior. Each maps a node to [A]."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from muzero.search import rowwise
from muzero.search.tree import Node

QScale = Callable[[Node], Array]
TINY = float(jnp.finfo(jnp.float32).tiny)


def by_bounds(node: Node, *, min_value: float, max_value: float) -> Array:
    """(Q − min) / (max − min) for known bounds; 0 where unvisited."""
    return jnp.where(node.child_visits > 0, (node.q - min_value) / (max_value - min_value), 0)


def by_siblings(node: Node, *, epsilon: float = 1e-8) -> Array:
    """(Q − min) / (max − min) over the node's value and its visited actions; 0 where unvisited."""
    visited = node.child_visits > 0
    known = jnp.where(visited, node.q, node.value)
    low = jnp.minimum(rowwise.lowest(known), node.value)
    high = jnp.maximum(rowwise.highest(known), node.value)
    return jnp.where(visited, (node.q - low) / jnp.maximum(high - low, epsilon), 0)


def by_tree(node: Node) -> Array:
    """(Q − min) / (max − min) over the whole tree, or Q until two differ; 0 where unvisited."""
    low, high = node.q_range
    scaled = jnp.where(high > low, (node.q - low) / (high - low), node.q)
    return jnp.where(node.child_visits > 0, scaled, 0)


def completed(
    node: Node,
    *,
    value_scale: float = 0.1,
    maxvisit_init: float = 50.0,
    rescale_values: bool = True,
    use_mixed_value: bool = True,
    epsilon: float = 1e-8,
) -> Array:
    """σ(completed Q) = (maxvisit_init + max N) · value_scale · Q, with Q rescaled to [0, 1].

    Unvisited actions get v_mix = (v + ΣN · q̄) / (1 + ΣN), where v is the raw value and q̄ the
    prior-weighted mean Q of the visited actions.
    """
    visited = node.child_visits > 0
    fill = node.raw_value
    if use_mixed_value:
        weight = jnp.where(visited, jnp.maximum(node.prior, TINY), 0)
        # Normalising first keeps the product of a tiny prior and a Q from underflowing.
        share = weight * (1 / jnp.maximum(rowwise.total(weight), TINY))
        fill = (fill + (node.visits - 1) * rowwise.total(share * node.q)) / node.visits
    q = jnp.where(visited, node.q, fill)
    scale = (maxvisit_init + rowwise.highest(node.child_visits)) * value_scale
    if rescale_values:
        low = rowwise.lowest(q)
        return (q - low) * (scale / jnp.maximum(rowwise.highest(q) - low, epsilon))
    return q * scale
