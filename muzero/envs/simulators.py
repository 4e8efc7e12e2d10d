"""What a planner steps through when it plans on the true environment."""

from muzero.core.errors import UserError
from muzero.core.types import Env, Task
from muzero.envs.host.contract import HostTask
from muzero.envs.host.copied import CopiedEnv
from muzero.envs.host.fidelity import certain_step, faithful_step
from muzero.envs.survey import needs_survey, survey_of


def can_simulate(task: Task) -> bool:
    return not survey_of(task).copying.obstacle


def simulator_of(task: Task, doubts: bool = True) -> Env:
    """The task's own, or one that steps copies of it. An error says why there is none.

    Copies that draw random numbers count as random. Without `doubts`, only if that has been seen
    to change a step.
    """
    if task.simulator is not None:
        return task.simulator
    if (found := survey_of(task).copying).obstacle:
        raise UserError(found.obstacle)
    assert isinstance(task, HostTask)
    return CopiedEnv(task, found.draws if doubts else found.is_random)


def to_plan_on(task: Task, is_oracle: bool, doubts: bool = True, adapts: bool = False) -> Env:
    """As `simulator_of`, for a planner that is to play. Copies are then checked at each real step.

    A planner that `adapts` takes up chance whenever it first meets it.
    """
    env = simulator_of(task, doubts)
    for reason in (
        survey_of(task).against_planning() if needs_survey(task) and not is_oracle else ()
    ):
        raise UserError(
            f"{reason}. Learn a model, or ask for an oracle with the option oracle=true"
        )
    if isinstance(env, CopiedEnv):
        env.checks_chance &= not adapts
        if env.task.real_step is not certain_step:
            env.task.real_step = certain_step if env.checks_chance else faithful_step
    return env
