"""One search as a list of nodes, the most visited first, each with its figures over time."""

import heapq
import itertools
from collections import Counter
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
# The model is wrong where its Q or reward is off by this share of the values at hand.
_WRONG = 0.2
_SEEN_BEFORE = "Another path reached this state first, and has its moves."


def rounded(number: Any) -> float | None:
    return None if number is None or not np.isfinite(number) else float(f"{number:.7g}")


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


def _named(rows: list[Row], played: Row) -> list[Row]:
    """With the move played marked, and with numbers for drawn actions that read alike."""
    played["is_played"] = True
    counts, seen = Counter((row["parent"], row["move"]) for row in rows[1:]), Counter[Any]()
    for row in rows[1:]:
        if counts[key := (row["parent"], row["move"])] > 1:
            seen[key] += 1
            row["move"] += f" ({seen[key]})"
    return rows


def of_decision(task: Task, position: Position, decision: Decision, seat: int) -> list[Row]:
    """The root and its moves, for a planner that grows no tree."""
    slots = decision.drawn or {a: a for a in np.flatnonzero(position.legal).tolist()}

    def figure(slot: int, *names: str) -> Any:
        found = next((decision.moves[x][slot] for x in names if x in decision.moves), None)
        return found if isinstance(found, str) else rounded(found)

    moves = {
        slot: {
            "parent": 0,
            "seat": seat,
            "move": task.action_name(action),
            "prior": figure(slot, "prior") if task.num_actions else None,
            "history": [[0, figure(slot, "visits"), figure(slot, "q", "score"), None]],
        }
        for slot, action in slots.items()
    }
    played = [slot for slot, action in slots.items() if np.array_equal(action, decision.action)]
    visits = decision.nodes if "visits" in decision.moves else None
    root = {"parent": None, "history": [[0, visits, None, None]]}
    return _named([root, *moves.values()], moves[played[0]] if played else {})


class Nodes:
    """Those of a tree's first root. A move with chance is one node, and each outcome another."""

    def __init__(self, task: Task, tree: Tree, replayer: Replayer, has_pictures: bool) -> None:
        self.task, self.replayer, self.has_pictures = task, replayer, has_pictures
        state, film = tree.leaf.state, tree.film
        self.drawn = np.asarray(state.actions)[:, 0] if isinstance(state, Drawn) else None
        rest = tree._replace(film=None, leaf=tree.leaf._replace(state=None)).with_lane_axes()
        self.tree: Any = jax.tree.map(lambda x: np.asarray(x)[:, 0], rest)
        leaf, edge = self.tree.leaf, self.tree.edge
        self.onward = leaf.value  # [N] each node's, as the move into it counts it
        if edge.passes is not None:
            self.onward = leaf.value[np.arange(len(leaf.value)), -edge.passes]
            leaf, edge = (
                leaf._replace(value=leaf.value[:, 0]),
                edge._replace(reward=edge.reward[:, 0]),
            )
            self.tree = self.tree._replace(leaf=leaf, edge=edge)
        self.frames: Any = jax.tree.map(lambda x: x[None], self.tree.stats)
        self.simulations = [int(self.tree.stats.child_visits[ROOT].sum())]
        if film is not None:
            reached = np.asarray(film.simulations) >= 0
            self.frames = jax.tree.map(lambda x: np.asarray(x)[reached, :, 0], film.frames)
            self.simulations = np.asarray(film.simulations)[reached].tolist()
        self.rows: list[Row] = []
        self._waiting: list[tuple[Any, ...]] = []
        self._order = itertools.count()

    def listed(self, real: Real | None, action: Any, seat: int = 0) -> tuple[list[Row], int]:
        """The rows, and the number of nodes next to them that were left out.

        `action` is the one played, and `seat` that of its player.
        """
        frames, nothing = self.frames, np.zeros(len(self.simulations))
        visits = frames.child_visits[:, ROOT].sum(-1)
        history = [
            [*x[:2], None, x[3]] for x in _history(visits, nothing, frames.value[:, ROOT], nothing)
        ]
        agent = self.replayer.agent
        estimate = rounded(self.tree.leaf.value[ROOT]) if agent and agent.weights else None
        self.rows.append(
            {"parent": None, "history": history, "next_seat": seat, "estimate": estimate}
        )
        self._offer_moves(ROOT, real, action)
        while self._waiting and len(self.rows) < MOST_NODES:
            _, _, add, *arguments = heapq.heappop(self._waiting)
            add(*arguments)
        return _named(self.rows, self.rows[1]), len(self._waiting)

    def _offer(self, rank: int, *call: Any) -> None:
        heapq.heappush(self._waiting, (-rank, next(self._order), *call))

    def _action(self, node: int, slot: Any) -> Any:
        return np.int32(slot) if self.drawn is None else self.drawn[node, slot]

    def _offer_moves(self, node: int, real: Real | None, played: Any = None) -> None:
        """First of all comes the move played, and then the root's others. A proof ranks as its
        parent does, however few visits it took.
        """
        stats = self.tree.stats
        visits = stats.child_visits[node]
        ranks = visits.astype(np.int64)
        if self.rows[-1].get("is_proved") and stats.proved[node].any():
            ranks[np.lexsort((visits, stats.q[node], stats.proved[node]))[-1]] = visits.sum()
        slots = np.flatnonzero(self.tree.leaf.legal[node] if node == ROOT else visits)
        for slot in sorted(slots, key=lambda slot: -stats.q[node, slot]):
            ranks[slot] += (
                2**40 * (node == ROOT) * (1 + np.array_equal(self._action(node, slot), played))
            )
            self._offer(int(ranks[slot]), self._add_move, len(self.rows) - 1, node, slot, real)

    def _add_move(self, parent: int, node: int, slot: int, real: Real | None) -> None:
        tree, frames, action = self.tree, self.frames, self._action(node, slot)
        child, q = tree.stats.children[node, slot], frames.q[:, node, slot]
        target = child if tree.graph is None else tree.graph.node[child]
        odds = tree.edge.odds
        has_chance = tree.outcomes is not None and (odds is None or odds[child].max() < 0.999)
        value = q * np.nan if has_chance else frames.value[:, target]
        proved = 0 * q if frames.proved is None else frames.proved[:, node, slot]
        # Drawn vectors all have the same prior, which tells nothing of the policy.
        has_prior = tree.prior is not None and self.task.num_actions
        row = {
            "parent": parent,
            "seat": self.rows[parent]["next_seat"],
            "move": self.task.action_name(action),
            "prior": rounded(tree.prior[node, slot]) if has_prior else None,
            "history": _history(
                frames.child_visits[:, node, slot], q, value, proved, self.task.num_players
            ),
        }
        self.rows.append(row)
        if proved[-1]:
            row["is_proved"] = True
        if child == NO_NODE:
            return
        if has_chance:
            row["note"] = "Chance decides what follows. The outcomes are listed under this move."
            while child != NO_NODE:
                visits = int(tree.stats.visits[child])
                self._offer(visits, self._add_outcome, len(self.rows) - 1, child, real, action)
                child = tree.outcomes.sibling[child]
            return
        real = self._describe(row, child, real, action, self._outcomes(child, real, action))
        if target == child:
            self._offer_moves(child, real)
        else:
            row["note"] = _SEEN_BEFORE

    def _outcomes(self, node: int, before: Real | None, action: Any) -> list[int]:
        """Those of the simulator's own list that a node stands for."""
        if self.tree.outcomes is None or self.tree.edge.odds is None:
            return []
        label = int(self.tree.outcomes.label[node])
        return (
            self.replayer.like_code(before, action, label) if self.replayer.has_codes else [label]
        )

    def _add_outcome(self, parent: int, node: int, real: Real | None, action: Any) -> None:
        edge, value, env = self.tree.edge, self.frames.value[:, node], self.replayer.env
        label = int(self.tree.outcomes.label[node])
        q = turns.backed_up(edge.reward[node], edge.discount[node], value)
        q = q if edge.passes is None else np.full_like(q, np.inf)
        outcomes = self._outcomes(node, real, action)
        names = list(map(env.outcome_name, outcomes)) if env else []
        name = " or ".join(names[:3]) + " or more" * (len(names) > 3)
        if self.replayer.has_codes:
            name = f"code {label}" + f" (like {name})" * bool(name)
        row = {
            "parent": parent,
            "seat": self.rows[parent]["seat"],
            "move": name or "an outcome",
            "is_outcome": True,
            "prior": None if edge.odds is None else rounded(edge.odds[node, label]),
            "history": _history(self.frames.visits[:, node], q, value, np.zeros(len(q))),
        }
        self.rows.append(row)
        self._offer_moves(node, self._describe(row, node, real, action, outcomes))

    def _describe(
        self, row: Row, node: int, before: Real | None, action: Any, outcomes: list[int]
    ) -> Real | None:
        """Add what the search saw at `node`, and what the simulator gives there."""
        tree, replayer = self.tree, self.replayer
        reward, discount = tree.edge.reward[node], tree.edge.discount[node]
        estimate = tree.leaf.value[node] * (discount != 0)
        row |= {"reward": rounded(reward), "estimate": rounded(estimate)}
        if tree.edge.passes is None:
            row["next_seat"] = int(turns.next_seat(row["seat"], discount))
        else:
            row["next_seat"] = int(row["seat"] + tree.edge.passes[node]) % self.task.num_players
        if before and before.is_over:
            row |= {"status": "after the end", "note": "The episode was already over."}
            self._judge(row, node, 0, 0)
            return before
        # A draw can be repeated in the simulator only if it is one of the simulator's own list.
        if before is None or (tree.outcomes is not None and not outcomes):
            return None
        try:
            real = replayer.after(before, action, np.int32(outcomes[0]) if outcomes else None)
        except UserError as error:
            row |= {"note": str(error), "is_wrong": True}
            return None
        row |= replayer.shown(real.position, real, self.has_pictures)
        if real.is_over:
            row["status"] = "the end"
        if replayer.is_imagined:
            value, true = replayer.judged(real)
            row["real"] = {"reward": rounded(real.reward), "value": rounded(value)}
            self._judge(row, node, real.reward, true)
        return real

    def _judge(self, row: Row, node: int, true_reward: float, true_q: float) -> None:
        edge, values = self.tree.edge, self.tree.leaf.value
        q = turns.backed_up(edge.reward[node], edge.discount[node], self.onward[node])
        size = max(abs(true_q), abs(q), abs(values[ROOT]))
        if max(abs(q - true_q), abs(edge.reward[node] - true_reward)) > _WRONG * size:
            row["is_wrong"] = True


def outline(agent: Agent, position: Position) -> tuple[Decision, Branch]:
    """Plan, and give the most visited nodes to draw. Q is for the player who made the move."""
    decision, tree = agent.watch(position)
    if tree is None:
        raise UserError("drawing a tree needs planner=mcts with a search, on backend=native")
    rows = Nodes(agent.task, tree, Replayer(agent), False).listed(None, decision.action)[0]
    ends = {number: row["history"][-1] for number, row in enumerate(rows) if row["history"]}
    branches = {0: Branch("", [f"N {ends.pop(0)[1]}", f"V {decision.value:.3g}"], chosen=True)}
    for number in sorted(sorted(ends, key=lambda number: -ends[number][1])[:MOST_DRAWN]):
        row, (_, visits, q, _, *proof) = rows[number], ends[number]
        if parent := branches.get(row["parent"]):
            prior = [] if row["prior"] is None else [f"P {row['prior']:.2f}"]
            lines = [f"N {visits}", f"Q {q:.3g}", *prior, *proof]
            lines += ["seen before"] * (row.get("note") == _SEEN_BEFORE)
            branch = Branch(row["move"], lines, is_outcome="is_outcome" in row)
            branch.chosen = parent.chosen and not (parent.children or branch.is_outcome)
            parent.children.append(branches.setdefault(number, branch))
    return decision, branches[0]
