"""From the notation `NAME_OR_RUN[:key=value,...]`, or an agent, to a planner."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from muzero.assembly.parts import task_of
from muzero.config.loading import read_stored
from muzero.config.schema import Config
from muzero.core.errors import UserError, about
from muzero.core.settings import Settings, parse_options
from muzero.core.trust import takes_trust
from muzero.core.types import Task
from muzero.envs.names import EnvSpec, make_task
from muzero.envs.spaces import arranged
from muzero.evaluation.episodes import Player
from muzero.planners.agent import Agent
from muzero.planners.alphabeta import AlphaBeta, AlphaBetaSettings, MinimaxSettings
from muzero.planners.base import Planner, RandomPlanner
from muzero.planners.expectimax import Expectimax, ExpectimaxSettings
from muzero.planners.gtp import GtpPlanner, GtpSettings
from muzero.planners.openspiel_bot import Ismcts, IsmctsSettings, MctsBot, MctsBotSettings
from muzero.planners.uct import Uct, UctSettings
from muzero.planners.untrained import AStarSettings, MppiSettings, astar, mppi
from muzero.runs import agents
from muzero.runs.storage.folder import RunFolder

PlannerSpec = str | Path | Agent
# Each one's settings, its description, and what makes it from a task and those settings.
PLANNERS: dict[str, tuple[type[Settings], str, Callable[[Task, Any], Planner]]] = {
    "random": (Settings, "A uniformly random legal move", lambda task, _: RandomPlanner(task)),
    "minimax": (MinimaxSettings, "Every line, to the end or to a depth or time limit", AlphaBeta),
    "alphabeta": (AlphaBetaSettings, "Minimax with pruning, move ordering and a table", AlphaBeta),
    "expectimax": (ExpectimaxSettings, "Every move and outcome, exactly or to a depth", Expectimax),
    "uct": (UctSettings, "Monte Carlo tree search with random rollouts", Uct),
    "mppi": (MppiSettings, "Weighted random sequences of actions on the simulator", mppi),
    "astar": (AStarSettings, "Best-first search by the environment's heuristic", astar),
    "mctsbot": (MctsBotSettings, "OpenSpiel's own MCTSBot, on its games", MctsBot),
    "ismcts": (IsmctsSettings, "OpenSpiel's own ISMCTSBot, for hidden information", Ismcts),
    "gtp": (GtpSettings, "A Go or Othello program, as in gtp:program=gnugo --mode gtp", GtpPlanner),
}


def split(spec: str) -> tuple[str, dict[str, str]]:
    """The name and the options. A run's path may itself hold a colon."""
    # The colons of a value such as py:MODULE:FACTORY separate nothing.
    head, *own = re.split(r"(=\s*py:)", spec.strip(), maxsplit=1, flags=re.IGNORECASE)
    name, colon, options = head.rpartition(":")
    options += "".join(own)
    if not colon or os.path.exists(spec) or ("=" not in options and name.lower() not in PLANNERS):
        return spec.strip(), {}
    return name.strip(), parse_options(options)


def join(name: str, options: Mapping[str, Any]) -> str:
    text = ",".join(f"{key}={value}" for key, value in options.items())
    return f"{name}:{text}" if text else name


def find_run(name: str) -> RunFolder:
    return agents.find_run(name, tuple(PLANNERS))


def spelled_out(trained: Config, options: Mapping[str, Any]) -> dict[str, Any]:
    """All the options with which a run plays, those that it was trained with included."""
    playing = agents.with_options(trained, options)
    others = {key: v for key, v in options.items() if key == "at" or key.startswith("user.")}
    # An option that is off is named too if the run has it on.
    keys = playing.stored()["search"].keys() | trained.stored()["search"].keys()
    return {key: value for key, value in playing.search if key in keys} | others


def resolved_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """All of a planner's options, defaults included."""
    if name.lower() not in PLANNERS:
        return spelled_out(read_stored(find_run(name).config), options)
    values = PLANNERS[name.lower()][0].parse(options).model_dump()
    return {key: value for key, value in values.items() if value is not None}


def resolved_spec(spec: str) -> str:
    name, options = split(spec)
    return join(name, resolved_options(name, options))


def weights_hash(name: str, at: Any = None) -> str:
    """Of a run's weights file; empty for a planner that has none."""
    if name.lower() in PLANNERS:
        return ""
    return hashlib.sha256(find_run(name).weights_at(at).read_bytes()).hexdigest()


def trained_source(
    spec: PlannerSpec, parts: Mapping[str, Any] | None = None
) -> agents.Source | None:
    """None for a planner that needs no training."""
    if isinstance(spec, Agent):
        return agents.in_memory(spec)
    name, options = split(str(spec))
    return None if name.lower() in PLANNERS else agents.stored(name, find_run(name), options, parts)


def choose_task(env: EnvSpec | None, *specs: PlannerSpec) -> Task:
    """The environment given, or else that of the first trained one among the planners."""
    task = None if env is None else make_task(env)
    for spec in filter(None, specs):
        if isinstance(spec, Agent) and task is None:
            return spec.task
        if source := trained_source(spec):
            return arranged(task or task_of(source.config), source.spaces)
    if task is None:
        raise UserError("name an environment with --env, such as --env cartpole")
    return task


def make_planner(spec: PlannerSpec, task: Task) -> Planner:
    """Always a new one, so that an agent that was passed in keeps its own history."""
    if isinstance(spec, Agent):
        agents.require_plain(spec)
    if isinstance(spec, Agent) and spec.task is task:
        return agents.named_agent(spec.name, spec.config, task, spec.policy, spec.weights, spec.env)
    if source := trained_source(spec):
        return agents.make_agent(source, task)
    name, options = split(str(spec))
    kind, _, make = PLANNERS[name.lower()]
    with about(spec):
        settings = kind.parse(options)
    return make(task, settings)


def make_player(spec: PlannerSpec, task: Task) -> Player:
    return Player(str(spec), make_planner(spec, task))


def opponent_for(task: Task, spec: PlannerSpec | None) -> Player | None:
    if task.num_players > 1:
        return make_player(spec or "random", task)
    if spec:
        raise UserError(f"{task.name} has one player, so there is no place for an opponent")
    return None


@takes_trust
def load(
    run: PlannerSpec,
    env: EnvSpec | None = None,
    *,
    parts: Mapping[str, Any] | None = None,
    trust: bool = False,
) -> Agent:
    """A trained run as an agent. `run` may carry options: "runs/cp:search=puct,simulations=50".

    `parts` gives again, by config key, the Python objects that the run was trained with.
    """
    if isinstance(run, Agent) and parts:
        raise UserError("parts are for a stored run. An agent already has its own")
    if (source := trained_source(run, parts)) is None:
        raise UserError(f"load() takes a trained run. {run} plans on a simulator: use evaluate()")
    if env is not None:
        task = make_task(env)
    else:
        task = run.task if isinstance(run, Agent) else task_of(source.config)
    agent = agents.make_agent(source, arranged(task, source.spaces))
    agent.name = str(run)
    return agent
