"""One search as a list of nodes, the most visited first, each with its figures over time."""

import heapq
import itertools
from typing import Any

import jax
import numpy as np

from muzero.core import turns
from muzero.core.errors import UserError
from muzero.core.types import Position, Task
from muzero.dynamics.sampled import Drawn
from muzero.planners.agent import Agent
from muzero.planners.base import Branch, Decision, proof_text
from muzero.reports.viewer.states import Real, Replayer
from muzero.search.tree import NO_NODE, ROOT, Tree

Row = dict[str, Any]
MOST_NODES, MOST_DRAWN = 400, 50
# The model and the truth part where their Q or reward differ by this share of the values at hand.
_PARTED = 0.2
_SEEN_BEFORE = "Another path reached this state first, and has its moves."


def rounded(number: Any) -> float | None:
    return None if number is None or not np.isfinite(number) else float(f"{number:.5g}")


def _history(visits: Any, q: Any, value: Any, proved: Any, players: int = 2) -> list[list[Any]]:
    """[F] of each -> [frame, visits, Q, value, proof] wherever one of them changed."""
    columns = np.stack([visits, q, value, proved], 1)
    changed = np.flatnonzero(np.append(True, (columns[1:] != columns[:-1]).any(1)))
    return [
        [
            int(f),
            int(visits[f]),
            rounded(q[f]),
            rounded(value[f]),
            *[proof_text(q[f], players)] * int(proved[f]),
        ]
        for f in changed
        if visits[f]
    ]


def of_decision(task: Task, position: Position, decision: Decision) -> list[Row]:
    """The root and its moves, for a planner that grows no tree."""
    slots = decision.drawn or {a: a for a in np.flatnonzero(position.legal).tolist()}
    root = {"parent": None, "history": [[0, decision.nodes, None, rounded(decision.value)]]}

    def figure(slot: int, *names: str) -> Any:
        found = next((decision.moves[x][slot] for x in names if x in decision.moves), None)
        return rounded(found) if isinstance(found, int | float | np.number) else None

    moves = [
        {
            "parent": 0,
            "move": task.action_name(action),
            "prior": figure(slot, "prior"),
            "history": [[0, figure(slot, "visits") or 0, figure(slot, "q", "value"), None]],
        }
        for slot, action in slots.items()
    ]
    return [root, *moves]


class Nodes:
    """Those of a tree's first root. A move with chance is one node, and each outcome another."""

    def __init__(self, task: Task, tree: Tree, replayer: Replayer, has_pictures: bool) -> None:
        self.task, self.replayer, self.has_pictures = task, replayer, has_pictures
        state, film = tree.leaf.state, tree.film
        self.drawn = np.asarray(state.actions)[:, 0] if isinstance(state, Drawn) else None
        rest = tree._replace(film=None, leaf=tree.leaf._replace(state=None)).with_lane_axes()
        self.tree: Any = jax.tree.map(lambda x: np.asarray(x)[:, 0], rest)
        self.frames: Any = jax.tree.map(lambda x: x[None], self.tree.stats)
        self.simulations = [int(self.tree.stats.child_visits[ROOT].sum())]
        if film is not None:
            reached = np.asarray(film.simulations) >= 0
            self.frames = jax.tree.map(lambda x: np.asarray(x)[reached, :, 0], film.frames)
            self.simulations = np.asarray(film.simulations)[reached].tolist()
        self.rows: list[Row] = []
        self._waiting: list[tuple[Any, ...]] = []
        self._order = itertools.count()

    def listed(self, real: Real | None) -> tuple[list[Row], int]:
        """The rows, and the number of nodes next to them that were left out."""
        frames, nothing = self.frames, np.zeros(len(self.simulations))
        visits = frames.child_visits[:, ROOT].sum(-1)
        history = _history(visits, nothing, frames.value[:, ROOT], nothing)
        self.rows.append({"parent": None, "history": [[*x[:2], None, x[3]] for x in history]})
        self._offer_moves(ROOT, real)
        while self._waiting and len(self.rows) < MOST_NODES:
            _, _, add, *arguments = heapq.heappop(self._waiting)
            add(*arguments)
        return self.rows, len(self._waiting)

    def _offer(self, visits: int, *call: Any) -> None:
        heapq.heappush(self._waiting, (-visits, next(self._order), *call))

    def _offer_moves(self, node: int, real: Real | None) -> None:
        visits = self.tree.stats.child_visits[node]
        for slot in np.flatnonzero(self.tree.leaf.legal[node] if node == ROOT else visits):
            # The root's moves come first, so that none of them is cut.
            rank = int(visits[slot]) + 2**40 * (node == ROOT)
            self._offer(rank, self._add_move, len(self.rows) - 1, node, slot, real)

    def _add_move(self, parent: int, node: int, slot: int, real: Real | None) -> None:
        tree, frames = self.tree, self.frames
        action = np.int32(slot) if self.drawn is None else self.drawn[node, slot]
        child, q = tree.stats.children[node, slot], frames.q[:, node, slot]
        target = child if tree.graph is None else tree.graph.node[child]
        odds = tree.edge.odds
        has_chance = tree.outcomes is not None and (odds is None or odds[child].max() < 0.999)
        value = q * np.nan if has_chance else frames.value[:, target]
        proved = 0 * q if frames.proved is None else frames.proved[:, node, slot]
        row = {
            "parent": parent,
            "move": self.task.action_name(action),
            "prior": None if tree.prior is None else rounded(tree.prior[node, slot]),
            "history": _history(
                frames.child_visits[:, node, slot], q, value, proved, self.task.num_players
            ),
        }
        self.rows.append(row)
        if child != NO_NODE and not has_chance:
            real = self._describe(row, child, real, action)
            if target == child:
                self._offer_moves(child, real)
            else:
                row["note"] = _SEEN_BEFORE
        if has_chance:
            row["note"] = "Chance decides what follows. The outcomes are listed under this move."
        while has_chance and child != NO_NODE:
            visits = int(tree.stats.visits[child])
            self._offer(visits, self._add_outcome, len(self.rows) - 1, child, real, action)
            child = tree.outcomes.sibling[child]

    def _add_outcome(self, parent: int, node: int, real: Real | None, action: Any) -> None:
        edge, value, env = self.tree.edge, self.frames.value[:, node], self.replayer.env
        label = int(self.tree.outcomes.label[node])
        q = turns.backed_up(edge.reward[node], edge.discount[node], value)
        name = f"code {label}" if self.replayer.is_imagined else "an outcome"
        if edge.odds is not None and env is not None and not self.replayer.is_imagined:
            name = env.outcome_name(label)
        row = {
            "parent": parent,
            "move": name,
            "is_outcome": True,
            "prior": None if edge.odds is None else rounded(edge.odds[node, label]),
            "history": _history(self.frames.visits[:, node], q, value, 0 * q),
        }
        self.rows.append(row)
        self._offer_moves(node, self._describe(row, node, real, action))

    def _describe(self, row: Row, node: int, before: Real | None, action: Any) -> Real | None:
        """Add what the search saw at `node`, and what the simulator gives there."""
        tree, replayer = self.tree, self.replayer
        reward, estimate = tree.edge.reward[node], tree.leaf.value[node]
        row |= {"reward": rounded(reward), "estimate": rounded(estimate)}
        # A draw can be repeated in the simulator only if it is one of the simulator's own list.
        is_listed = tree.edge.odds is not None and not replayer.is_imagined
        if before is None or (tree.outcomes is not None and not is_listed):
            return None
        try:
            real = replayer.after(
                before, action, np.int32(tree.outcomes.label[node]) if is_listed else None
            )
        except UserError as error:
            row |= {"note": str(error), "parts": not before.is_over}
            return None
        row["state"] = replayer.text(real)
        if self.has_pictures and (picture := replayer.picture(real)):
            row["picture"] = picture
        if replayer.is_imagined:
            value = replayer.value(real)
            # An ended episode is worth 0, whatever the model says of the state after it.
            imagined = turns.backed_up(reward, tree.edge.discount[node], estimate)
            true = real.reward + np.copysign(self._gamma, tree.edge.discount[node]) * value
            size = max(abs(true), abs(imagined), abs(tree.leaf.value[ROOT]))
            row["real"] = {"reward": rounded(real.reward), "value": rounded(value)}
            row["parts"] = bool(
                max(abs(imagined - true), abs(reward - real.reward)) > _PARTED * size
            )
        return real

    @property
    def _gamma(self) -> float:
        assert self.replayer.agent is not None
        return float(self.replayer.agent.config.discount)


def outline(agent: Agent, position: Position) -> tuple[Decision, Branch]:
    """Plan, and give the most visited nodes to draw. Q is for the player who made the move."""
    decision, tree = agent.watch(position)
    if tree is None:
        raise UserError("drawing a tree needs planner=mcts with a search, on backend=native")
    rows = Nodes(agent.task, tree, Replayer(agent), False).listed(None)[0]
    ends = {number: row["history"][-1] for number, row in enumerate(rows) if row["history"]}
    _, visits, _, value = ends.pop(0)
    branches = {0: Branch("", [f"N {visits}", f"V {value:.3g}"], chosen=True)}
    for number in sorted(ends, key=lambda number: -ends[number][1])[:MOST_DRAWN]:
        row, (_, visits, q, _, *proof) = rows[number], ends[number]
        if parent := branches.get(row["parent"]):
            prior = [] if row["prior"] is None else [f"P {row['prior']:.2f}"]
            lines = [f"N {visits}", f"Q {q:.3g}", *prior, *proof]
            lines += ["seen before"] * (row.get("note") == _SEEN_BEFORE)
            is_played = row["move"] == agent.task.action_name(decision.action)
            is_best = not parent.children if row["parent"] else is_played
            branch = Branch(row["move"], lines, is_outcome="is_outcome" in row)
            branch.chosen = parent.chosen and is_best and not branch.is_outcome
            parent.children.append(branches.setdefault(number, branch))
    return decision, branches[0]
