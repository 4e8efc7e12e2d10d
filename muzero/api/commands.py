"""`eval`, `analyze`, `grade`, `play` and `list` as functions. Each returns what `--json` prints."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from muzero.config.loading import presets
from muzero.core import turns
from muzero.core.errors import UserError
from muzero.core.files import write_atomically
from muzero.core.settings import AnyCase, Seed, Settings
from muzero.core.trust import takes_trust
from muzero.core.types import Task
from muzero.envs.builtin.puzzles.puzzle import Puzzle
from muzero.envs.names import ENVIRONMENTS, EnvSpec
from muzero.evaluation.episodes import Player, derived_seed, play_episodes, seating
from muzero.evaluation.grading import every_case, grade_cases, make_judge
from muzero.evaluation.nash import nash_conv
from muzero.evaluation.positions import Case, Notation, read_positions
from muzero.evaluation.puzzles import held_out, solve_puzzles
from muzero.evaluation.sgf import SgfFolder
from muzero.evaluation.statistics import estimate
from muzero.evaluation.terminal_game import play_in_terminal
from muzero.planners.agent import Agent
from muzero.planners.alphabeta import AlphaBeta
from muzero.planners.base import Branch, Decision, Planner
from muzero.planners.expectimax import Expectimax
from muzero.planners.worked_tree import TreeSolution, solve_lists
from muzero.reports.drawing import gif as encode_gif
from muzero.reports.drawing import tree_svg
from muzero.reports.viewer.nodes import outline
from muzero.reports.viewer.page import episode_page, search_page
from muzero.runs.agents import pretrained
from muzero.runs.planner_names import (
    PLANNERS,
    PlannerSpec,
    choose_task,
    make_planner,
    make_player,
    opponent_for,
)

_EXACT_LEGEND = (
    "Values are for the player at the root; ≤ and ≥ mark bounds. Dashed moves were pruned."
)
_SAMPLED_LEGEND = "The most visited nodes. N: visits. Q: value for the player who moved. P: prior."
_CHANCE_LEGEND = " Rounded: outcomes of chance, with their probability P."
_EXPECTED_LEGEND = "Q: the expected value for the player at the root."


class Games(Settings):
    """The arguments that say which episodes are played."""

    episodes: int = Field(default=20, ge=1, le=1_000_000)
    seed: Seed = 0
    opening: int = Field(default=0, ge=0, le=10_000)
    seat: Annotated[Literal["both", "first", "second"], AnyCase] = "both"


def summarize(player: Player) -> dict[str, Any]:
    mean, task = estimate(player.returns), player.planner.task
    lead = estimate(player.margins) if turns.seats(task) else None
    return {
        "planner": player.name,
        "env": task.name,
        "mean_return": mean.value,
        "interval": mean.ends,
        "returns": player.returns,
        "true_state": player.planner.sees_state,
        **player.costs(),
        **(player.record() if task.num_players > 1 else {}),
        **({"margin": lead.value, "margin_interval": lead.ends} if lead else {}),
    }


@takes_trust
def evaluate(
    planner: PlannerSpec,
    env: EnvSpec | None = None,
    *,
    episodes: int = 20,
    seed: int = 0,
    opponent: PlannerSpec | None = None,
    seat: str = "both",
    opening: int = 0,
    gif: str | Path | None = None,
    html: str | Path | None = None,
    sgf: str | Path | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Play episodes. In a game the planner takes each seat in turn, and the opponent, `random`
    unless named, takes all others.

    `opening` is a number of random first moves. `gif` records the first episode, and `html`
    shows it with its searches. The folder `sgf` gets each game of Go as soon as it ends.
    """
    games = Games.parse({"episodes": episodes, "seed": seed, "opening": opening, "seat": seat})
    task = choose_task(env, planner, *filter(None, [opponent]))
    player, other = make_player(planner, task), opponent_for(task, opponent)
    frames: list[np.ndarray] = []
    keep = SgfFolder(Path(sgf).expanduser(), task, games.opening) if sgf else None
    play_episodes(player, other, **games.model_dump(), frames=frames if gif else None, keep=keep)
    if gif:
        write_atomically(Path(gif), encode_gif(frames, 600 if other else 20))
    if html:
        seats = seating(player, other, games.seat == "second")
        title, first = f"{player.name} on {task.name}", derived_seed(games.seed, 0)
        write_atomically(Path(html), episode_page(title, seats, first, games.opening))
    return summarize(player) | ({"opponent": other.name} if other else {})


def _report(task: Task, case: Case, decision: Decision) -> dict[str, Any]:
    def plain(entry: Any) -> Any:
        entry = entry.item() if isinstance(entry, np.generic) else entry
        return None if isinstance(entry, float) and math.isnan(entry) else entry

    listed = decision.drawn or {a: a for a in np.flatnonzero(case.position.legal).tolist()}
    return {
        "position": case.moves,
        "move": task.action_name(decision.action),
        "value": decision.value,
        "nodes": decision.nodes,
        **decision.extra,
        "moves": [
            {"move": task.action_name(a)} | {k: plain(v[i]) for k, v in decision.moves.items()}
            for i, a in listed.items()
        ],
    }


def _legend(planner: Planner, root: Branch) -> str:
    def has_chance(branch: Branch) -> bool:
        return branch.is_outcome or any(map(has_chance, branch.children))

    legends = {AlphaBeta: _EXACT_LEGEND, Expectimax: _EXPECTED_LEGEND}
    return legends.get(type(planner), _SAMPLED_LEGEND) + _CHANCE_LEGEND * has_chance(root)


def analyses(
    planner: PlannerSpec,
    env: EnvSpec | None,
    moves: str | None,
    positions: str | Path | None,
    tree: str | Path | None,
    seed: int,
) -> Iterator[dict[str, Any]]:
    """`analyze`, one position at a time."""
    Games.parse({"seed": seed})
    if (moves is None) == (positions is None):
        raise UserError('give either --moves or --positions. --moves "" is the start')
    task = choose_task(env, planner)
    chooser = make_planner(planner, task)
    cases = (
        read_positions(Path(positions), task, seed)
        if positions is not None
        else [Notation(task).case(moves or "", seed)]
    )
    if tree and len(cases) > 1:
        raise UserError(f"--tree draws one position, and {positions} holds {len(cases)}")
    if tree and Path(tree).suffix.lower() not in (".svg", ".html"):
        raise UserError(
            f"the tree is drawn as SVG or HTML, so name it FILE.svg or FILE.html, not {tree}"
        )
    chooser.compile(cases[0].position)
    for case in cases:
        chooser.reset(seed)
        where = f"after {case.moves}" if case.moves else "at the start"
        title = f"{planner} on {task.name}, {where}"
        if tree and Path(tree).suffix.lower() == ".html":
            decision, page = search_page(title, chooser, str(planner), case.position, case.seat)
            write_atomically(Path(tree), page)
        elif tree:
            draw = partial(outline, chooser) if isinstance(chooser, Agent) else chooser.outline
            decision, root = draw(case.position)
            legend = _legend(chooser, root)
            write_atomically(Path(tree), tree_svg(root, title, legend))
        else:
            decision = chooser.plan(case.position)
        yield _report(task, case, decision)


@takes_trust
def analyze(
    planner: PlannerSpec,
    env: EnvSpec | None = None,
    *,
    moves: str | None = None,
    positions: str | Path | None = None,
    tree: str | Path | None = None,
    seed: int = 0,
    trust: bool = False,
) -> list[dict[str, Any]]:
    """The best move, value and statistics after `moves`, or for each line of the file `positions`.

    `tree` names an SVG file to draw the search in, or an HTML file to step through it.
    """
    return list(analyses(planner, env, moves, positions, tree, seed))


@takes_trust
def grade(
    planner: PlannerSpec,
    env: EnvSpec | None = None,
    *,
    positions: str | Path | None = None,
    seed: int = 0,
    episodes: int | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Count the moves that worsen the exact result, in a file or in a whole small game.

    On a puzzle, play `episodes` of it, and compare each solution with the shortest. With hidden
    information, give the `nash_conv` of a small game.
    """
    Games.parse({"seed": seed, "episodes": 1 if episodes is None else episodes})
    task = choose_task(env, planner)
    if isinstance(task.simulator, Puzzle):
        if positions is not None:
            raise UserError("a puzzle is graded by whole episodes. For Sokoban, see levels=FILE")
        found = solve_puzzles(make_player(planner, held_out(task)), episodes, seed)
        return {"planner": str(planner), "env": task.name, **found}
    if episodes is not None:
        raise UserError(f"episodes is for puzzles. {task.name} is graded by its positions")
    if task.hidden_information:
        if positions is not None:
            raise UserError("with hidden information no single move is wrong, so give no positions")
        about = {"planner": str(planner), "env": task.name}
        chooser = make_planner(planner, task)
        return about | {"true_state": chooser.sees_state} | nash_conv(chooser, seed)
    chooser, judge = make_planner(planner, task), make_judge(task)
    cases = every_case(judge) if positions is None else read_positions(Path(positions), task)
    actions, mistakes = grade_cases(chooser, judge, cases, seed)
    result = {
        "planner": str(planner),
        "env": task.name,
        "true_state": chooser.sees_state,
        "positions": len(cases),
        "mistakes": len(mistakes),
        "mistake_rate": len(mistakes) / len(cases),
        "value_lost": sum(mistake["value_lost"] for mistake in mistakes) / len(cases),
        "wrong_moves": mistakes,
    }
    if positions is None and (worst := judge.worst_results(cases, actions)):
        result["worst_results"] = worst
    return result


@takes_trust
def play(
    planner: PlannerSpec,
    env: EnvSpec | None = None,
    *,
    second: bool = False,
    seed: int = 0,
    ask: Callable[[str], str] = input,
    tell: Callable[[str], None] = print,
    trust: bool = False,
) -> float | None:
    """Play against a planner, or alone with its hints. Gives the result, or None after `quit`."""
    Games.parse({"seed": seed})
    task = choose_task(env, planner)
    if not (task.num_players > 1 or task.rules):
        raise UserError(f"play needs a game, or `rules`. To watch {task.name}, use eval --gif")
    if second and task.num_players == 1:
        raise UserError(f"{task.name} has one player, so nobody moves second")
    if not task.num_actions:
        raise UserError(f"play needs moves that can be typed, and {task.name} has {task.actions}")
    return play_in_terminal(make_planner(planner, task), not second, seed, ask, tell)


def solve_tree(
    lists: Sequence[Any], *, pruning: bool = True, tree: str | Path | None = None
) -> TreeSolution:
    """Alpha-beta, or minimax, on nested lists. Max moves first, and leaves are values for max."""
    solution, root = solve_lists(lists, pruning)
    if tree:
        write_atomically(
            Path(tree), tree_svg(root, "Alpha-beta" if pruning else "Minimax", _EXACT_LEGEND)
        )
    return solution


def available() -> dict[str, dict[str, str]]:
    """The presets, environments, planners and pretrained runs, each with a description."""
    described = presets()
    return {
        "presets": described,
        "environments": dict(ENVIRONMENTS),
        "planners": {name: text for name, (_, text, _) in PLANNERS.items()},
        "pretrained": {name: described.get(Path(name).name, "") for name in pretrained()},
    }
