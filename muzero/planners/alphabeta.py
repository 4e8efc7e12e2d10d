"""Minimax and alpha-beta as planners: depth and time limits, deepening, null-window search."""

import math
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from pydantic import Field

from muzero.core.env import offers
from muzero.core.errors import UserError, require_memory
from muzero.core.kernel import using_cpu
from muzero.core.progress import progress_bar
from muzero.core.types import Position, Task
from muzero.envs.simulators import require_zero_sum, to_plan_on
from muzero.planners.base import Branch, Decision, OnSimulatorSettings, Planner
from muzero.planners.outline import Path, bound_text, outline_trace
from muzero.search.exact.negamax import Job, Negamax, Visit
from muzero.search.exact.transposition import new_table

DEEPEST = 1000
MOST_DRAWN_LEAVES = 80
_LONGEST_EXACT_TASK = 64
_SECONDS_PER_SLICE = 0.02


class MinimaxSettings(OnSimulatorSettings):
    depth: int | None = Field(default=None, ge=1, le=DEEPEST)
    """Plies to look ahead. With neither this nor `seconds`, to the end of the game."""
    seconds: float | None = Field(default=None, gt=0)
    """Time per move, by iterative deepening. Depth 1 is always completed."""
    deepening: bool = False
    """Reach `depth` by iterative deepening even with no time limit."""


class AlphaBetaSettings(MinimaxSettings):
    ordering: bool = True
    """Try the table's best move first, then follow the game's move order."""
    table: bool = True
    """Use a transposition table, if the game offers a key."""
    table_bits: int = Field(default=21, ge=1, le=30)
    """The table has 2^table_bits slots of 32 bytes."""


class Found(NamedTuple):
    value: float
    action: int
    hit_horizon: bool
    trace: list[Visit]


class AlphaBeta(Planner):
    """With `MinimaxSettings` nothing is pruned, ordered or stored."""

    @using_cpu()
    def __init__(self, task: Task, settings: MinimaxSettings) -> None:
        super().__init__(task)
        require_zero_sum(task, "exact search")
        if task.simulator is None or not task.simulator.deterministic:
            raise UserError(
                f"minimax and alphabeta need a deterministic JAX environment, and {task.name} is "
                "not one. Try expectimax or uct"
            )
        if not task.num_actions:
            raise UserError(
                f"minimax and alphabeta try every action, and {task.name} has "
                f"{task.actions}. Try uct"
            )
        self.env, self.settings = (env := to_plan_on(task, settings.oracle)), settings
        exact = settings.depth is None and settings.seconds is None
        if exact and env.num_players == 1 and env.max_steps > _LONGEST_EXACT_TASK:
            raise UserError(f"{task.name} is too long to search to the end. Add depth= or seconds=")
        pruning = settings if isinstance(settings, AlphaBetaSettings) else None
        table = bool(pruning and pruning.table and offers(env, "key"))
        bits = pruning.table_bits if pruning and table else 0
        require_memory(32 * 2**bits, "the transposition table", "table_bits")
        plies = min(env.max_steps, DEEPEST)
        self.depth = self.deepest = min(settings.depth or plies, plies)
        self.left = env.max_steps  # moves until the step limit
        self.search = Negamax(
            env,
            bool(pruning),
            bool(pruning and pruning.ordering),
            table,
            exact,
            plies,
            env.num_actions,
        )
        self.table = new_table(bits)
        self.stamp = self.first_stamp = self.nodes = 0
        self.slice = 1000

    def compile(self, position: Position) -> None:
        self.run(position.state, 1)

    @using_cpu()
    def run(
        self,
        state: Any,
        depth: int,
        window: tuple[float, float] = (-math.inf, math.inf),
        deadline: float = math.inf,
        trace: tuple[int, int] | None = None,
        most_nodes: float = math.inf,
        ends: bool = False,
    ) -> Found | None:
        """One search, or None if time or nodes ran out.

        `trace` is the depth and the rows to record. With `ends`, the horizon is worth 0.
        """
        search = replace(self.search, trace_rows=trace[1]) if trace else self.search
        alpha, beta = np.array(window, np.float32)
        counts = np.array([depth, self.stamp, self.first_stamp, trace[0] if trace else 1], np.int32)
        fields: Any = (counts[0], alpha, beta, *counts[1:], np.bool_(ends or depth >= self.left))
        job = Job(*fields)
        machine = search.start(state, job, self.table)
        self.nodes += 1
        started, finished, bar = time.monotonic(), False, None
        with ExitStack() as stack:
            # The table's buffer passes from call to call, whichever way this ends.
            stack.callback(lambda: setattr(self, "table", machine.table))
            while not finished:
                if (before := time.monotonic()) > deadline or self.nodes >= most_nodes:
                    return None
                machine, status = search.advance(
                    machine, job, np.int32(min(self.slice, most_nodes - self.nodes))
                )
                finished, nodes = np.asarray(status).tolist()
                self.nodes += nodes
                now = time.monotonic()
                if not finished:
                    aim = min(_SECONDS_PER_SLICE, (self.settings.seconds or math.inf) / 20)
                    self.slice = int(np.clip(nodes * aim / (now - before + 1e-9), 10, 4 * nodes))
                if now - started > 1:
                    bar = bar or stack.enter_context(progress_bar("searching", None))
                    bar(self.nodes, "nodes; Ctrl-C stops")
        rows = np.asarray(machine.trace)[: int(machine.traced)].tolist()
        frame = machine.frame
        return Found(
            float(frame.best),
            int(frame.best_action),
            bool(machine.hit_horizon),
            [Visit(*r) for r in rows],
        )

    def _complete(self, *args: Any, **options: Any) -> Found:
        found = self.run(*args, **options)
        assert found is not None, "only a deadline stops a search"
        return found

    def _begin(self, position: Position) -> None:
        """Disown the table's entries, so that no result depends on earlier positions."""
        self.stamp += 1
        self.first_stamp, self.nodes = self.stamp, 0
        self.left = self.env.max_steps - (position.time or 0)
        self.depth = min(self.deepest, self.left)

    def _deepen(self, state: Any) -> tuple[Found, int]:
        deadline = time.monotonic() + (self.settings.seconds or math.inf)
        best, depth = self._complete(state, 1), 1
        while best.hit_horizon and depth < self.depth:
            self.stamp += 1
            if (found := self.run(state, depth + 1, deadline=deadline)) is None:
                break
            best, depth = found, depth + 1
        return best, depth

    def _close_in(self, state: Any) -> Found:
        """Find a whole-number score by asking "is it above m?", which prunes most."""
        low, high = map(int, _score_bounds(self.env, state))
        # Starting one lower makes sure that some search succeeds, and so names a move.
        low, best = low - 1, None
        while low < high or best is None:
            # Quick wins and losses are settled by shallow searches, so ask about them first.
            middle = (low + high) // 2
            middle = min(middle, int(low / 2)) if middle <= 0 else max(middle, high // 2)
            found = self._complete(state, self.depth, (middle, middle + 1))
            if found.value > middle:
                low, best = int(found.value), found
            elif (high := int(found.value)) <= low and best is None:
                raise UserError(f"score_bounds() of {self.task.name} excludes the true score")
        return best

    def _quickest(self, state: Any, best: Found, depth: int) -> Found:
        """Of the moves that win as much as `best`, one that does so soonest.

        Otherwise a game whose positions repeat could be won for ever, and never finished.
        """
        enough = best.value - 1e-6 * best.value
        for sooner in range(1, depth):
            self.stamp += 1
            found = self._complete(state, sooner, (enough, best.value), ends=True)
            if found.value <= enough:
                continue
            if found.action == best.action:
                break
            # A lead at that depth need not last, so the move is searched in full.
            after, reward, discount = _step(self.env, state, np.int32(found.action))
            self.stamp += 1
            onward = (
                self._complete(after, depth - 1, ends=depth >= self.left).value if discount else 0
            )
            if reward + discount * onward > enough:
                return best._replace(action=found.action)
        return best

    def _solve(self, state: Any) -> tuple[Found, int]:
        if self.search.exact and self.search.pruning and offers(self.env, "score_bounds"):
            return self._close_in(state), self.depth
        if self.settings.seconds or (self.settings.deepening and not self.search.exact):
            return self._deepen(state)
        return self._complete(state, self.depth), self.depth

    def outcome(self, position: Position, most_nodes: float = math.inf) -> float | None:
        """The exact value of an unfinished state, or None if it takes more than `most_nodes`."""
        self._begin(position)
        state = position.state
        # Where scores grade wins, a narrow window spares finding how quick the win is.
        graded = offers(self.env, "score")
        window = (-1, 1) if graded else (-math.inf, math.inf)
        if not graded and offers(self.env, "score_bounds"):
            window = tuple(map(float, _score_bounds(self.env, state)))  # type: ignore[assignment]
        found = self.run(state, self.depth, window, most_nodes=most_nodes)
        return found and (float(np.sign(found.value)) if graded else found.value)

    def plan(self, position: Position) -> Decision:
        self._begin(position)
        found, depth = self._solve(position.state)
        if math.isnan(found.value):
            raise UserError(f"{self.task.name} returned a NaN reward or heuristic")
        is_won = found.value >= 1 or (found.value > 0 and not found.hit_horizon)
        # A graded score already prefers the quicker win.
        if is_won and self.env.num_players == 2 and not offers(self.env, "score"):
            found = self._quickest(position.state, found, depth)
        scores = np.full(self.env.num_actions, "pruned", object)
        for visit in found.trace:
            scores[int(visit.action)] = bound_text(visit, visit.reward, visit.discount)
        value = found.value + 0
        scores[found.action] = f"{value:.3g}"
        extra: dict[str, Any] = {"depth": depth, "exact": not found.hit_horizon}
        if offers(self.env, "score"):
            if not found.hit_horizon:
                extra["score"] = round(value)
            value = float(np.clip(value, -1, 1))
        return Decision(found.action, value, self.nodes, {"score": scores}, extra)

    def outline(self, position: Position) -> tuple[Decision, Branch]:
        decision, env = self.plan(position), self.env
        width = max(2, int(np.sum(position.legal)))
        depth = min(decision.extra["depth"], max(1, int(math.log(MOST_DRAWN_LEAVES, width))))
        window = (-math.inf, math.inf)
        if self.search.exact and self.search.pruning and "score" in decision.extra:
            window = (decision.extra["score"] - 1, decision.extra["score"] + 1)
        self._begin(position)
        rows = 50 * MOST_DRAWN_LEAVES + env.num_actions
        found = self._complete(position.state, decision.extra["depth"], window, trace=(depth, rows))

        def legal(path: Path) -> list[int]:
            state = position.state
            for action in path:
                state = _step(env, state, np.int32(action)).state
            return np.flatnonzero(env.legal(state)).tolist()

        root = Branch("", [f"{found.value + 0:.3g}"], chosen=True)
        name = self.task.action_name
        return decision, outline_trace(found.trace, depth, root, decision.action, legal, name)


_score_bounds = jax.jit(lambda env, state: env.score_bounds(state), static_argnums=0)
_step = jax.jit(
    lambda env, state, action: env.step(state, action, jax.random.key(0)), static_argnums=0
)
