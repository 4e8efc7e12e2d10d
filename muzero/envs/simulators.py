"""What a planner steps through when it plans on the true environment."""

from muzero.core.errors import UserError
from muzero.core.types import Env, Task
from muzero.envs.host.contract import HostTask
from muzero.envs.host.copied import CopiedEnv
from muzero.envs.survey import survey_of, warn_before_planning


def can_simulate(task: Task) -> bool:
    return task.simulator is not None or not survey_of(task).obstacle


def simulator_of(task: Task) -> Env:
    """The task's own, or one that steps copies of it. An error says why there is none."""
    if not can_simulate(task):
        raise UserError(survey_of(task).obstacle)
    warn_before_planning(task)
    if task.simulator is not None:
        return task.simulator
    assert isinstance(task, HostTask)
    return CopiedEnv(task, survey_of(task).is_random)
