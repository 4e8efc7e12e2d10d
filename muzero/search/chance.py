"""Chance nodes. They take no row of the tree: an action has a list of children, by outcome.

So a simulation still makes one whole move, and a rule sees only nodes where a player chooses.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core import turns
from muzero.core.chance import ChanceModel, pick
from muzero.core.kernel import random_below, random_word, read, scramble
from muzero.search.tree import NO_NODE, Outcomes, Statistics, Tree


def _most_outcomes(visits: Array) -> Array:
    """Progressive widening. Outcomes that are not listed may never repeat, so their number is
    limited, and the tree still grows deeper. The limit must grow fast enough to admit rare ones.
    """
    root = jnp.sqrt(visits + 1.0)
    return root * jnp.maximum(2, 0.7 * jnp.sqrt(root))


def _later(outcomes: Outcomes, lane: Any, node: Array, steps: Array) -> Array:
    return lax.fori_loop(0, steps, lambda _, at: read(outcomes.sibling, at, lane), node)


def draw_outcome(
    tree: Tree, model: ChanceModel, lane: Array, node: Any, action: Array
) -> tuple[Array, Outcomes]:
    """The child that this visit of the action leads to, or NO_NODE and the entry of a new one."""
    outcomes = tree.outcomes
    assert outcomes is not None
    first, visits = (
        read(x, node, lane, action) for x in (tree.stats.children, tree.stats.child_visits)
    )
    # Steps of the golden ratio spread an action's draws evenly. All actions of a node get the same
    # ones, so that luck hardly decides between them.
    draw = scramble(read(outcomes.draw, node, lane)) + visits.astype(jnp.uint32) * jnp.uint32(
        0x9E3779B9
    )
    if model.label is None:
        odds = read(tree.edge.odds, jnp.maximum(first, 0), lane)
        label = pick(odds, draw).astype(jnp.uint32)
    else:
        label = model.label(
            jax.tree.map(lambda x: read(x, node, lane), tree.leaf.state), action, draw
        )

    def differs(at: tuple[Array, Array]) -> Array:
        return (at[0] != NO_NODE) & (read(outcomes.label, at[0], lane) != label)

    child, count = lax.while_loop(
        differs, lambda at: (read(outcomes.sibling, at[0], lane), at[1] + 1), (first, jnp.int32(0))
    )
    if model.label is not None:
        is_full = (child == NO_NODE) & (count >= _most_outcomes(visits))
        steps = jnp.where(is_full, random_below(random_word(draw, 1), count), 0)
        other = _later(outcomes, lane, first, steps)
        # An end cannot grow deeper, so nothing is gained by visiting it in place of a new outcome.
        is_full &= ~read(tree.edge.terminal, jnp.maximum(other, 0), lane)
        child = jnp.where(is_full, other, child)
    # A child that is evaluated again must be reached by its own draw.
    draw = jnp.where(child == NO_NODE, draw, read(outcomes.draw, jnp.maximum(child, 0), lane))
    return child, Outcomes(first, label, draw)


def expectation(tree: Tree, stats: Statistics, lane: Any, first: Array) -> tuple[Array, Array]:
    """An action's visits, and its Q = Σ w · (r + d · V) / Σ w over the outcomes from `first` on.

    w is an outcome's probability where they are listed, and otherwise its visits. A model that
    estimates Q itself gives that to the probability that has not been visited.
    """
    outcomes, edge = tree.outcomes, tree.edge
    assert outcomes is not None

    def add(sums: tuple[Array, ...]) -> tuple[Array, ...]:
        node, visits, mass, total = sums
        count = weight = read(stats.visits, node, lane)
        if edge.odds is not None:
            weight = read(edge.odds, node, lane, read(outcomes.label, node, lane))
        q = turns.backed_up(
            *(read(x, node, lane) for x in (edge.reward, edge.discount, stats.value))
        )
        return read(outcomes.sibling, node, lane), visits + count, mass + weight, total + weight * q

    start: tuple[Array, ...] = (first, jnp.int32(0), jnp.zeros(()), jnp.zeros(()))
    _, visits, mass, total = lax.while_loop(lambda sums: sums[0] != NO_NODE, add, start)
    if edge.expected is not None:
        return visits, total + (1 - mass) * read(edge.expected, first, lane)
    return visits, total / mass
