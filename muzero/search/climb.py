"""The way up the tree: each simulation's return goes from its leaf to its root."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from muzero.core.kernel import read, update_lanes, write
from muzero.search import chance, solver
from muzero.search.backup import Backup, mean
from muzero.search.tree import ROOT, Node, Range, Statistics, Tree


class _Climb(NamedTuple):
    stats: Statistics
    node: Array
    gain: Array  # this simulation's return from the node
    visits: Array
    value: Array
    q_range: Range  # along this path


def back_up(
    tree: Tree, leaf_index: Array, leaf_value: Array, backup: Backup, best_return: float | None
) -> Tree:
    """Carry G = reward + discount * G' from the leaves [leaves, B] to their roots."""

    def climb_lane(
        stats: Statistics, rest: Tree, lane: Array, starts: Array, values: Array
    ) -> tuple[Statistics, Any]:
        def one(stats: Statistics, leaf: tuple[Array, Array]) -> tuple[Statistics, Any]:
            return climb_from(stats, rest.without_lane_axes(), lane, *leaf)

        if len(starts) == 1:
            stats, (gain, seen) = one(stats, (starts[0], values[0]))
            return stats, (Range(gain, gain), seen)
        stats, (gains, seen) = lax.scan(one, stats, (starts, values))
        return stats, (Range(gains.min(), gains.max()), Range(seen.low.min(), seen.high.max()))

    def climb_from(
        stats: Statistics, rest: Tree, lane: Array, start: Array, value: Array
    ) -> tuple[Statistics, Any]:
        edges = (rest.edge.reward, rest.edge.discount, rest.parent, rest.action)

        def visit(
            stats: Statistics, node: Array, gain: Array, seen: Range, is_leaf: bool
        ) -> _Climb:
            # Each figure is read back from the array just written. If an old array could be read
            # after its update, XLA would copy it whole at every step.
            visits = write(stats.visits, read(stats.visits, node, lane) + 1, node, lane)
            stats = stats._replace(visits=visits)
            view = Node(rest._replace(stats=stats), lane, node)
            new = (mean if is_leaf else backup)(view, gain)
            if best_return is not None:
                if is_leaf:
                    is_end = read(rest.edge.terminal, node, lane)
                    is_solved, exact = read(stats.solved, node, lane) | is_end, view.value
                else:
                    is_solved, exact = solver.solve(view, best_return)
                    # Descent skips proved moves, so here the best of them stands in for the rest.
                    new, gain = jnp.maximum(new, exact), jnp.where(exact > new, exact, gain)
                stats = stats._replace(solved=write(stats.solved, is_solved, node, lane))
                is_solved = read(stats.solved, node, lane)
                new, gain = jnp.where(is_solved, exact, new), jnp.where(is_solved, exact, gain)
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
            if stats.solved is not None:
                is_proved = read(stats.solved, at.node, lane)
                stats = stats._replace(proved=write(stats.proved, is_proved, parent, lane, action))
            if stats.pending is not None:
                stats = stats._replace(pending=write(stats.pending, 0, parent, lane, action))
            gain = reward + discount * at.gain
            return visit(stats, parent, gain, at.q_range.including(q, q), False)

        bottom = visit(stats, start, value, Range.empty(()), True)
        top = lax.while_loop(lambda at: at.node > ROOT, climb, bottom)
        return top.stats, (top.gain, top.q_range)

    rest = tree._replace(
        stats=None,  # type: ignore[arg-type]
        leaf=tree.leaf._replace(state=None),
    ).with_lane_axes()
    stats, (gains, seen) = update_lanes(
        climb_lane, tree.stats, rest, leaf_index.T, leaf_value.T, holds="the backup"
    )
    return tree._replace(
        stats=stats, returns=tree.returns.including(*gains), q_range=tree.q_range.including(*seen)
    )
