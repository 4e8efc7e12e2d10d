"""From the notation `NAME_OR_RUN[:key=value,...]` to a planner."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from muzero.core.errors import UserError, unknown
from muzero.core.settings import SettingError, Settings, parse_options
from muzero.core.types import Env, Task
from muzero.evaluation.episodes import Player
from muzero.planners.agent import Agent
from muzero.planners.alphabeta import AlphaBeta, AlphaBetaSettings, MinimaxSettings
from muzero.planners.base import Planner, RandomPlanner
from muzero.planners.policy import Policy
from muzero.planners.settings import SearchSettings
from muzero.planners.uct import Uct, UctSettings
from muzero.runs import arrays
from muzero.runs.build import make_policy, with_search
from muzero.runs.config import Config, load_config
from muzero.runs.env_names import make_task
from muzero.runs.folder import RunFolder

PRETRAINED = Path(__file__).parents[1] / "pretrained"
PLANNERS: dict[str, tuple[type[Settings], str]] = {
    "random": (Settings, "A uniformly random legal move"),
    "minimax": (MinimaxSettings, "Every line, to the end or to a depth or time limit"),
    "alphabeta": (AlphaBetaSettings, "Minimax with pruning, move ordering and a table"),
    "uct": (UctSettings, "Monte Carlo tree search with random rollouts"),
}


def pretrained() -> list[str]:
    return sorted(f"pretrained/{path.parent.name}" for path in PRETRAINED.glob("*/config.toml"))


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


def spelled_out(search: SearchSettings, trained: SearchSettings) -> dict[str, Any]:
    """The options that make a run, trained with `trained`, search as `search` says."""
    return {key: getattr(search, key) for key in search.identity() | trained.identity()}


def resolved_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """All of a planner's options, defaults included."""
    if name.lower() not in PLANNERS:
        trained = load_config(find_run(name).config).search
        return spelled_out(search_settings(trained, options), trained)
    values = PLANNERS[name.lower()][0].parse(options).identity()
    return {key: value for key, value in values.items() if value is not None}


def resolved_spec(spec: str) -> str:
    name, options = split(spec)
    return join(name, resolved_options(name, options))


def weights_hash(name: str) -> str:
    """Of a run's weights file; empty for a planner that has none."""
    if name.lower() in PLANNERS or not (path := find_run(name).weights).exists():
        return ""
    return hashlib.sha256(path.read_bytes()).hexdigest()


def find_run(name: str) -> RunFolder:
    folder = RunFolder(Path(name).expanduser())
    if folder.config.exists():
        return folder
    if name.lower().rstrip("/") in pretrained():
        return RunFolder(PRETRAINED / Path(name.lower()).name)
    if name and folder.path.is_dir():
        raise UserError(f"{name} is not a run: it has no config.toml")
    nearby = [str(path.parent) for path in folder.path.parent.glob("*/config.toml")]
    raise unknown("planner or run", name, [*PLANNERS, *pretrained(), *nearby])


def choose_task(env: str | Env | None, *specs: str) -> Task:
    """The environment named, or else that of the first run among the planners."""
    if env is not None:
        return make_task(env)
    for name, _ in map(split, specs):
        if name.lower() not in PLANNERS:
            return make_task(load_config(find_run(name).config).env)
    raise UserError("name an environment with --env, such as --env cartpole")


def search_settings(trained: SearchSettings, options: Mapping[str, Any]) -> SearchSettings:
    changes = {"rule" if key == "search" else key: value for key, value in options.items()}
    try:
        return SearchSettings.parse(trained.model_dump() | changes)
    except SettingError as error:
        if error.key == "rule" and "search" in options:
            raise SettingError("search", str(error).replace("rule", "search", 1)) from None
        raise


def make_planner(spec: str, task: Task) -> Planner:
    name, options = split(spec)
    if name.lower() not in PLANNERS:
        return _agent(name, options, task)
    try:
        settings = PLANNERS[name.lower()][0].parse(options)
    except UserError as error:
        raise UserError(f"{spec}: {error}") from None
    if isinstance(settings, MinimaxSettings):
        return AlphaBeta(task, settings)
    return Uct(task, settings) if isinstance(settings, UctSettings) else RandomPlanner(task)


def opponent_for(task: Task, spec: str | None) -> Player | None:
    if task.num_players == 2:
        return Player(spec or "random", make_planner(spec or "random", task))
    if spec:
        raise UserError(f"{task.name} has one player, so there is no place for an opponent")
    return None


def _misfit(config: Config, task: Task, name: str) -> str:
    return (
        f"the weights of {name}, trained on {config.env}, do not fit {task.name}, which has "
        f"{task.actions} and observations of shape {task.observation_shape}"
    )


def fitted_policy(
    config: Config, task: Task, name: str, strict: bool = False
) -> tuple[Policy, Env | None]:
    """A run's policy for `task`, and its simulator. A Gymnasium task borrows the run's own.

    `strict` compares `task` with the run's environment, for when there are no weights to tell yet.
    """
    borrows = config.model == "simulator" and not task.simulator
    own = make_task(config.env) if borrows or strict else task
    if (own.actions, own.observation_shape) != (task.actions, task.observation_shape):
        raise UserError(_misfit(config, task, name))
    planned = own if borrows else task
    try:
        return make_policy(config, planned), planned.simulator
    except SettingError as error:
        raise UserError(f"{_misfit(config, task, name)}: {error}") from None


def _agent(name: str, options: Mapping[str, str], task: Task | None) -> Agent:
    folder = find_run(name)
    config = load_config(folder.config)
    task = task or make_task(config.env)
    if not folder.weights.exists():
        raise UserError(f"{name} has no weights yet")
    try:
        search = search_settings(config.search, options)
        config.check_search(search)
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    policy, simulator = fitted_policy(config, task, name)
    try:
        weights = arrays.load(
            folder.weights, jax.eval_shape(policy.network.init, jax.random.key(0))
        )
    except arrays.Misfit as error:
        raise UserError(f"{_misfit(config, task, name)}: {error.detail}") from None
    return Agent(task, with_search(policy, search, task, simulator), weights, simulator)


def load(run: str | Path, env: str | Env | None = None) -> Agent:
    """A trained run as an agent. `run` may carry options: "runs/cp:search=puct,simulations=50"."""
    name, options = split(str(run))
    if name.lower() in PLANNERS:
        raise UserError(f"load() takes a trained run. {name} plans on a simulator: use evaluate()")
    return _agent(name, options, None if env is None else make_task(env))
