"""What an environment is like, in a few lines."""

import shlex
from typing import Any

from muzero.core.env import Env
from muzero.core.progress import warn_once
from muzero.envs import check as contract
from muzero.envs.host.contract import HostTask
from muzero.envs.names import EnvSpec, make_task
from muzero.envs.survey import Survey, survey_of


def _command(survey: Survey, name: str) -> str:
    task, found = survey.task, survey.copying
    is_plain = task.num_actions and not (found.is_random or found.obstacle or survey.hides_state)
    preset, keys = "game" if task.num_players > 1 else "gym", [f"env={name}"]
    if preset == "gym" and is_plain and not task.image and (survey.is_binary or survey.has_masks):
        preset = "puzzle-binary" if survey.is_binary else "puzzle"
    if task.hidden_information:
        preset = "hidden"
    elif survey.hides_state and preset == "game":
        keys.append("model=learned")
    elif survey.hides_state:
        preset = "memory"
    return f"muzero train {preset}" + "".join(f" --set {shlex.quote(key)}" for key in keys)


def check_env(env: EnvSpec, episodes: int = 10) -> dict[str, Any]:
    """Play random episodes of any kind of environment, and return what they showed.

    Raises `UserError` if it breaks its contract, and warns of what commands would refuse.
    """
    if isinstance(env, Env):
        contract.check_env(env, episodes)
    survey = survey_of(task := make_task(env))
    found, warnings = survey.copying, [*survey.against_learning(), *survey.against_planning()]
    for warning in warnings:
        warn_once(warning)
    shape = f"shape {task.observation_shape}"
    return {
        "env": task.name,
        "players": task.num_players,
        "observations": str(task.observations.space) if isinstance(task, HostTask) else shape,
        "actions": str(task.actions),
        "max_steps": task.max_steps,
        "masks": survey.has_masks,
        "random_starts": survey.has_random_starts,
        "random_steps": None if found.obstacle else found.is_random,
        "copyable": not found.obstacle,
        "obstacle": found.obstacle or None,
        "hidden_state": survey.hides_state,
        "wrappers_with_statistics": list(survey.statistics),
        "steps_per_second": survey.steps_per_second,
        "warnings": warnings,
        "command": _command(survey, env if isinstance(env, str) else "py:MODULE:FACTORY"),
    }
