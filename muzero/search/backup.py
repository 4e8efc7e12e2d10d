"""The way up the tree: each simulation's return goes from its leaf to its root."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from muzero.core import turns
from muzero.core.kernel import read, update_lanes, write
from muzero.search import chance, rowwise, solver
from muzero.search.tree import ROOT, Node, Range, Statistics, Tree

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


def from_children(node: Node, gain: Array) -> Array:
    """`mean` again, but worked out from the actions' Q as they are now."""
    # Converted once: else, with 16 actions, XLA copies the tree's counts to read this row.
    visits = node.child_visits.astype(float)
    return (node.raw_value + rowwise.total(visits * node.q)) / (1 + rowwise.total(visits))


def fading(reliability: Array) -> Backup:
    """(1 − λ) · the node's own estimate + λ · the mean, so what lies d deeper counts λ^d."""

    def backup(node: Node, gain: Array) -> Array:
        return node.raw_value + reliability * (from_children(node, gain) - node.raw_value)

    return backup


BUILT_IN: dict[str, Backup] = {"mean": mean, "max": highest}


class _Step(NamedTuple):
    """A node that has just been updated."""

    stats: Statistics
    node: Array
    gain: Array  # this simulation's return from the node
    visits: Array
    value: Array
    q_range: Range  # along this path


class _Lane(NamedTuple):
    """One of the B trees. Each figure is read back from the array just written: if an old array
    could be read after its update, XLA would copy it whole at every step.
    """

    tree: Tree  # less its statistics
    lane: Array
    backup: Backup
    best_return: float | None  # with the solver

    def back_up(self, stats: Statistics, leaf: Array, value: Array) -> _Step:
        """The plain backup: G ← reward + discount · G, from the leaf to the root."""

        def to_parent(at: _Step) -> _Step:
            tree = self.tree
            reward, discount, parent, action = (
                read(x, at.node, self.lane)
                for x in (tree.edge.reward, tree.edge.discount, tree.parent, tree.action)
            )
            stats, q = self.update_edge(
                at, parent, action, turns.backed_up(reward, discount, at.value)
            )
            gain = turns.backed_up(reward, discount, at.gain)
            parent = self.after_outcomes(stats, parent, action)
            return self.update_node(stats, parent, gain, at.q_range.including(q, q), False)

        bottom = self.update_node(self.linked(stats, leaf), leaf, value, Range.empty(()), True)
        return lax.while_loop(lambda at: at.node > ROOT, to_parent, bottom)

    def linked(self, stats: Statistics, leaf: Array) -> Statistics:
        """With the leaf as its parent's child. An outcome also joins its action's list."""
        parent, action = (read(x, leaf, self.lane) for x in (self.tree.parent, self.tree.action))
        edge = (parent, self.lane, action)
        # A new node has the highest row, so it goes to the front of such a list.
        newest = jnp.maximum(read(stats.children, *edge), leaf)
        return stats._replace(children=write(stats.children, newest, *edge))

    def update_node(
        self, stats: Statistics, node: Array, gain: Array, seen: Range, is_leaf: bool
    ) -> _Step:
        lane = self.lane
        visits = write(stats.visits, read(stats.visits, node, lane) + 1, node, lane)
        stats = stats._replace(visits=visits)
        view = Node(self.tree._replace(stats=stats), lane, node)
        value = (mean if is_leaf else self.backup)(view, gain)
        stats, value, gain = self.with_solver(view, value, gain, is_leaf)
        stats = stats._replace(value=write(stats.value, value, node, lane))
        count, value = read(stats.visits, node, lane), read(stats.value, node, lane)
        if stats.solved is not None:
            gain = jnp.where(read(stats.solved, node, lane), value, gain)
        return _Step(stats, node, gain, count, value, seen)

    def update_edge(
        self, at: _Step, parent: Array, action: Array, q: Array
    ) -> tuple[Statistics, Array]:
        edge = (parent, self.lane, action)
        visits, q = self.with_chance(at, edge, q)
        stats = at.stats._replace(
            child_visits=write(at.stats.child_visits, visits, *edge),
            q=write(at.stats.q, q, *edge),
        )
        return _without_virtual_loss(self.with_proof(stats, at.node, edge), edge), q

    # The additions. Each does nothing where its feature is off.

    def with_chance(self, at: _Step, edge: tuple[Array, ...], q: Array) -> tuple[Array, Array]:
        """The edge's visits and Q: at a chance node, over all its outcomes."""
        if self.tree.outcomes is None:
            return at.visits, q
        return chance.expectation(self.tree, at.stats, self.lane, read(at.stats.children, *edge))

    def after_outcomes(self, stats: Statistics, parent: Array, action: Array) -> Array:
        """`parent`, in a form that shows XLA that writing to it follows reading the outcomes."""
        if self.tree.outcomes is None:
            return parent
        return jnp.maximum(parent, -read(stats.child_visits, parent, self.lane, action))

    def with_solver(
        self, view: Node, value: Array, gain: Array, is_leaf: bool
    ) -> tuple[Statistics, Array, Array]:
        """A solved node has its exact value, and passes that on."""
        stats, place = view.tree.stats, (view.index, self.lane)
        if self.best_return is None:
            return stats, value, gain
        if is_leaf:
            is_end = read(self.tree.edge.terminal, *place)
            is_solved, exact = read(stats.solved, *place) | is_end, view.value
        else:
            is_solved, exact = solver.solve(view, self.best_return)
            # Descent skips proved moves, so here the best of them stands in for the rest.
            value, gain = jnp.maximum(value, exact), jnp.where(exact > value, exact, gain)
        stats = stats._replace(solved=write(stats.solved, is_solved, *place))
        return stats, jnp.where(read(stats.solved, *place), exact, value), gain

    def with_proof(self, stats: Statistics, child: Array, edge: tuple[Array, ...]) -> Statistics:
        if stats.solved is None:
            return stats
        is_proved = read(stats.solved, child, self.lane)
        return stats._replace(proved=write(stats.proved, is_proved, *edge))


class _LaneBySeat(_Lane):
    """max^n (Luckhardt and Irani, 1986): each player's return goes up, G ← r + γ · G, and whoever
    moves at a node chooses by their own. Q is the mean of the returns, under chance too.
    """

    def back_up(self, stats: Statistics, leaf: Array, value: Array) -> _Step:
        def to_parent(carried: tuple[_Step, Array]) -> tuple[_Step, Array]:
            (at, gains), tree, into = carried, self.tree, self.tree.edge
            reward, discount, passes, parent, action = (
                read(x, at.node, self.lane)
                for x in (into.reward, into.discount, into.passes, tree.parent, tree.action)
            )
            gains = turns.backed_up(reward, discount, turns.rotated(gains, passes))
            stats, edge = at.stats, (parent, self.lane, action)
            visits = write(stats.child_visits, read(stats.child_visits, *edge) + 1, *edge)
            before = read(stats.returns, *edge)
            returns = write(stats.returns, before + (gains - before) / read(visits, *edge), *edge)
            q = read(returns, *edge, 0)
            stats = stats._replace(child_visits=visits, returns=returns, q=write(stats.q, q, *edge))
            stats, seen = _without_virtual_loss(stats, edge), at.q_range.including(q, q)
            return self.update_node(stats, parent, gains[0], seen, False), gains

        bottom = self.update_node(self.linked(stats, leaf), leaf, value[0], Range.empty(()), True)
        return lax.while_loop(lambda at: at[0].node > ROOT, to_parent, (bottom, value))[0]


def _without_virtual_loss(stats: Statistics, edge: tuple[Array, ...]) -> Statistics:
    if stats.pending is None:
        return stats
    return stats._replace(pending=write(stats.pending, 0, *edge))


def back_up(
    tree: Tree, leaf_index: Array, leaf_value: Array, backup: Backup, best_return: float | None
) -> Tree:
    """Back up each of the leaves [leaves, B], and note the range of the returns and of Q."""
    kind = _Lane if tree.stats.returns is None else _LaneBySeat

    def in_lane(
        stats: Statistics, rest: Tree, lane: Array, leaves: Array, values: Array
    ) -> tuple[Statistics, Any]:
        def one(stats: Statistics, leaf: tuple[Array, Array]) -> tuple[Statistics, Any]:
            top = kind(rest.without_lane_axes(), lane, backup, best_return).back_up(stats, *leaf)
            return top.stats, (top.gain, top.q_range)

        if len(leaves) == 1:
            stats, (gain, seen) = one(stats, (leaves[0], values[0]))
            return stats, (Range(gain, gain), seen)
        stats, (gains, seen) = lax.scan(one, stats, (leaves, values))
        return stats, (Range(gains.min(), gains.max()), Range(seen.low.min(), seen.high.max()))

    rest = tree._replace(
        stats=None,  # type: ignore[arg-type]
        leaf=tree.leaf._replace(state=None),
    ).with_lane_axes()
    stats, (gains, seen) = update_lanes(
        in_lane, tree.stats, rest, leaf_index.T, leaf_value.swapaxes(0, 1), holds="the backup"
    )
    return tree._replace(
        stats=stats, returns=tree.returns.including(*gains), q_range=tree.q_range.including(*seen)
    )
