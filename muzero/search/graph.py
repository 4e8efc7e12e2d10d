"""Graph search: equal states share a node, and visits are counted on edges, as in KataGo.

Each row of the tree is then an edge. It also holds the node that it leads to, unless an earlier
row has that state. A node's value is worked out anew from its children whenever a walk returns
through it: V = (its own estimate + Σ N(a) · Q(a)) / (1 + Σ N(a)).

A walk stops where it meets its own path, and uses the value of the node met. If nothing was paid
or discounted around that cycle, it could be repeated forever for nothing, so the walk returns 0.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core import turns
from muzero.core.kernel import read, scramble, update_lanes, write
from muzero.core.types import SearchModel
from muzero.search import rowwise
from muzero.search.backup import Backup, from_children, mean
from muzero.search.rules.rule import Rule
from muzero.search.select import Walks
from muzero.search.tree import NO_NODE, ROOT, Graph, Node, Path, Range, Statistics, Tree, WaitedNode
from muzero.search.walk import Limits, Taken, Walker


def planted(tree: Tree, keys: Array) -> Tree:
    """A new tree, made ready for graph search. `keys` [B, 2] are those of its roots."""
    empty = jnp.full(tree.parent.shape, NO_NODE, jnp.int32)
    first = empty.at[_bucket(keys.T, len(empty)), jnp.arange(len(keys))].set(ROOT)
    key = jnp.zeros((*empty.shape, 2), jnp.uint32).at[ROOT].set(keys)
    return tree._replace(graph=Graph(0 * empty, key, first, empty), path=Path(empty, empty, empty))


def _bucket(key: Array, size: int) -> Array:
    return lax.rem(scramble(key[0] ^ scramble(key[1])) >> 1, jnp.uint32(size)).astype(jnp.int32)


@dataclass(frozen=True)
class _Walker(Walker):
    row: Any = None  # of this simulation, with which it marks its path

    def node_of(self, edge: Array) -> Array:
        return read(self.tree.graph.node, jnp.maximum(edge, ROOT), self.lane)

    def is_on_path(self, node: Array) -> Array:
        return read(self.tree.path.mark, node, self.lane) == self.row

    def after(self, taken: Taken) -> Taken:
        return super().after(taken._replace(child=self.node_of(taken.child)))

    def goes_on(self, taken: Taken) -> Array:
        return super().goes_on(taken) & ~self.is_on_path(self.node_of(taken.child))

    def _avoided(self, node: Node) -> Array:
        """[A] Moves by which one player would come back, unpaid, to a state worth at least 0."""
        tree, lane = self.tree, self.lane

        def is_idle(action: Array) -> Array:
            edge = read(tree.stats.children, node.index, lane, action)
            met, row = self.node_of(edge), jnp.maximum(edge, ROOT)
            is_back = (edge != NO_NODE) & self.is_on_path(met) & _is_unpaid(tree, lane, row, met)
            is_own = turns.moves_again(read(tree.edge.discount, row, lane))
            return is_back & is_own & (read(tree.stats.value, met, lane) >= 0)

        return lax.map(is_idle, jnp.arange(node.legal.shape[0], dtype=jnp.int32))


def _payments(tree: Tree, lane: Any, edge: Array) -> Array:
    """The rewards other than 0 on this simulation's path, up to the end of `edge`."""
    before = read(tree.path.payments, jnp.maximum(read(tree.parent, edge, lane), ROOT), lane)
    return before + (read(tree.edge.reward, edge, lane) != 0)


def _is_unpaid(tree: Tree, lane: Any, edge: Array, met: Array) -> Array:
    return _payments(tree, lane, edge) == read(tree.path.payments, met, lane)


def descend(
    tree: Tree, row: Array, model: SearchModel, rule: Rule, noise: Any, limits: Limits
) -> tuple[Tree, Walks]:
    """As in a tree, but the path is noted, since a node may have several parents."""

    def in_lane(path: Path, rest: Tree, lane: Any, lane_noise: Any) -> tuple[Path, Walks]:
        rest = rest.without_lane_axes()

        def walker(path: Path) -> _Walker:
            return _Walker(rest._replace(path=path), model, rule, limits, lane, lane_noise, row)

        def entered(path: Path, node: Any, *figures: Any) -> Path:
            return Path(*(write(x, y, node, lane) for x, y in zip(path, figures, strict=True)))

        def onward(at: tuple[Path, Taken]) -> tuple[Path, Taken]:
            before, edge = walker(at[0]), at[1].child
            paid = _payments(before.tree, lane, edge)
            path = entered(at[0], before.node_of(edge), row, edge, paid)
            return path, walker(path).after(at[1])

        path = entered(path, ROOT, row, NO_NODE, 0)
        path, last = lax.while_loop(
            lambda at: walker(at[0]).goes_on(at[1]), onward, (path, walker(path).first())
        )
        state = jax.tree.map(lambda x: read(x, last.parent, lane), rest.leaf.state)
        child = jnp.where(last.child == NO_NODE, row, last.child)
        return path, Walks(last.parent, last.action, child, None, state)

    rest = tree._replace(path=None).with_lane_axes()
    path, walks = update_lanes(in_lane, tree.path, rest, noise, holds="the rule")
    return tree._replace(path=path), walks


def link(tree: Tree, row: Array, edges: Array, keys: Array) -> Tree:
    """Point each new edge [B] at the node with its key. If there is none, it is that node."""

    def in_lane(
        graph: Graph, ends: Array, lane: Any, edge: Array, key: Array
    ) -> tuple[Graph, None]:
        bucket = _bucket(key, len(ends))
        head = read(graph.first, bucket, lane)

        def differs(node: Array) -> Array:
            other = read(graph.key, jnp.maximum(node, ROOT), lane)
            return (node != NO_NODE) & ((other[0] != key[0]) | (other[1] != key[1]))

        found = lax.while_loop(differs, lambda node: read(graph.later, node, lane), head)
        # An end has nothing below it to share.
        is_shared = (edge == row) & ~read(ends, row, lane)
        # This is `row`, in a form that shows XLA that the writes below follow the reads above.
        own = jnp.maximum(row, found)
        later = write(graph.later, head, own, lane)
        newest = jnp.where(is_shared & (found == NO_NODE), own, read(later, own, lane))
        node = write(graph.node, jnp.where(is_shared & (found != NO_NODE), found, own), own, lane)
        first = write(graph.first, newest, bucket, lane)
        return Graph(node, write(graph.key, key, own, lane), first, later), None

    return tree._replace(
        graph=update_lanes(in_lane, tree.graph, tree.edge.terminal, edges, keys)[0]
    )


class _Return(NamedTuple):
    stats: Statistics
    edge: Array  # that is to be updated next
    value: Array  # of the node that it leads to
    gain: Array  # this simulation's return from there
    q_range: Range


def back_up(tree: Tree, row: Array, edges: Array, values: Array, backup: Backup) -> Tree:
    """From the last edges [B] of this simulation's paths, with new estimates of where they lead."""

    def in_lane(stats: Statistics, rest: Tree, lane: Any, last: Array, estimate: Array) -> Any:
        rest = rest.without_lane_axes()

        def q_of(edge: Array, value: Array) -> Array:
            return turns.backed_up(
                read(rest.edge.reward, edge, lane), read(rest.edge.discount, edge, lane), value
            )

        def to_parent(at: _Return) -> _Return:
            stats, parent = at.stats, read(rest.parent, at.edge, lane)
            place = (parent, lane, read(rest.action, at.edge, lane))

            def renewed(action: Array, q: Array) -> Array:
                """Other parents may have changed any child since this one last looked."""
                edge = jnp.maximum(read(stats.children, parent, lane, action), ROOT)
                value = read(stats.value, read(rest.graph.node, edge, lane), lane)
                return write(q, jnp.where(edge > ROOT, q_of(edge, value), 0), parent, lane, action)

            taken, gain = q_of(at.edge, at.value), q_of(at.edge, at.gain)
            stats = stats._replace(children=write(stats.children, at.edge, *place))
            stats = stats._replace(
                child_visits=write(
                    stats.child_visits, read(stats.child_visits, *place) + 1, *place
                ),
                q=write(lax.fori_loop(0, stats.q.shape[2], renewed, stats.q), taken, *place),
            )
            visits = WaitedNode(rest._replace(stats=stats), lane, parent).visits
            stats = stats._replace(visits=write(stats.visits, visits, parent, lane))
            node = Node(rest._replace(stats=stats), lane, parent)
            value = (from_children if backup is mean else backup)(node, gain)
            stats = stats._replace(value=write(stats.value, value, parent, lane))
            above, value = read(rest.path.edge, parent, lane), read(stats.value, parent, lane)
            return _Return(stats, above, value, gain, at.q_range.including(taken, taken))

        node = read(rest.graph.node, last, lane)
        is_cycle = read(rest.path.mark, node, lane) == row
        is_leaf = ~is_cycle & (rowwise.total(read(stats.child_visits, node, lane)) == 0)
        visits = write(stats.visits, read(stats.visits, node, lane) + is_leaf, node, lane)
        view = Node(rest._replace(stats=stats._replace(visits=visits)), lane, node)
        value = jnp.where(is_leaf, mean(view, estimate), view.value)
        stats = stats._replace(visits=visits, value=write(stats.value, value, node, lane))

        is_undiscounted = jnp.abs(read(rest.edge.discount, last, lane)) == 1
        is_free = is_cycle & is_undiscounted & _is_unpaid(rest, lane, last, node)
        value = jnp.where(is_free, 0, read(stats.value, node, lane))
        start = _Return(stats, last, value, jnp.where(is_leaf, estimate, value), Range.empty(()))
        top = lax.while_loop(lambda at: at.edge != NO_NODE, to_parent, start)
        return top.stats, (top.gain, top.q_range)

    rest: Any = tree._replace(leaf=tree.leaf._replace(state=None))
    rest = rest._replace(stats=None).with_lane_axes()
    stats, (gains, seen) = update_lanes(
        in_lane, tree.stats, rest, edges, values, holds="the backup"
    )
    returns, q_range = tree.returns.including(gains, gains), tree.q_range.including(*seen)
    return tree._replace(stats=stats, returns=returns, q_range=q_range)
