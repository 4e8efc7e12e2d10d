"""The viewer: searches as one HTML file that needs no server and no network."""

import html
from importlib import resources
from typing import Any

import jinja2

from muzero.core.types import Position
from muzero.planners.base import Decision, Planner
from muzero.reports.viewer import nodes
from muzero.reports.viewer.nodes import Row, rounded
from muzero.reports.viewer.states import Replayer, as_numbers

MOST_MOVES = 1000
_NODES_IN_A_PAGE = 15_000


class Watched(Planner):
    """Plays as `planner` does, and adds each of its searches to `moves`."""

    def __init__(
        self, planner: Planner, name: str, moves: list[Row], is_alone: bool = False
    ) -> None:
        """A search that `is_alone` on its page has room for a picture of each node."""
        super().__init__(planner.task)
        self.planner, self.name, self.moves, self.is_alone = planner, name, moves, is_alone
        self.replayer = Replayer(planner)

    def reset(self, seed: int = 0) -> None:
        self.planner.reset(seed)

    def compile(self, position: Position) -> None:
        self.planner.compile(position)

    def plan(self, position: Position) -> Decision:
        if len(self.moves) >= MOST_MOVES:
            self.moves[-1]["is_last_shown"] = True
            return self.planner.plan(position)
        agent, real = self.replayer.agent, self.replayer.root(position)
        decision, tree = agent.watch(position) if agent else (self.planner.plan(position), None)
        rows, cut, frames = nodes.of_decision(self.task, position, decision), 0, [decision.nodes]
        if tree is not None:
            found = nodes.Nodes(self.task, tree, self.replayer, self.is_alone)
            (rows, cut), frames = found.listed(real), found.simulations
        rows[0]["state"] = self.replayer.text(real) if real else as_numbers(position.observation)
        rows[0]["picture"] = real and self.replayer.picture(real)
        env = self.replayer.env
        self.moves.append(
            {
                "planner": self.name,
                "played": self.task.action_name(decision.action),
                "value": rounded(decision.value),
                "simulations": frames,
                "nodes": rows,
                "is_cut": cut > 0,
                "has_tree": tree is not None,
                "is_one_draw": bool(
                    env and not env.deterministic and any("real" in row for row in rows)
                ),
            }
        )
        return decision


def page(title: str, moves: list[Row]) -> str:
    most = max(_NODES_IN_A_PAGE // max(len(moves), 1), 2)
    # Nodes are listed from the most visited, and after their parents, so any start is a tree.
    shown = [
        move
        | {"nodes": move["nodes"][:most], "is_cut": move["is_cut"] or len(move["nodes"]) > most}
        for move in moves
    ]
    files = resources.files(__package__)
    html_text, style, script = (
        files.joinpath(f"viewer.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    templates = jinja2.Environment(autoescape=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return templates.from_string(html_text).render(
        title=title, moves=shown, style=style, script=script
    )


def framed(agent: Any, position: Position) -> str:
    """One search, for a notebook. The frame keeps its styles and keys to itself."""
    moves: list[Row] = []
    Watched(agent, agent.name, moves, is_alone=True).plan(position)
    inner = html.escape(page(f"{agent.name} on {agent.task.name}", moves))
    return f'<iframe sandbox="allow-scripts" width="100%" height="640" srcdoc="{inner}"></iframe>'
