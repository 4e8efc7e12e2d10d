"""Several planners on the same start states, or in a round robin."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from muzero.api.commands import Games, summarize
from muzero.config.loading import read_stored
from muzero.core.env import count_outcomes
from muzero.core.errors import UserError
from muzero.core.files import write_atomically, write_csv, write_json, writing
from muzero.core.formatting import with_interval
from muzero.core.progress import say, warn
from muzero.core.trust import takes_trust
from muzero.core.turns import seats
from muzero.core.types import Task
from muzero.envs.host.cloned import ClonedEnv
from muzero.envs.names import EnvSpec
from muzero.envs.survey import needs_survey, survey_of
from muzero.evaluation.elo import elo_with_intervals
from muzero.evaluation.episodes import Player, play_episodes, round_robin, usual_opening
from muzero.evaluation.statistics import Estimate, estimate
from muzero.reports.comparison import Panel, Point, comparison
from muzero.runs.agents import pretrained
from muzero.runs.planner_names import (
    PlannerSpec,
    choose_task,
    find_run,
    join,
    make_planner,
    make_player,
    split,
)

FORMAT_VERSION = 1
_BUDGETS = ("simulations", "depth", "seconds")
_COLUMNS = (
    "planner",
    "mean_return",
    "low",
    "high",
    "nodes_per_move",
    "ms_per_move",
    "elo",
    "true_state",
    "gain",
    "gain_low",
    "gain_high",
)


def _if_it_runs(task: Task, *specs: str) -> tuple[str, ...]:
    with closing(task.open()) as episode:
        position = episode.reset(0)
        try:
            make_planner(specs[0], task).compile(position)
        except UserError as error:
            warn(f"{split(specs[0])[0]} is left out: {error}")
            return ()
    return specs


def _fits(run: str, task: Task) -> bool:
    own = choose_task(None, run)
    return (own.actions, own.observation_shape) == (task.actions, task.observation_shape)


def line_up(task: Task) -> list[str]:
    """Planners that suit the task, and that finish in about a minute on the built-in ones."""
    env = task.simulator
    if task.hidden_information:
        return ["random", *_if_it_runs(task, "ismcts:simulations=10", "ismcts:simulations=100")]
    if env is None:
        return [
            "random",
            *_if_it_runs(task, "uct:simulations=5,horizon=30", "uct:simulations=25,horizon=30"),
        ]
    if isinstance(env, ClonedEnv):
        bots = _if_it_runs(task, "mctsbot:simulations=10", "mctsbot:simulations=100")
        return ["random", "uct:simulations=10", "uct:simulations=100", *bots]
    planners = ["random"]
    if needs_survey(task) and survey_of(task).hides_state:
        warn(f"planners on the simulator are left out: {task.name} has hidden state")
        return planners
    is_exact = env.num_actions and not seats(env)
    if env.deterministic and is_exact:
        depths = (4, 8, 12) if env.num_actions <= 3 else (2, 4) if env.num_actions <= 30 else (2,)
        planners += [f"alphabeta:depth={depth}" for depth in depths]
    if count_outcomes(env) and is_exact:
        planners += ["expectimax:depth=1", "expectimax:depth=2"]
    budgets = (10, 100) if task.name.startswith("pgx:") else (10, 100, 400)
    # Random continuous actions soon wash out the one being valued.
    short = "" if env.num_actions else ",samples=4,horizon=15"
    planners += [f"uct:simulations={count}{short}" for count in budgets]
    if task.num_players == 1 and env.deterministic:
        planners += ["mppi:simulations=100,horizon=10", "mppi:simulations=400,horizon=20"]
    for run in pretrained():
        trained = read_stored(find_run(run).config).env
        if trained.partition(":")[0] == task.name.partition(":")[0] and _fits(run, task):
            planners += [f"{run}:search=none", f"{run}:simulations=8", f"{run}:simulations=64"]
    return planners


def _series(spec: str) -> str:
    name, options = split(spec)
    return join(name, {key: value for key, value in options.items() if key not in _BUDGETS})


def _in_turn(
    players: list[Player], episodes: int, seed: int, opening: int
) -> Iterator[dict[str, Any]]:
    """All play the same starts, so each one's gain on the one before is paired."""
    for before, player in itertools.pairwise([None, *players]):
        assert player is not None
        play_episodes(player, None, episodes, seed, opening)
        row = summarize(player)
        line = f"{player.name}: {with_interval(row['mean_return'], *row['interval'])}"
        if before:
            gain = estimate(np.subtract(player.returns, before.returns))
            row |= {"gain": gain.value, "gain_interval": gain.ends}
            line += f", a gain of {with_interval(*gain)}"
        say(line)
        yield row


@takes_trust
def compare(
    env: EnvSpec | None = None,
    planners: Sequence[PlannerSpec] = (),
    *,
    episodes: int = 20,
    seed: int = 0,
    opening: int | None = None,
    out: str | Path | None = None,
    trust: bool = False,
) -> list[dict[str, Any]]:
    """A row for each planner. With `out`, also writes compare.png, compare.csv and compare.json.

    In a game every pair plays `episodes` games, each opening of random moves from every seat.
    With one player, a row's `gain` is on the row before, paired by start.
    """
    specs = [planners] if isinstance(planners, PlannerSpec) else list(planners)
    task = choose_task(env, *specs)
    is_game = task.num_players > 1
    opening = usual_opening(task) if opening is None else opening
    Games.parse({"episodes": episodes, "seed": seed, "opening": opening})
    players = [make_player(spec, task) for spec in specs or line_up(task)]
    if is_game and len(players) < 2:
        raise UserError("a round robin needs at least two planners")
    if out is not None:
        with writing(Path(out)):
            Path(out).mkdir(parents=True, exist_ok=True)

    ratings = None
    if is_game:
        ratings = elo_with_intervals(round_robin(players, episodes, seed, opening, tell=say))
        rows = [
            summarize(player) | {"elo": rating.value, "elo_interval": rating.ends}
            for player, rating in zip(players, ratings, strict=True)
        ]
    else:
        rows = list(_in_turn(players, episodes, seed, opening))
    if out is not None:
        _save(Path(out), task, rows, ratings)
    return rows


def _save(
    out: Path, task: Task, rows: list[dict[str, Any]], ratings: list[Estimate] | None
) -> None:
    measures = ratings or [Estimate(row["mean_return"], *row["interval"]) for row in rows]
    lines = [_series(row["planner"]) for row in rows]
    colours = list(dict.fromkeys(lines))
    points = [
        Point(
            row["planner"],
            line,
            colours.index(line),
            row["nodes_per_move"] or None,
            y,
            row["ms_per_move"],
        )
        for row, line, y in zip(rows, lines, measures, strict=True)
    ]
    y_label = "Elo" if ratings else "Return"
    panel = Panel(task.name, points, "Simulations or nodes per move", y_label, shows_time=True)
    write_json(out / "compare.json", {"format_version": FORMAT_VERSION, "planners": rows})
    flat = [
        row
        | dict(zip(("low", "high"), row["interval"], strict=True))
        | dict(zip(("gain_low", "gain_high"), row.get("gain_interval", ()), strict=False))
        for row in rows
    ]
    write_csv(
        out / "compare.csv", [{key: row[key] for key in _COLUMNS if key in row} for row in flat]
    )
    write_atomically(out / "compare.png", comparison([panel]))
