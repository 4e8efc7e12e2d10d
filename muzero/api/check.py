"""What an environment is like, in a few lines."""

import shlex
from typing import Any

from muzero.core.progress import warn_once
from muzero.core.types import Env
from muzero.envs import check as contract
from muzero.envs.host.contract import HostTask
from muzero.envs.names import EnvSpec, make_task
from muzero.envs.survey import Survey, survey_of


def _command(survey: Survey, name: str) -> str:
    task = survey.task
    is_puzzle = task.num_actions and not (survey.is_random or survey.obstacle or task.image)
    preset = "game" if task.num_players == 2 else "gym"
    if preset == "gym" and is_puzzle and (survey.is_binary or survey.has_masks):
        preset = "puzzle"
    return f"muzero train {preset} --set {shlex.quote(f'env={name}')}"


def check_env(env: EnvSpec, episodes: int = 10) -> dict[str, Any]:
    """Play random episodes of any kind of environment, and return what they showed.

    Raises `UserError` if it breaks its contract, and warns of what would make results mislead.
    """
    if isinstance(env, Env):
        contract.check_env(env, episodes)
    survey = survey_of(task := make_task(env))
    warnings = [*survey.of_learning(), *survey.of_planning()]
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
        "random_steps": None if survey.obstacle else survey.is_random,
        "copyable": not survey.obstacle,
        "obstacle": survey.obstacle or None,
        "hidden_state": None if survey.obstacle else survey.hides_state,
        "wrappers_with_statistics": list(survey.statistics),
        "steps_per_second": survey.steps_per_second,
        "warnings": warnings,
        "command": _command(survey, env if isinstance(env, str) else "py:MODULE:FACTORY"),
    }
