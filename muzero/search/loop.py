"""The one search loop: descend by a rule, expand by a model, back the value up."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core.chance import ChanceModel, pick
from muzero.core.kernel import fused, map_lanes, read, update_lanes, write
from muzero.core.types import Leaf, SearchModel
from muzero.search import chance, rowwise
from muzero.search.backup import Backup, mean
from muzero.search.rule import Rule
from muzero.search.tree import (
    NO_NODE,
    ROOT,
    Node,
    Range,
    Statistics,
    Tree,
    WaitedNode,
    new_tree,
    store_leaf,
    store_row,
    with_chance,
)


class Limits(NamedTuple):
    """Where descent stops short. The node there is evaluated again, and its values averaged."""

    max_depth: int | None = None
    expand_after: Any = 1  # visits that a node needs before it gets children

    @property
    def waits(self) -> bool:
        return not isinstance(self.expand_after, int) or self.expand_after > 1


NO_LIMITS = Limits()


class Result(NamedTuple):
    """What a search found at each of B roots."""

    action: Array  # [B]
    weights: Array  # [B, A] the improved policy
    value: Array  # [B]
    visits: Array  # [B, A]
    q: Array  # [B, A]


def search(
    key: Array,
    root: Leaf,
    model: SearchModel,
    rule: Rule,
    simulations: int,
    limits: Limits = NO_LIMITS,
    backup: Backup = mean,
) -> tuple[Result, Tree]:
    """Run `simulations` simulations from each root. Call it under `jax.jit`."""
    noise_key, model_key = jax.random.split(key)
    root, noise = rule.start(noise_key, root, simulations)
    keys = jax.random.split(model_key, simulations)
    tree = grow(plant(key, root, model, simulations + 1), keys, model, rule, noise, limits, backup)
    return decide(tree, rule, noise), tree


def plant(key: Array, root: Leaf, model: SearchModel, capacity: int) -> Tree:
    """A tree for this model to grow."""
    tree = new_tree(root, capacity)
    if isinstance(model, ChanceModel):
        return with_chance(tree, jax.random.fold_in(key, 2), model.outcomes, model.estimates)
    return tree


def grow(
    tree: Tree,
    keys: Array,
    model: SearchModel,
    rule: Rule,
    noise: Any,
    limits: Limits = NO_LIMITS,
    backup: Backup = mean,
    *,
    first_row: Any = 1,
    loop: Callable[..., Tree] = lax.fori_loop,
) -> Tree:
    """Run one simulation per key. Simulation i puts its new node in row `first_row + i`."""
    lanes = jnp.arange(tree.parent.shape[1], dtype=jnp.int32)

    def simulate(i: Array, tree: Tree) -> Tree:
        row = jnp.asarray(first_row + i, jnp.int32)

        def descend_lane(lane: Array, lane_noise: Any) -> tuple[Any, ...]:
            parent, action, child, outcome = _descend(tree, model, lane, rule, lane_noise, limits)
            state = jax.tree.map(lambda x: read(x, parent, lane), tree.leaf.state)
            return parent, action, jnp.where(child == NO_NODE, row, child), outcome, state

        # An environment's own step runs in the descent if it must be sampled, and may be at fault.
        holds = "" if getattr(model, "label", None) else "the rule"
        parent, action, child, outcome, state = map_lanes(descend_lane, lanes, noise, holds=holds)
        # This changes nothing, but shows XLA that the writes below follow the descent's reads.
        row = jnp.maximum(row, child[0])
        if isinstance(model, ChanceModel):
            edge, leaf = model.step(read(keys, i), state, action, outcome.draw)
            if model.outcomes:
                # At an action's first visit, the descent could not know the odds yet.
                outcome = outcome._replace(label=map_lanes(pick, edge.odds, outcome.draw))
            tree = tree._replace(outcomes=store_row(tree.outcomes, row, outcome))
        else:
            edge, leaf = model(read(keys, i), state, action)
        leaf = leaf._replace(value=jnp.where(edge.terminal, 0, leaf.value).astype(float))
        tree = store_leaf(tree, row, leaf)._replace(
            edge=store_row(tree.edge, row, edge),
            parent=write(tree.parent, parent, row),
            action=write(tree.action, action, row),
        )
        return _back_up(tree, child, leaf.value, backup)

    if keys.shape[0] == 0:
        return tree
    # With a model of plain arithmetic, such as a game's rules, the whole search is one kernel.
    return fused(lambda tree: loop(0, keys.shape[0], simulate, tree), tree)


def _descend(
    tree: Tree, model: SearchModel, lane: Array, rule: Rule, noise: Any, limits: Limits
) -> tuple[Any, ...]:
    """Follow the rule down one root's tree to the last edge: parent, action, child, outcome."""

    def choose(index: Any, score: Callable[[Node, Any], Array]) -> tuple[Any, ...]:
        node = (WaitedNode if limits.waits else Node)(tree, lane, index)
        action = rowwise.argmax(jnp.where(node.legal, score(node, noise), -jnp.inf))
        if isinstance(model, ChanceModel):
            return index, action, *chance.draw_outcome(tree, model, lane, index, action)
        return index, action, read(tree.stats.children, index, lane, action), None

    def goes_on(walk: tuple[Any, ...]) -> Array:
        depth, _, _, child, _ = walk
        onward = (child != NO_NODE) & ~read(tree.edge.terminal, child, lane)
        if limits.max_depth is not None:
            onward &= depth < limits.max_depth
        if limits.waits:
            onward &= read(tree.stats.visits, child, lane) >= limits.expand_after
        return onward

    def step(walk: tuple[Any, ...]) -> tuple[Any, ...]:
        depth, _, _, child, _ = walk
        return depth + 1, *choose(child, rule.score)

    first: tuple[Any, ...] = (jnp.int32(1), *choose(jnp.int32(ROOT), rule.score_root))
    return lax.while_loop(goes_on, step, first)[1:]


class _Climb(NamedTuple):
    stats: Statistics
    node: Array
    gain: Array  # this simulation's return from the node
    visits: Array
    value: Array
    q_range: Range  # along this path


def _back_up(tree: Tree, leaf_index: Array, leaf_value: Array, backup: Backup) -> Tree:
    """Carry G = reward + discount * G' from each lane's leaf to its root."""

    def climb_lane(
        stats: Statistics, rest: Tree, lane: Array, start: Array, value: Array
    ) -> tuple[Statistics, Any]:
        rest = rest._replace(
            returns=jax.tree.map(lambda x: x[0], rest.returns),
            q_range=jax.tree.map(lambda x: x[0], rest.q_range),
        )
        edges = (rest.edge.reward, rest.edge.discount, rest.parent, rest.action)

        def visit(stats: Statistics, node: Array, gain: Array, by: Backup, seen: Range) -> _Climb:
            # Each figure is read back from the array just written. If an old array could be read
            # after its update, XLA would copy it whole at every step.
            visits = write(stats.visits, read(stats.visits, node, lane) + 1, node, lane)
            stats = stats._replace(visits=visits)
            new = by(Node(rest._replace(stats=stats), lane, node), gain)
            stats = stats._replace(value=write(stats.value, new, node, lane))
            count, new = read(stats.visits, node, lane), read(stats.value, node, lane)
            return _Climb(stats, node, gain, count, new, seen)

        def climb(at: _Climb) -> _Climb:
            reward, discount, parent, action = (read(x, at.node, lane) for x in edges)
            children, visits, q = at.stats.children, at.visits, reward + discount * at.value
            if tree.outcomes is None:
                children = write(children, at.node, parent, lane, action)
            else:
                # A new node has the highest row, and goes to the front of the list.
                newest = jnp.maximum(read(children, parent, lane, action), at.node)
                children = write(children, newest, parent, lane, action)
                first = read(children, parent, lane, action)
                visits, q = chance.expectation(rest, at.stats, lane, first)
            stats = at.stats._replace(
                children=children,
                child_visits=write(at.stats.child_visits, visits, parent, lane, action),
                q=write(at.stats.q, q, parent, lane, action),
            )
            gain = reward + discount * at.gain
            return visit(stats, parent, gain, backup, at.q_range.including(q, q))

        bottom = visit(stats, start, value, mean, Range.empty(()))
        top = lax.while_loop(lambda at: at.node > ROOT, climb, bottom)
        return top.stats, (top.gain, top.q_range)

    # `update_lanes` wants the lanes on axis 1 of everything.
    returns, q_range = jax.tree.map(lambda x: x[None], (tree.returns, tree.q_range))
    rest = tree._replace(
        stats=None,  # type: ignore[arg-type]
        leaf=tree.leaf._replace(state=None),
        returns=returns,
        q_range=q_range,
    )
    stats, (gain, seen) = update_lanes(
        climb_lane, tree.stats, rest, leaf_index, leaf_value, holds="the backup"
    )
    return tree._replace(
        stats=stats,
        returns=tree.returns.including(gain, gain),
        q_range=tree.q_range.including(*seen),
    )


def decide(tree: Tree, rule: Rule, noise: Any) -> Result:
    """Read the rule's move and policy off the roots."""
    lanes = jnp.arange(tree.parent.shape[1], dtype=jnp.int32)
    action, weights = jax.vmap(lambda lane, n: rule.decide(Node(tree, lane, ROOT), n))(lanes, noise)
    stats = tree.stats
    return Result(action, weights, stats.value[ROOT], stats.child_visits[ROOT], stats.q[ROOT])
