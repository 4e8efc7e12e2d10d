"""The one search tree, for a batch of B roots with N nodes and A actions each."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core import turns
from muzero.core.kernel import read, write
from muzero.core.types import Edge, Leaf
from muzero.search import rowwise

ROOT = 0
_VIRTUAL_LOSS = 0.5
NO_NODE = -1
# Finite, so that sums and differences of masked logits hold no NaN.
ILLEGAL_LOGIT = float(jnp.finfo(jnp.float32).min)


class Statistics(NamedTuple):
    """The part of the tree that backup changes."""

    visits: Array  # [N, B] a node's own evaluation counts as a visit
    value: Array  # [N, B] as the backup has it, for the player to move
    children: Array  # [N, B, A] node index, or NO_NODE. With chance, the newest outcome's
    child_visits: Array  # [N, B, A]
    q: Array  # [N, B, A] reward + discount * the child's value; 0 if unvisited
    proved: Any = None  # [N, B, A] with the solver: that Q is exact
    solved: Any = None  # [N, B] and that the value is
    pending: Any = None  # [N, B, A] with several leaves: walks that have yet to come back
    returns: Any = None  # [N, B, A, P] by seat: the mean return of each player. `q` is the first


class Range(NamedTuple):
    """The lowest and highest of the numbers seen so far."""

    low: Array
    high: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Range":
        return cls(jnp.full(shape, jnp.inf, float), jnp.full(shape, -jnp.inf, float))

    def including(self, low: Array, high: Array) -> "Range":
        return Range(jnp.minimum(self.low, low), jnp.maximum(self.high, high))


class Outcomes(NamedTuple):
    """Where steps are random: which outcome of its parent's action each node is."""

    sibling: Array  # [N, B] the next node of the same action, or NO_NODE
    label: Array  # [N, B] uint32, different for each of them
    draw: Array  # [N, B] uint32, which led to it


class Graph(NamedTuple):
    """In graph search: which node each row leads to, and a hash table of the nodes."""

    node: Array  # [N, B] the row itself, or an earlier one with the same state
    key: Array  # [N, B, 2]
    first: Array  # [N, B] the newest node in each bucket, or NO_NODE
    later: Array  # [N, B] the next node in the same bucket


class Path(NamedTuple):
    """In graph search: how each node [N, B] was last entered."""

    mark: Array  # the row of that simulation
    edge: Array
    payments: Array  # rewards other than 0 on the way from the root


class Film(NamedTuple):
    """The statistics as they were at F moments of a search, for the viewer."""

    frames: Statistics  # [F, N, B, ...]
    simulations: Array  # [F] done by then; −1 for a frame that was never reached
    first_row: Array
    stride: Array  # simulations in each frame


class Tree(NamedTuple):
    """Nodes lead the axes: a simulation adds one row for the whole batch, in one contiguous write.

    A simulation that ends on an existing node leaves its row unused, with no visits.
    """

    stats: Statistics
    leaf: Leaf  # [N, B, ...] what the model said about each node
    prior: Any  # [N, B, A] softmax of the logits, if there are any
    edge: Edge  # [N, B] the step into each node
    parent: Array  # [N, B]
    action: Array  # [N, B] the action that leads from the parent
    returns: Range  # [B] of those backed up to the root
    q_range: Range  # [B] of every Q that any edge has had
    outcomes: Outcomes | None = None
    graph: Any = None  # a `Graph`, in graph search
    path: Any = None  # and its `Path`
    film: Film | None = None

    def with_lane_axes(self) -> "Tree":
        """`update_lanes` wants the lanes on axis 1 of everything."""
        returns, q_range = jax.tree.map(lambda x: x[None], (self.returns, self.q_range))
        return self._replace(returns=returns, q_range=q_range)

    def without_lane_axes(self) -> "Tree":
        returns, q_range = jax.tree.map(lambda x: x[0], (self.returns, self.q_range))
        return self._replace(returns=returns, q_range=q_range)


@dataclass(frozen=True)
class Node:
    """What a rule or a backup sees: one node of one root's tree. Only the fields used are read."""

    tree: Tree
    lane: Any
    index: Any

    def _read(self, array: Array) -> Array:
        return read(array, self.index, self.lane)

    @property
    def visits(self) -> Array:
        """[] 1 + Σ child_visits."""
        return self._read(self.tree.stats.visits)

    @property
    def evaluations(self) -> Array:
        """[] Returns that have reached this node. Above `visits` only with `expand_after`."""
        return self._read(self.tree.stats.visits)

    @property
    def value(self) -> Array:
        """[] What the backup made of those returns: by default their mean."""
        return self._read(self.tree.stats.value)

    @property
    def raw_value(self) -> Array:
        """[] The model's first estimate."""
        return turns.movers(self._read(self.tree.leaf.value), 0)

    @property
    def child_visits(self) -> Array:
        """[A]"""
        return self._read(self.tree.stats.child_visits)

    @property
    def q(self) -> Array:
        """[A] For the player to move; 0 where unvisited."""
        return self._read(self.tree.stats.q)

    @property
    def logits(self) -> Array:
        """[A]"""
        return self._read(self.tree.leaf.logits)

    @property
    def prior(self) -> Array:
        """[A] Sums to 1 over the legal actions."""
        return self._read(self.tree.prior)

    @property
    def legal(self) -> Array:
        """[A]"""
        return self._read(self.tree.leaf.legal)

    @property
    def proved(self) -> Array:
        """[A] Where the solver has shown that Q is exact."""
        proved = self.tree.stats.proved
        return jnp.zeros_like(self.legal) if proved is None else self._read(proved)

    @property
    def return_spread(self) -> Array:
        """[] Highest less lowest return that has reached the root; 0 before there are two."""
        low, high = (read(x, self.lane) for x in self.tree.returns)
        return jnp.maximum(high - low, 0)

    @property
    def q_range(self) -> tuple[Array, Array]:
        """[], [] The lowest and highest Q so far in the whole tree; ∞ and −∞ before the first."""
        return read(self.tree.q_range.low, self.lane), read(self.tree.q_range.high, self.lane)


class WaitedNode(Node):
    """A node that may have been evaluated several times before it got children."""

    @property
    def visits(self) -> Array:
        return 1 + rowwise.total(self.child_visits)


class BusyNode(WaitedNode):
    """A node as it looks while walks through it are pending: each is a visit with a virtual loss.

    The loss is the node's own value less half the spread of the returns seen, so it has no unit.
    """

    @property
    def pending(self) -> Array:
        return self._read(self.tree.stats.pending)

    @property
    def child_visits(self) -> Array:
        return super().child_visits + self.pending

    @property
    def q(self) -> Array:
        real, loss = super().q, self.value - _VIRTUAL_LOSS * self.return_spread
        share = self.pending / jnp.maximum(self.child_visits, 1)
        return real + jnp.where(self.proved, 0, share) * (loss - real)


def mask_logits(logits: Array, legal: Array) -> Array:
    return jnp.where(legal, logits, ILLEGAL_LOGIT)


def new_tree(root: Leaf, capacity: int) -> Tree:
    """A tree with room for `capacity` nodes that holds only its roots."""
    batch, actions = root.legal.shape
    nodes, edges = (capacity, batch), (capacity, batch, actions)
    prior = None if root.logits is None else jnp.zeros(edges)
    values, players = jnp.zeros((capacity, *root.value.shape)), root.value.shape[1:]
    states = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), root.state)
    tree = Tree(
        stats=Statistics(
            visits=write(jnp.zeros(nodes, jnp.int32), jnp.ones(batch), ROOT),
            value=write(jnp.zeros(nodes), turns.movers(root.value), ROOT),
            children=jnp.full(edges, NO_NODE, jnp.int32),
            child_visits=jnp.zeros(edges, jnp.int32),
            q=jnp.zeros(edges),
            returns=jnp.zeros(edges + players) if players else None,
        ),
        leaf=Leaf(states, prior, values, jnp.zeros(edges, bool)),
        prior=prior,
        edge=Edge(
            values,
            jnp.zeros(nodes),
            jnp.zeros(nodes, bool),
            passes=jnp.zeros(nodes, jnp.int32) if players else None,
        ),
        parent=jnp.full(nodes, NO_NODE, jnp.int32),
        action=jnp.full(nodes, NO_NODE, jnp.int32),
        returns=Range.empty((batch,)),
        q_range=Range.empty((batch,)),
    )
    return store_leaf(tree, ROOT, root)


def with_chance(tree: Tree, key: Array, listed: int, estimates: bool) -> Tree:
    """A new tree, made ready for a `ChanceModel` that has `listed` outcomes."""
    blank = jnp.zeros(tree.parent.shape, jnp.uint32)
    draws = write(blank, jax.random.bits(key, blank.shape[1:], jnp.uint32), ROOT)
    odds = jnp.zeros((*blank.shape, listed)) if listed else None
    edge = tree.edge._replace(odds=odds, expected=jnp.zeros(blank.shape) if estimates else None)
    return tree._replace(outcomes=Outcomes(tree.parent, blank, draws), edge=edge)


def store_row(arrays: Any, row: Any, values: Any) -> Any:
    """`values` are [B, ...], or [rows · B, ...] for consecutive rows."""

    def store(array: Array, value: Array) -> Array:
        if (rows := len(value) // array.shape[1]) == 1:
            return write(array, value, row)
        block = value.reshape(rows, *array.shape[1:]).astype(array.dtype)
        return lax.dynamic_update_slice_in_dim(array, block, row, 0, allow_negative_indices=False)

    return jax.tree.map(store, arrays, values)


def store_leaf(tree: Tree, row: Any, leaf: Leaf) -> Tree:
    if leaf.logits is not None:
        leaf = leaf._replace(logits=mask_logits(leaf.logits.astype(float), leaf.legal))
        tree = tree._replace(prior=store_row(tree.prior, row, jax.nn.softmax(leaf.logits)))
    return tree._replace(leaf=store_row(tree.leaf, row, leaf))


def tree_bytes(root: Leaf, capacity: int) -> int:
    """The memory that a tree takes. `root` may hold shapes only."""
    shapes = jax.eval_shape(lambda leaf: new_tree(leaf, 1), root)
    return capacity * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))
