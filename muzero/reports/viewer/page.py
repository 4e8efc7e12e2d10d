"""The viewer: searches as one HTML file that needs no server and no network."""

import html
import math
from collections.abc import Sequence
from contextlib import closing
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from muzero.core.env import Env
from muzero.core.formatting import number
from muzero.core.types import Position, Task
from muzero.envs.builtin.board import BoardGame
from muzero.evaluation.episodes import Player, Turn, play_episode
from muzero.planners.base import Decision, Planner
from muzero.reports.viewer import nodes
from muzero.reports.viewer.nodes import Row, rounded
from muzero.reports.viewer.states import Replayer

MOST_MOVES = 1000
_NODES_IN_A_PAGE = 15_000


def _places(rows: list[Row]) -> int:
    """Decimals that give three digits, or more if that tells the move played from the policy's."""
    last = [(row, row["history"][-1]) for row in rows if row["history"]]
    sizes = [abs(x) for _, figures in last for x in figures[2:4] if isinstance(x, float)]
    least = 2 - math.floor(math.log10(max(sizes, default=0) or 1))
    marked = {x[2] for row, x in last if row.get("is_played") or row.get("is_favourite")}
    qs = [q for q in marked if isinstance(q, float)]
    apart = (n for n in range(least, least + 5) if len({round(q, n) for q in qs}) == len(qs))
    return min(max(next(apart, least), 0), 12)


class Watched(Planner):
    """Plays as `planner` does, and adds each of its searches to `moves`."""

    def __init__(
        self, planner: Planner, name: str, moves: list[Row], seat: int, is_alone: bool = False
    ) -> None:
        """A search that `is_alone` on its page has room for a picture of each node."""
        super().__init__(planner.task)
        self.planner, self.name, self.moves = planner, name, moves
        self.seat, self.is_alone, self.replayer = seat, is_alone, Replayer(planner)

    def reset(self, seed: int = 0) -> None:
        self.planner.reset(seed)

    def compile(self, position: Position) -> None:
        self.planner.compile(position)

    def plan(self, position: Position) -> Decision:
        if len(self.moves) >= MOST_MOVES:
            return self.planner.plan(position)
        replayer, env = self.replayer, self.replayer.env
        agent, real = replayer.agent, replayer.root(position)
        decision, tree = agent.watch(position) if agent else (self.planner.plan(position), None)
        if tree is None:
            rows, cut = nodes.of_decision(self.task, position, decision, self.seat), 0
            frames = [decision.nodes]
        else:
            found = nodes.Nodes(self.task, tree, replayer, self.is_alone)
            (rows, cut), frames = found.listed(real, decision.action, self.seat), found.simulations
        rows[0] |= replayer.shown(position, real)
        played = next((row for row in rows if row.get("is_played")), {})
        rated = [row for row in rows if row["parent"] == 0 and row["prior"] is not None]
        favourite = max(rated, key=lambda row: (row["prior"], row is played), default=None)
        is_overruled, policy = False, ""
        if favourite and any(row["prior"] < favourite["prior"] for row in rated):
            favourite["is_favourite"], is_overruled = True, favourite is not played
        if self.task.hidden_information and rated:
            # The move is drawn, so search overrules only by making another one the likeliest.
            improved = decision.moves.get("policy", decision.moves["prior"])
            is_overruled = bool(improved.argmax() != decision.moves["prior"].argmax())
            policy = f"It drew that move with a chance of {improved[decision.action]:.0%}."
        if not self.task.num_actions and agent and agent.weights:
            mode, spread = replayer.policy(position)
            is_overruled = bool((abs(decision.action - mode) > spread).any())
            own, wide = map(self.task.action_name, (mode, spread))
            policy = f"The policy's own action is {own}, and its draws deviate by {wide}."
        has_q = any(row["history"][-1][2] is not None for row in rows if row["history"])
        self.moves.append(
            {
                "planner": self.name,
                "seat": self.seat,
                "played": played.get("move") or self.task.action_name(decision.action),
                "value": rounded(decision.value),
                "values": [
                    rounded(x) for x in np.roll(decision.extra.get("values", []), self.seat)
                ],
                "policy": policy,
                "is_overruled": is_overruled,
                "simulations": frames,
                "columns": [
                    "Visits" * ("visits" in decision.moves),
                    "Prior" * any(row.get("prior") is not None for row in rows),
                    "Score" if "score" in decision.moves else "Q" * has_q,
                ],
                "places": _places(rows),
                "nodes": rows,
                "is_cut": cut > 0,
                "has_tree": tree is not None,
                "is_one_draw": bool(
                    env and not env.deterministic and any("real" in row for row in rows)
                ),
            }
        )
        return decision


def _cut(move: Row, most: int) -> Row:
    """To its first nodes, which are the most visited, and the paths to those that are marked."""
    rows = move["nodes"]
    kept = set(range(min(most, len(rows))))
    for mark in ("is_played", "is_favourite", "is_wrong"):
        node = next((i for i, row in enumerate(rows) if row.get(mark)), 0)
        while node not in kept:
            kept.add(node)
            node = rows[node]["parent"]
    places = {old: new for new, old in enumerate(sorted(kept))}
    listed = [rows[i] | {"parent": places.get(rows[i]["parent"])} for i in places]
    return move | {"nodes": listed, "is_cut": move.get("is_cut") or len(kept) < len(rows)}


def _players(task: Task) -> Sequence[str]:
    names = (task.simulator or Env).player_names
    if len(names) != task.num_players:
        names = tuple(f"player {seat + 1}" for seat in range(task.num_players))
    return names if task.num_players > 1 else ()


def _page(title: str, watched: Sequence[Watched], players: Sequence[str], result: str = "") -> str:
    moves, files = watched[0].moves, resources.files(__package__)
    html_text, style, script = (
        files.joinpath(f"viewer.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    templates = jinja2.Environment(autoescape=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return templates.from_string(html_text).render(
        title=title,
        result=result,
        players=players,
        spots=board.spots() if isinstance(board := watched[0].task.simulator, BoardGame) else {},
        is_hidden=watched[0].task.hidden_information,
        moves=[_cut(move, _NODES_IN_A_PAGE // len(moves)) for move in moves],
        is_imagined=any(x.replayer.is_imagined for x in watched),
        has_codes=any(x.replayer.has_codes for x in watched),
        style=style,
        script=script,
    )


def _result(seats: Sequence[Player], players: Sequence[str], turns: list[Turn]) -> str:
    total, last = seats[0].returns[-1], turns[-1][2]
    end = ("at the time limit, " if last.over else "by resignation, ") * bool(last.discount)
    outcome = f"with a return of {number(total)}"
    if isinstance(last.reward, tuple):
        scores = [
            f"{number(x.returns[-1])} for {x.name} ({y})"
            for x, y in zip(seats, players, strict=True)
        ]
        outcome = f"with {', '.join(scores[:-1])} and {scores[-1]}"
    elif players and total:
        winner, loser = [f"{x.name} ({name})" for x, name in zip(seats, players, strict=True)][
            :: 1 if total > 0 else -1
        ]
        outcome = f"and {winner} beat {loser}" + f" by {number(abs(total))}" * (abs(total) != 1)
    elif players:
        outcome = "in a draw"
    cut = f" The first {MOST_MOVES:,} are shown." * (len(turns) > MOST_MOVES)
    count = f"{len(turns):,} move{'s' * (len(turns) > 1)}"
    return f"The {'game' if players else 'episode'} ended after {count}, {end}{outcome}.{cut}"


def episode_page(title: str, players: Sequence[Player], seed: int, opening: int) -> str:
    """Play one episode, with `players` in the order of their seats."""
    moves: list[Row] = []
    turns: list[Turn] = []
    watched = [Watched(x.planner, x.name, moves, seat) for seat, x in enumerate(players)]
    seats, task = [Player(x.name, x) for x in watched], watched[0].task
    with closing(task.open()) as episode:
        play_episode(episode, seats, seed, opening, turns=turns)
        final, replayer = turns[-1][2].position, watched[0].replayer
        last: Row = {"parent": None, "history": [], **replayer.shown(final, replayer.root(final))}
    moves.append({"nodes": [last], "simulations": [0], "columns": []})
    return _page(title, watched, _players(task), _result(seats, _players(task), turns))


def search_page(
    title: str, planner: Planner, name: str, position: Position, seat: int | None
) -> tuple[Decision, str]:
    """Plan once. `seat` is the mover's, if that is known."""
    watched, players = Watched(planner, name, [], seat or 0, is_alone=True), _players(planner.task)
    if players and seat is None:
        others = [f"the player {k} on" for k in range(1, len(players))]
        players = ("the mover", *(others if len(others) > 1 else ["the opponent"]))
    return watched.plan(position), _page(title, [watched], players)


def framed(agent: Any, position: Position) -> str:
    """One search, for a notebook. The frame keeps its styles and keys to itself."""
    title = f"{agent.name} on {agent.task.name}"
    inner = html.escape(search_page(title, agent, agent.name, position, None)[1])
    return f'<iframe sandbox="allow-scripts" width="100%" height="640" srcdoc="{inner}"></iframe>'
