"""Minimax and alpha-beta as one negamax: V(s) = max over a of r + d · V(s′).

The recursion is an explicit stack in a compiled loop. It runs for a given number of nodes and can
then be resumed, which is how its caller keeps time, shows progress and hears Ctrl-C.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core.env import Env, Step, offers
from muzero.core.kernel import fused, read, write
from muzero.search import rowwise
from muzero.search.exact import transposition
from muzero.search.exact.transposition import Entry

INF = jnp.inf


class Job(NamedTuple):
    """One search of one position."""

    depth: Any
    alpha: Any
    beta: Any
    stamp: Any  # table entries with this stamp give bounds
    first_stamp: Any  # those from this stamp on give a move to try first
    trace_depth: Any  # nodes down to this ply are recorded
    ends: Any  # whether the episode is over at `depth`, so that no heuristic applies there


class Frame(NamedTuple):
    """A node being searched."""

    state: Any
    action: Array  # the move that led here, with its reward and discount
    reward: Array
    discount: Array
    alpha: Array  # the window on entry
    beta: Array
    low: Array  # what was known of the value on entry
    high: Array
    untried: Array  # [A] priorities; −∞ for moves that are illegal or done
    remaining: Array  # how many are left to try
    best: Array
    best_action: Array  # −1 until a move has been searched


class Visit(NamedTuple):
    """A row of the trace, written as a node is left, so children come before their parent."""

    ply: Any
    action: Any
    reward: Any
    discount: Any
    value: Any
    bound: Any  # +1 if the true value may be higher, −1 if lower, 0 if it is exact
    expanded: Any


class Machine(NamedTuple):
    frame: Frame
    stack: Frame  # [plies, ...] the ancestors of `frame`
    ply: Array
    nodes: Array  # visited in the last `advance`
    hit_horizon: Array
    table: Array
    trace: Array  # [rows + 1, len(Visit)]; the last row absorbs what is not recorded
    traced: Array

    @property
    def finished(self) -> Array:
        return (self.ply == 0) & (self.frame.remaining == 0)


@dataclass(frozen=True)
class Negamax:
    """Without `pruning` it is minimax. `exact` means to the end, which allows score bounds."""

    env: Env
    pruning: bool
    ordering: bool
    table: bool
    exact: bool
    plies: int
    trace_rows: int

    @partial(jax.jit, static_argnums=0, donate_argnames="table")
    def start(self, state: Any, job: Job, table: Array) -> Machine:
        frame = self._open(self._leaf(state, jnp.float32(0), job.alpha, job.beta), job, table, 0)
        stack = jax.tree.map(lambda x: jnp.zeros((self.plies, *x.shape), x.dtype), frame)
        trace, zero = jnp.zeros((self.trace_rows + 1, len(Visit._fields))), jnp.int32(0)
        return Machine(frame, stack, zero, zero, jnp.bool(False), table, trace, zero)

    @partial(jax.jit, static_argnums=0, donate_argnames="machine")
    def advance(self, machine: Machine, job: Job, nodes: Array) -> tuple[Machine, Array]:
        """Visit up to `nodes` more nodes. Also returns (finished, nodes visited)."""

        def visit(machine: Machine) -> Machine:
            return lax.while_loop(
                lambda m: (m.frame.remaining == 0) & (m.ply > 0),
                lambda m: self._leave(m, job),
                self._sweep(self._enter(machine, job), job),
            )

        def run(machine: Machine) -> Machine:
            return lax.while_loop(lambda m: ~m.finished & (m.nodes < nodes), visit, machine)

        machine = fused(run, machine._replace(nodes=jnp.int32(0)))
        return machine, jnp.stack([machine.finished, machine.nodes])

    def _leaf(self, state: Any, value: Array, alpha: Any, beta: Any) -> Frame:
        """A node with no moves to try."""
        zero, none = jnp.float32(0), jnp.int32(-1)
        return Frame(
            state=state,
            action=none,
            reward=zero,
            discount=zero,
            alpha=jnp.float32(alpha),
            beta=jnp.float32(beta),
            low=jnp.float32(-INF),
            high=jnp.float32(INF),
            untried=jnp.zeros(self.env.num_actions),
            remaining=jnp.int32(0),
            best=value,
            best_action=none,
        )

    def _open(self, frame: Frame, job: Job, table: Array, ply: Any) -> Frame:
        """List the moves of an unfinished node, unless what is known of it already settles it."""
        env, is_root, hint = self.env, isinstance(ply, int), jnp.int32(-1)
        if self.table:
            found, entry = transposition.probe(table, env.key(frame.state))
            hint = jnp.where(found & (entry.stamp >= job.first_stamp), entry.action, -1)
            found &= (entry.stamp == job.stamp) & (entry.depth == job.depth - ply)
            if not is_root:
                frame = frame._replace(
                    low=jnp.where(found, jnp.maximum(frame.low, entry.low), frame.low),
                    high=jnp.where(found, jnp.minimum(frame.high, entry.high), frame.high),
                )

        def list_moves(frame: Frame) -> Frame:
            legal, priority = env.legal(frame.state), jnp.zeros(env.num_actions)
            if self.ordering:
                order = env.move_order(frame.state).astype(float)
                priority = jnp.where(jnp.arange(env.num_actions) == hint, INF, order)
            return frame._replace(
                alpha=jnp.maximum(frame.alpha, frame.low),
                beta=jnp.minimum(frame.beta, frame.high),
                untried=jnp.where(legal, priority, -INF),
                remaining=legal.sum(dtype=jnp.int32),
                best=jnp.float32(-INF),
            )

        if is_root or not self.table:
            return list_moves(frame)
        return _unless_decided(frame, list_moves)

    def _try_next(self, frame: Frame) -> tuple[Frame, Array, Step]:
        """Make the most promising untried move. The step's reward is its score."""
        action = rowwise.argmax(frame.untried)
        step = self.env.step(frame.state, action, jax.random.key(0))
        untried = jnp.where(jnp.arange(self.env.num_actions) == action, -INF, frame.untried)
        step = Step(step.state, jnp.float32(self.env.score(step)), jnp.float32(step.discount))
        return frame._replace(untried=untried, remaining=frame.remaining - 1), action, step

    def _sweep(self, machine: Machine, job: Job) -> Machine:
        """Finish a node whose children all lie on the horizon. Most nodes are such children, and
        this spares them the stack."""
        if self.exact:
            return machine
        frame = machine.frame
        is_last = (machine.ply + 1 >= job.depth) & (machine.ply >= job.trace_depth)

        # The loop carries only what it changes, which is markedly faster.
        def evaluate(carried: tuple[Array, ...]) -> tuple[Array, ...]:
            untried, remaining, best, best_action, nodes, open_ended = carried
            now = frame._replace(
                untried=untried, remaining=remaining, best=best, best_action=best_action
            )
            now, action, (state, reward, discount) = self._try_next(now)
            is_over = (discount == 0) | job.ends
            estimate = jnp.where(is_over, 0, jnp.float32(self.env.heuristic(state)))
            now = _consider(now, action, reward + discount * estimate)
            return *now[-4:], nodes + 1, open_ended | ~is_over

        start: tuple[Array, ...] = (*frame[-4:], machine.nodes, machine.hit_horizon)
        *done, nodes, hit_horizon = lax.while_loop(lambda c: is_last & (c[1] > 0), evaluate, start)
        return machine._replace(
            frame=Frame(*frame[:-4], *done), nodes=nodes, hit_horizon=hit_horizon
        )

    def _enter(self, machine: Machine, job: Job) -> Machine:
        """Push the current node, and make its most promising untried move."""
        env, ply = self.env, machine.ply + 1
        parent, action, (state, reward, discount) = self._try_next(machine.frame)

        alpha, beta = jnp.float32(-INF), jnp.float32(INF)
        if self.pruning:
            low, high = jnp.maximum(parent.alpha, parent.best) - reward, parent.beta - reward
            alpha, beta = jnp.where(discount < 0, -high, low), jnp.where(discount < 0, -low, high)
        child = self._leaf(state, jnp.float32(0), alpha, beta)
        child = child._replace(action=action, reward=reward, discount=discount)

        def estimate(child: Frame) -> Frame:
            value = jnp.float32(env.heuristic(child.state))
            return child._replace(best=value, low=value, high=value)

        def expand(child: Frame) -> Frame:
            opened = partial(self._open, job=job, table=machine.table, ply=ply)
            if not (self.exact and self.pruning and offers(env, "score_bounds")):
                return opened(child)
            low, high = env.score_bounds(child.state)
            return _unless_decided(
                child._replace(low=jnp.float32(low), high=jnp.float32(high)), opened
            )

        is_over = (discount == 0) | (job.ends & (ply >= job.depth))
        at_horizon = ~is_over & (ply >= job.depth)
        kind = jnp.where(is_over, 0, jnp.where(at_horizon, 1, 2))
        return machine._replace(
            frame=lax.switch(kind, (lambda child: child, estimate, expand), child),
            stack=jax.tree.map(lambda rows, x: write(rows, x, machine.ply), machine.stack, parent),
            ply=ply,
            nodes=machine.nodes + 1,
            hit_horizon=machine.hit_horizon | at_horizon,
        )

    def _leave(self, machine: Machine, job: Job) -> Machine:
        """Pop a finished node, and hand its value to its parent."""
        child, ply, table = machine.frame, machine.ply, machine.table
        expanded = child.best_action >= 0
        # What the search proved: a value outside the window is only a bound.
        low = jnp.where(expanded & (child.best > child.alpha), child.best, child.low)
        high = jnp.where(expanded & (child.best < child.beta), child.best, child.high)
        if self.table:
            entry = Entry(
                stamp=job.stamp,
                depth=job.depth - ply,
                low=low,
                high=high,
                # When no move reached alpha, the best one is only the least refuted.
                action=jnp.where(child.best > child.alpha, child.best_action, -1),
            )
            table = transposition.store(table, self.env.key(child.state), entry, expanded)

        recorded = (ply <= job.trace_depth) & (machine.traced < self.trace_rows)
        bound = jnp.float32(high > child.best) - jnp.float32(low < child.best)
        visit = Visit(ply, child.action, child.reward, child.discount, child.best, bound, expanded)
        row = jnp.where(recorded, machine.traced, self.trace_rows)
        trace = write(machine.trace, jnp.stack([jnp.float32(x) for x in visit]), row)

        parent = jax.tree.map(lambda rows: read(rows, ply - 1), machine.stack)
        parent = _consider(parent, child.action, child.reward + child.discount * child.best)
        return machine._replace(
            frame=parent, ply=ply - 1, table=table, trace=trace, traced=machine.traced + recorded
        )


def _consider(frame: Frame, action: Array, value: Array) -> Frame:
    """Keep a move if it is the best so far, and cut off the rest if it reaches beta."""
    better = (value > frame.best) | (frame.best_action < 0)
    return frame._replace(
        best=jnp.where(better, value, frame.best),
        best_action=jnp.where(better, action, frame.best_action),
        remaining=jnp.where(value >= frame.beta, 0, frame.remaining),
    )


def _unless_decided(frame: Frame, proceed: Any) -> Frame:
    """Return a bound at once if it lies outside the window, or if the two bounds meet."""
    fails_high = frame.low >= frame.beta
    decided = fails_high | (frame.high <= frame.alpha) | (frame.low == frame.high)
    value = jnp.where(fails_high, frame.low, frame.high)
    return lax.cond(decided, lambda frame: frame._replace(best=value), proceed, frame)
