"""Weighted A*: always expand the state through which the best return is expected."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core.settings import SettingError
from muzero.core.types import Leaf, Task
from muzero.planners.contract import Plan, PlanningModel

_MARGIN = 1e-5  # so that rounding does not make an equal solution look better


class _Nodes(NamedTuple):
    """Every field is [rows, B, ...]. Row 0 is the root."""

    leaf: Leaf
    key: Any  # [rows, B, 2], if states can be compared
    earned: Array  # R, the discounted rewards from the root
    discount: Array  # D, the product of the discounts; 0 at an end
    first: Array  # the root's action that leads here
    priority: Array  # −inf once expanded
    total: Array  # R + D · value; −inf where the move was illegal, or reached a known state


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
            new = new._replace(first=jnp.where(done == 0, tried, parent.first))
            is_new = goes_on & jnp.take_along_axis(parent.leaf.legal.T, tried, 0)
            is_open = (jnp.arange(len(nodes.total))[:, None] != row) | ~goes_on
            if new.key is not None:
                same = (new.key[:, None] == nodes.key).all(-1) & (new.discount[:, None] != 0)
                same &= nodes.discount != 0
                is_new &= ~(same & (nodes.total >= new.total[:, None])).any(1)
                is_open &= ~(same & is_new[:, None]).any(0)
            new = new._replace(
                priority=jnp.where(is_new, new.priority, -jnp.inf),
                total=jnp.where(is_new, new.total, -jnp.inf),
            )
            nodes = nodes._replace(priority=jnp.where(is_open, nodes.priority, -jnp.inf))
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

        zeros = jnp.zeros(batch)
        identity = model.identity and model.identity(root.state)
        # No way back to the root is better than being there.
        first = _Nodes(root, identity, zeros, zeros + 1, zeros.astype(int), zeros, zeros + jnp.inf)
        nodes = jax.tree.map(lambda x: jnp.repeat(x[None], 1 + expansions * width, 0), first)
        blank = jnp.full(nodes.total.shape, -jnp.inf)
        nodes = nodes._replace(priority=blank.at[0].set(0), total=blank.at[0].set(jnp.inf))
        nodes, spent, _, is_solved = lax.while_loop(
            lambda at: (at.expansions < expansions) & (self._waiting(at) > -jnp.inf).any(),
            expand,
            _Search(nodes, jnp.zeros((batch, actions), int), jnp.int32(0), zeros > 0),
        )
        nodes = jax.tree.map(lambda x: x[1:], nodes)
        is_open = nodes.priority > -jnp.inf
        counts = is_open & ((nodes.discount == 0) | (not self.trusts))
        scores = jnp.where(is_solved, jnp.where(counts, nodes.total, -jnp.inf), nodes.priority)
        # If every path has led back to a known state, the best state seen decides.
        return _plan(nodes, jnp.where(is_open.any(0), scores, nodes.total), spent, root)

    def _waiting(self, at: _Search) -> Array:
        """[rows, B] The priority of each node that is still worth expanding, and else −inf."""
        nodes = at.nodes
        is_end = nodes.discount == 0
        solution = jnp.where(is_end & at.is_solved & self.trusts, nodes.total, -jnp.inf).max(0)
        promises_more = nodes.total > solution + _MARGIN * jnp.abs(
            jnp.nan_to_num(solution, neginf=0)
        )
        return jnp.where(~is_end & promises_more, nodes.priority, -jnp.inf)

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
        onward = jnp.where(edge.terminal, 0, edge.discount)
        q = edge.reward + jnp.where(edge.terminal, 0, onward * reached.value)
        earned, discount = parent.earned, parent.discount
        priority = self.weight * earned + discount**self.weight * q
        later = (earned + discount * edge.reward, discount * onward)
        return _Nodes(reached, identity, *later, tried, priority, earned + discount * q), tried


def _plan(nodes: _Nodes, scores: Array, spent: Array, root: Leaf) -> Plan:
    """The first move towards the node with the best of `scores` [rows, B]."""
    by_action = jnp.where(
        jax.nn.one_hot(nodes.first, spent.shape[1], dtype=bool), scores[..., None], -jnp.inf
    )
    found = by_action.max(0) > -jnp.inf
    q = jnp.where(found, jnp.take_along_axis(nodes.total.T, by_action.argmax(0), 1), 0)
    action = jnp.where(found.any(1), by_action.max(0).argmax(1), root.legal.argmax(1))
    policy = jax.nn.one_hot(action, spent.shape[1])
    return Plan(action, policy, (policy * q).sum(1), None, spent, q)


def require_plain_task(task: Task, is_random: bool) -> None:
    for fits, wanted in (
        (task.num_players == 1, "one player"),
        (task.num_actions, "discrete actions"),
        (not is_random, "steps without chance"),
    ):
        if not fits:
            raise SettingError("search.planner", f"astar needs {wanted}, unlike {task.name}")
