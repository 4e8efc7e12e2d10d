"""UCT: the one search, with the simulator as its model, rollouts at its leaves, and UCB1."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from pydantic import Field

from muzero.core.distributions import distribution_for
from muzero.core.errors import UserError, require_memory
from muzero.core.kernel import using_cpu
from muzero.core.types import Env, Leaf, Position, SearchModel, Task, offers
from muzero.dynamics.rollout import rollout_evaluator
from muzero.dynamics.sampled import DEFAULT_SAMPLES, Sampling
from muzero.dynamics.simulator import simulator_identity, simulator_model
from muzero.envs.builtin.board import BoardGame
from muzero.envs.host.cloned import ClonedEnv, Playouts
from muzero.envs.host.contract import HostTask
from muzero.envs.host.rollouts import Copies
from muzero.envs.simulators import to_plan_on
from muzero.envs.timed import Timed, with_time_limit
from muzero.planners.base import Branch, Decision, OnSimulatorSettings, Planner
from muzero.planners.outline import outline_tree
from muzero.search import loop
from muzero.search.film import filmed
from muzero.search.reuse import carried_over
from muzero.search.rules.rule import most_visited
from muzero.search.rules.ucb import Ucb
from muzero.search.solver import note_if_unbounded, respecting_proofs
from muzero.search.tree import ROOT, Node, Tree

DEFAULT_SIMULATIONS = 200
_CHUNK = 1024  # most simulations in one compiled call
# A search by time needs its tree allocated beforehand, and ends early if it fills it.
_TIMED_NODES_PER_SECOND = 500_000
_TIMED_TREE_BYTES = 2**29


class UctSettings(OnSimulatorSettings):
    simulations: int | None = Field(default=None, ge=1, le=50_000_000)
    """Simulations per move and tree; 200 unless `seconds` is given."""
    seconds: float | None = Field(default=None, gt=0)
    """Time per move. With `simulations` too, whichever runs out first."""
    c: float = Field(default=1.4, ge=0)
    """UCB1's exploration constant."""
    normalize: bool = True
    """Measure `c` in half the spread of the returns seen, which is 1 for outcomes of ±1."""
    rollouts: int = Field(default=1, ge=1, le=100_000)
    """Rollouts averaged at each leaf."""
    depth: int | None = Field(default=None, ge=1, lt=2**31)
    """Deepest node of the tree."""
    horizon: int | None = Field(default=None, ge=1, lt=2**31)
    """Most steps in a rollout; by default the environment's time limit."""
    discount: float = Field(default=1.0, gt=0, le=1)
    """γ."""
    expand_after: int = Field(default=1, ge=1, lt=2**31)
    """Visits that a leaf needs before it is expanded."""
    reuse: bool = True
    """Keep the subtree of the position reached. Not where steps are random or actions drawn."""
    trees: int = Field(default=1, ge=1, le=4096)
    """Independent trees whose root visits are summed: root-parallel search."""
    samples: int = Field(default=0, ge=0, le=1024)
    """Actions drawn uniformly at each node.

    0 takes all discrete actions, and draws 16 of others.
    """
    solver: bool = False
    """Carry proved wins, losses and draws up the tree, and stop once the root is solved."""
    graph: bool = False
    """Equal states share a node. The graph is then not kept from move to move."""
    leaves: int = Field(default=1, ge=1, le=_CHUNK)
    """Leaves of one tree that are valued together. `simulations` is rounded up to a multiple."""


@dataclass(frozen=True)
class _Program:
    """The compiled part. Planners that differ only in their budget share it."""

    source: Env | Copies
    settings: UctSettings
    capacity: int
    sampling: Sampling | None
    copies_are_random: bool = False
    playouts: Playouts | None = None

    @property
    def model(self) -> SearchModel:
        s = self.settings
        if isinstance(self.source, Copies):
            model: SearchModel = (
                self.source.chance_model() if self.copies_are_random else self.source.model
            )
        elif self.playouts:
            model = self.playouts.model
        else:
            evaluate = rollout_evaluator(self.source, s.rollouts, s.horizon, s.discount)
            model = simulator_model(self.source, evaluate, s.discount)
        return self.sampling.wrap(model) if self.sampling else model

    @property
    def limits(self) -> loop.Limits:
        s = self.settings
        best = self.source.best_return if s.solver and isinstance(self.source, Env) else None
        identity = (
            simulator_identity(self.source) if s.graph and isinstance(self.source, Env) else None
        )
        return loop.Limits(s.depth, s.expand_after, best, s.leaves, identity)

    def root(self, state: Any, legal: Array, key: Any = None) -> Leaf:
        """All trees get the same drawn actions, so that their visits can be summed."""
        state = self.playouts.root(state) if self.playouts else state
        one = jax.tree.map(lambda x: x[None], Leaf(state, None, jnp.zeros(()), legal))
        one = self.sampling.slots(key, one) if self.sampling else one
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (self.settings.trees, *x.shape[1:])), one)

    @partial(jax.jit, static_argnums=0)
    def plant(self, state: Any, legal: Array, key: Any) -> Tree:
        return loop.plant(key, self.root(state, legal, key), self.model, self.capacity, self.limits)

    @partial(jax.jit, static_argnums=0, donate_argnames="tree")
    def replant(self, tree: Tree, state: Any, legal: Array, room: Array) -> tuple[Tree, Array]:
        fresh = partial(self.plant, state, legal, np.zeros(2, np.uint32))
        return carried_over(tree, self.root(state, legal).state, legal, room, fresh)

    @partial(jax.jit, static_argnums=0, donate_argnames="tree")
    def grow(self, tree: Tree, key: Array, first_row: Array, count: Array) -> tuple[Tree, Array]:
        """`count` rounds. Also [5, A]: summed visits, mean Q, the choice, proved, and solved."""
        s = self.settings
        rule_key, model_key = jax.random.split(key)
        tree = loop.grow(
            tree,
            jax.random.split(model_key, min(_CHUNK, self.capacity)),
            self.model,
            Ucb(s.c, s.normalize, seeks_rare=getattr(self.model, "label", None) is not None),
            jax.random.bits(rule_key, (s.trees,), jnp.uint32),
            self.limits,
            first_row=first_row,
            loop=lambda _, __, body, tree: lax.fori_loop(0, count, body, tree),
        )
        each = tree.stats.child_visits[ROOT]
        visits = each.sum(0)
        q = (each * tree.stats.q[ROOT]).sum(0) / jnp.maximum(visits, 1)
        action, proved, solved = most_visited(visits, q, tree.leaf.legal[ROOT, 0]), q * 0, q * 0
        if (best := self.limits.best_return) is not None:
            root = Node(tree, 0, ROOT)
            action, q = respecting_proofs(root, action, visits * 1.0, best)[0], root.q
            proved, solved = proved + root.proved, solved + tree.stats.solved[ROOT, 0]
        return tree, jnp.stack([visits, q, jnp.arange(q.size) == action, proved, solved])


class Uct(Planner):
    def __init__(self, task: Task, settings: UctSettings) -> None:
        super().__init__(task)
        self.settings = settings
        self.copies = None
        self.env = to_plan_on(task, settings.oracle, adapts=True)
        # These end by themselves within their limit.
        self.counts_time = not (
            isinstance(self.env, BoardGame | ClonedEnv) or offers(self.env, "playout")
        )
        if isinstance(task, HostTask):
            self.copies = Copies(task, settings.rollouts, settings.horizon, settings.discount)
        self.playouts = None
        is_simple = settings.rollouts == settings.discount == 1 and settings.horizon is None
        if is_simple and isinstance(task.simulator, ClonedEnv) and task.simulator.deterministic:
            self.playouts = Playouts(task.simulator)
        self.sampling = None
        if settings.samples or not task.num_actions:
            self.sampling = Sampling(
                distribution_for(task.actions), settings.samples or DEFAULT_SAMPLES
            )
        self.repeats = not self.sampling and (
            task.simulator is None or task.simulator.deterministic
        )
        is_plain = task.simulator is not None and self.repeats
        if (settings.solver or settings.graph or settings.leaves > 1) and not is_plain:
            raise UserError(
                "graph, solver and leaves need a simulator without chance, and all actions searched"
            )
        if settings.graph and (settings.solver or max(settings.leaves, settings.expand_after) > 1):
            raise UserError("graph cannot go with solver, leaves or expand_after")
        if settings.solver and settings.trees > 1:
            raise UserError("the solver works in one tree, so it cannot go with trees")
        if settings.solver and task.simulator:
            note_if_unbounded(task.name, task.simulator.best_return)
        self.tree: Tree | None = None
        self.program: _Program | None = None
        self.budget = 0

    @property
    def reuses(self) -> bool:
        return self.settings.reuse and self.repeats and not self.settings.graph

    def reset(self, seed: int = 0) -> None:
        super().reset(seed)
        self.tree = None
        if self.copies:
            self.copies.reset(seed)

    def _prepare(self, state: Any, legal: Any) -> _Program:
        s = self.settings
        source = self.copies or (with_time_limit(self.env) if self.counts_time else self.env)
        unlimited = s.model_copy(update={"simulations": None, "seconds": None})
        is_random = bool(self.copies and self.copies.is_random)
        program = _Program(source, unlimited, 1, self.sampling, is_random, self.playouts)
        shapes = jax.eval_shape(program.plant, state, legal, np.zeros(2, np.uint32))
        row = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))
        self.budget = s.simulations or DEFAULT_SIMULATIONS
        if s.seconds:
            fits = min(s.seconds * _TIMED_NODES_PER_SECOND / s.trees, _TIMED_TREE_BYTES / row / 2)
            self.budget = s.simulations or max(1, int(fits))
        self.room = self.budget if self.reuses else 1
        capacity = self.budget + self.room + s.leaves - 1
        if capacity < 4096:
            # Few sizes mean few compilations.
            capacity = 4 ** math.ceil(math.log(max(capacity, 64), 4))
        require_memory(2 * row * capacity, "the search tree", "simulations or trees")
        return replace(program, capacity=capacity)

    def _start(self, position: Position) -> tuple[_Program, Tree, int]:
        old, self.tree = (self.tree if self.reuses else None), None
        state, legal = position.state, position.legal
        if self.copies:
            state = np.int32(self.copies.root(position, _child_handles(old)))
        elif self.counts_time:
            state = Timed(state, np.int32(position.time or 0))
        program = self.program = self.program or self._prepare(state, legal)
        if old is None:
            key = np.zeros(2, np.uint32) if self.repeats else self.next_key()
            return program, program.plant(state, legal, key), 1
        tree, free = program.replant(old, state, legal, np.int32(self.room))
        if self.copies:
            self.copies.retain(np.array(tree.leaf.state)[: int(free)].ravel().tolist())
        return program, tree, int(free)

    def compile(self, position: Position) -> None:
        for _ in range(1 + self.reuses):
            self._search(position, -math.inf)

    def plan(self, position: Position) -> Decision:
        return self._search(position, time.monotonic() + (self.settings.seconds or math.inf))

    @using_cpu()
    def _search(self, position: Position, deadline: float, films: bool = False) -> Decision:
        program, tree, row = self._start(position)
        tree = filmed(tree, row, self.budget) if films else tree
        timed = deadline != math.inf
        done, count, leaves, solved = 0, 1 if timed else _CHUNK, self.settings.leaves, np.zeros(1)
        while not done or (done < self.budget and time.monotonic() < deadline and not solved[0]):
            count, before = min(count, _CHUNK, -((done - self.budget) // leaves)), time.monotonic()
            key = self.next_key()
            if self.playouts:
                self.playouts.seed(key)
            tree, summary = program.grow(tree, key, np.int32(row + done), np.int32(count))
            visits, q, choice, proved, solved = np.asarray(summary)
            done += count * leaves
            if self.copies:
                self.copies.raise_failure()
                if self.copies.notices_chance():
                    self.repeats, self.program = False, None
                    return self._search(position, deadline, films)
            if timed:
                now = time.monotonic()
                count = int(
                    np.clip(count * (deadline - now) / (now - before + 1e-9) / 2, 1, 4 * count)
                )
        if not np.isfinite(q).all():
            raise UserError(f"{self.task.name} returned a NaN or infinite reward")
        self.tree, action = tree, int(choice.argmax())
        moves = {"visits": visits.astype(int), "q": np.where(visits > 0, q, np.nan)}
        decision = Decision(action, float(q[action]), done * self.settings.trees, moves, {})
        if self.settings.solver:
            decision = decision.with_proofs(q, proved, solved[0], self.task.num_players)
        return decision.among(*_root_slots(tree)) if self.sampling else decision

    def watch(self, position: Position) -> tuple[Decision, Any]:
        decision = self._search(
            position, time.monotonic() + (self.settings.seconds or math.inf), True
        )
        assert self.tree is not None
        # The next search uses up the arrays of this one.
        watched, self.tree = jax.tree.map(jnp.copy, self.tree), self.tree._replace(film=None)
        return decision, watched

    def outline(self, position: Position) -> tuple[Decision, Branch]:
        decision = self.plan(position)
        assert self.tree is not None
        names = self.task.simulator.outcome_name if self.task.simulator else str
        return decision, outline_tree(self.tree, decision.action, self.task, names)


@jax.jit
def _root_slots(tree: Tree) -> tuple[Array, Array]:
    return tree.leaf.state.actions[ROOT, 0], tree.leaf.legal[ROOT, 0]


def _child_handles(tree: Tree | None) -> list[int]:
    """The handle of the first tree's most visited child, which is the move just played."""
    if tree is None or tree.parent.shape[1] > 1:
        return []
    children, visits, q = (np.array(x)[ROOT, 0] for x in tree.stats[2:5])
    child = children[np.where(visits == visits.max(), q, -np.inf).argmax()]
    return [int(np.array(tree.leaf.state)[child, 0])]
