"""Weighted A*: always expand the state through which the best return is expected."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core.errors import SettingError
from muzero.core.types import Leaf, Task
from muzero.planners.contract import Plan, PlanningModel

_MARGIN = 1e-5  # so that rounding does not make an equal return look better
_MOST_SWEEPS = 1000  # where there is no time limit


class _Nodes(NamedTuple):
    """Every field is [rows, B, ...]. Row 0 is the root, and each expansion adds `width` rows."""

    leaf: Leaf
    key: Any  # [rows, B, 2], if states can be compared
    reward: Array  # of the step into it; −inf where no move was made
    onward: Array  # that step's discount; 0 at an end
    earned: Array  # R, the discounted rewards from the root
    discount: Array  # D, the product of the discounts; 0 at an end or the time limit
    depth: Array
    first: Array  # the root's action that leads here
    priority: Array  # −inf once expanded
    total: Array  # R + D · value; −inf where the move was illegal, or reached a known state
    expansion: Array  # the one that has its children, or −1


class _Search(NamedTuple):
    nodes: _Nodes
    spent: Array  # [B, A] model calls below each of the root's actions
    expansions: Array
    is_solved: Array  # [B]


@dataclass(frozen=True)
class AStar:
    """A step from a state with R and D has the priority w · R + D^w · (reward + discount · value).

    Where each move costs 1, or only the goal pays and γ < 1, that orders states by w · g + h.
    Once an end of the episode comes first, it is a solution. Search then goes on only from states
    that promise more, or if it `trusts` no value, from all that are left.

    The moves found form a graph, which may have cycles that pay. Value iteration on it gives the
    best complete plan. That is played, unless a state that is still open promises more.
    """

    weight: float
    trusts: bool = True

    def __call__(self, key: Array, root: Leaf, model: PlanningModel) -> Plan:
        batch, actions = root.legal.shape
        # With too few calls for all actions at several states, the likeliest ones are tried.
        width = actions if root.logits is None else min(actions, max(6, model.simulations // 4))
        expansions, lanes = max(1, model.simulations // width), jnp.arange(batch)

        def expand(at: _Search) -> _Search:
            nodes, spent, done, is_solved = at
            row, goes_on = (waiting := self._waiting(at)).argmax(0), waiting.max(0) > -jnp.inf
            parent = jax.tree.map(lambda x: x[row, lanes], nodes)
            new, tried = self._children(jax.random.fold_in(key, done), parent, model, width)
            is_made = goes_on & jnp.take_along_axis(parent.leaf.legal.T, tried, 0)
            new = new._replace(
                first=jnp.where(done == 0, tried, parent.first),
                reward=jnp.where(is_made, new.reward, -jnp.inf),
            )
            is_parent = goes_on & (jnp.arange(len(nodes.total))[:, None] == row)
            nodes = nodes._replace(
                priority=jnp.where(is_parent, -jnp.inf, nodes.priority),
                expansion=jnp.where(is_parent, done, nodes.expansion),
            )
            nodes, new = self._merged(nodes, new, is_made, model.steps_left is not None)
            nodes = jax.tree.map(
                lambda old, x: lax.dynamic_update_slice_in_dim(
                    old, x.astype(old.dtype), 1 + done * width, 0
                ),
                nodes,
                new,
            )
            # A call made in place of an illegal move counts for the move that was made.
            first = jnp.where(
                jnp.take_along_axis(root.legal.T, new.first, 0), new.first, new.first[0]
            )
            spent += (goes_on[:, None] * jax.nn.one_hot(first, actions, dtype=int)).sum(0)
            best = nodes.priority.argmax(0), lanes
            is_solved |= (nodes.discount[best] == 0) & (nodes.priority[best] > -jnp.inf)
            return _Search(nodes, spent, done + 1, is_solved)

        zeros, none = jnp.zeros(batch), jnp.full(batch, -jnp.inf)
        identity, count = model.identity and model.identity(root.state), zeros.astype(int)
        blank = _Nodes(
            root, identity, none, zeros, zeros, zeros, count, count, none, none, count - 1
        )
        # The root is never opened again, since the graph has every way back to it.
        first = blank._replace(onward=zeros + 1, discount=zeros + 1, priority=zeros, total=-none)
        nodes = jax.tree.map(
            lambda x, rest: jnp.concatenate(
                [x[None], jnp.repeat(rest[None], expansions * width, 0)]
            ),
            first,
            blank,
        )
        found = lax.while_loop(
            lambda at: (at.expansions < expansions) & (self._waiting(at) > -jnp.inf).any(),
            expand,
            _Search(nodes, jnp.zeros((batch, actions), int), jnp.int32(0), zeros > 0),
        )
        return self._plan(found, width, model.steps_left)

    def _waiting(self, at: _Search) -> Array:
        """[rows, B] The priority of each node that is still worth expanding, and else −inf."""
        nodes = at.nodes
        is_end = nodes.discount == 0
        solution = jnp.where(is_end & at.is_solved & self.trusts, nodes.total, -jnp.inf).max(0)
        return jnp.where(~is_end & _exceeds(nodes.total, solution), nodes.priority, -jnp.inf)

    def _children(
        self, key: Array, parent: _Nodes, model: PlanningModel, width: int
    ) -> tuple[_Nodes, Array]:
        """[width, B] of each, and the actions that lead to them."""
        leaf = parent.leaf
        scores = jnp.where(leaf.legal, 0 if leaf.logits is None else leaf.logits, -jnp.inf)
        tried = lax.top_k(scores, width)[1].T
        # An illegal move may break a simulator, so a legal one is made in its place.
        moves = jnp.where(jnp.take_along_axis(leaf.legal.T, tried, 0), tried, tried[0]).ravel()
        states = jax.tree.map(lambda x: jnp.concatenate([x] * width), leaf.state)
        edge, reached = model.step(key, states, moves)
        found = (edge, reached, model.identity and model.identity(reached.state))
        edge, reached, identity = jax.tree.map(lambda x: x.reshape(width, -1, *x.shape[1:]), found)
        onward, depth = jnp.where(edge.terminal, 0, edge.discount), parent.depth + 1 + 0 * tried
        in_time = onward if model.steps_left is None else onward * (depth < model.steps_left)
        q = edge.reward + jnp.where(in_time == 0, 0, in_time * reached.value)
        earned, discount = parent.earned, parent.discount
        priority = self.weight * earned + discount**self.weight * q
        path = (earned + discount * edge.reward, discount * in_time, depth, tried)
        ranks = (priority, earned + discount * q, jnp.full_like(tried, -1))
        return _Nodes(reached, identity, edge.reward, onward, *path, *ranks), tried

    def _merged(
        self, nodes: _Nodes, new: _Nodes, is_new: Array, is_timed: bool
    ) -> tuple[_Nodes, _Nodes]:
        """Of two paths to one state only the better stays open, or both if the worse is shorter."""
        if new.key is not None:
            same = (new.key[:, None] == nodes.key).all(-1) & (new.onward[:, None] != 0)
            same &= (nodes.onward != 0) & (nodes.total > -jnp.inf)
            later = (new.depth[:, None] - nodes.depth) * is_timed
            is_better = new.total[:, None] > nodes.total
            # Without values, a better total says nothing new of a state that has its children.
            is_better &= self.trusts | (nodes.expansion < 0)
            is_new &= ~(same & (later >= 0) & ~is_better).any(1)
            is_replaced = (same & is_new[:, None] & (later <= 0) & is_better).any(0)
            nodes = nodes._replace(priority=jnp.where(is_replaced, -jnp.inf, nodes.priority))
            is_twin = (new.key[:, None] == new.key).all(-1) & (new.onward[:, None] != 0) & is_new
            rank = jnp.argsort(jnp.argsort(new.total, 0), 0)
            is_new &= ~(is_twin & (new.onward != 0) & (rank > rank[:, None])).any(1)
        priority, total = (jnp.where(is_new, x, -jnp.inf) for x in (new.priority, new.total))
        return nodes, new._replace(priority=priority, total=total)

    def _plan(self, found: _Search, width: int, steps_left: Any) -> Plan:
        nodes, actions = found.nodes, found.spent.shape[1]

        def by_action(first: Array, figures: Array) -> Array:
            """[n, B] -> [n, B, A]"""
            return jnp.where(
                jax.nn.one_hot(first, actions, dtype=bool), figures[..., None], -jnp.inf
            )

        closed, steps = _complete_plans(nodes, width, steps_left)
        closed, steps = (by_action(nodes.first[1 : 1 + width], x).max(0) for x in (closed, steps))
        is_best = (closed > -jnp.inf) & ~_exceeds(closed.max(1, keepdims=True), closed)
        shortest = jnp.where(is_best, steps, jnp.inf).argmin(1)

        is_open = (nodes.discount != 0) & (nodes.priority > -jnp.inf)
        ranks = by_action(nodes.first, jnp.where(is_open, nodes.priority, -jnp.inf))
        promised = jnp.take_along_axis(nodes.total.T, ranks.argmax(0), 1)
        promised, likeliest = (
            jnp.where(ranks.max(0) > -jnp.inf, promised, -jnp.inf),
            ranks.max(0).argmax(1),
        )

        hope = jnp.take_along_axis(promised, likeliest[:, None], 1)[:, 0]
        is_sure = (found.is_solved & self.trusts) | _exceeds(closed.max(1), hope) | ~is_open.any(0)
        q = jnp.where(is_sure[:, None] & (closed > -jnp.inf), closed, jnp.maximum(closed, promised))
        action = jnp.where(is_sure, shortest, likeliest)
        policy, q = jax.nn.one_hot(action, actions), jnp.where(q == -jnp.inf, 0, q)
        return Plan(action, policy, (policy * q).sum(1), None, found.spent, q)


def _exceeds(value: Array, other: Array) -> Array:
    return value > other + _MARGIN * jnp.abs(jnp.nan_to_num(other, neginf=0))


def _complete_plans(nodes: _Nodes, width: int, steps_left: Any) -> tuple[Array, Array]:
    """[width, B] For each move of the root: the best return that stays among the expanded states,
    or −inf, and the steps that it takes until its last reward or its end.
    """
    reward, onward = (x[1:].reshape(-1, width, x.shape[1]) for x in (nodes.reward, nodes.onward))
    reached = nodes.expansion[1:]
    if nodes.key is not None:
        # Any expansion of an equal state will do.
        row = (nodes.expansion == jnp.arange(len(reward))[:, None, None]).argmax(1)
        keys, source = (
            jnp.take_along_axis(x, row[..., None], 0)
            for x in (nodes.key, nodes.expansion[..., None])
        )
        reached = jnp.where((nodes.key[1:, None] == keys).all(-1), source[..., 0], -1).max(1)
    sweeps = _MOST_SWEEPS if steps_left is None else steps_left

    def moves(values: Array, steps: Array, is_last: Any) -> tuple[Array, Array]:
        later, more = (
            jnp.take_along_axis(x, reached.clip(0), 0).reshape(reward.shape)
            for x in (values, steps)
        )
        is_end = (onward == 0) | is_last
        later = jnp.where(reached.reshape(reward.shape) < 0, -jnp.inf, later)
        more = jnp.where(is_end, 0, more)
        counts = (onward == 0) | (reward != 0) | (more > 0)
        return reward + jnp.where(is_end, 0, onward * later), counts * (more + 1.0)

    def sweep(at: tuple[Any, ...]) -> tuple[Any, ...]:
        done, _, q, steps = at
        values = q.max(1)
        fewest = jnp.where(_exceeds(values[:, None], q), jnp.inf, steps).min(1)
        later_q, later_steps = moves(values, fewest, False)
        changed = _exceeds(later_q, q) | _exceeds(q, later_q)
        return done + 1, changed.any(), later_q, later_steps

    blank = jnp.zeros(reward[:, 0].shape)
    start = (jnp.int32(1), jnp.bool_(True), *moves(blank, blank, True))
    _, _, q, steps = lax.while_loop(lambda at: (at[0] < sweeps) & at[1], sweep, start)
    return q[0], steps[0]


def require_plain_task(task: Task, is_random: bool) -> None:
    for fits, wanted in (
        (task.num_players == 1, "one player"),
        (task.num_actions, "discrete actions"),
        (not is_random, "steps without chance"),
    ):
        if not fits:
            raise SettingError("search.planner", f"astar needs {wanted}, unlike {task.name}")
