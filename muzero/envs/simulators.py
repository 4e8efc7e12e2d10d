"""What a planner steps through when it plans on the true environment."""

from muzero.core import turns
from muzero.core.env import Env, offers
from muzero.core.errors import UserError
from muzero.core.types import Task
from muzero.envs.host.cloned import ClonedEnv
from muzero.envs.host.contract import HostTask
from muzero.envs.host.copied import CopiedEnv
from muzero.envs.host.fidelity import certain_step, faithful_step
from muzero.envs.survey import needs_survey, survey_of


def require_open(task: Task) -> None:
    if task.hidden_information:
        raise UserError(
            f"{task.name} has hidden information, and this planner would read what its player "
            "cannot know. Train the preset hidden, or on OpenSpiel's games use ismcts"
        )


def require_zero_sum(task: Task, what: str) -> None:
    require_open(task)
    if turns.seats(task):
        raise UserError(
            f"{what} takes one player's gain for the other's loss, and in {task.name} each player "
            "has a value of their own. Use plain uct, or train the preset game"
        )


def require_worlds(task: Task) -> None:
    env = task.simulator
    can_draw = env.can_redeal() if isinstance(env, ClonedEnv) else env and offers(env, "redeal")
    if not (task.hidden_information and can_draw):
        raise UserError(
            f"{task.name} cannot draw worlds that fit what a player knows. That needs hidden "
            "information, and Env.redeal or OpenSpiel's resample_from_infostate"
        )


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
    if not is_oracle:
        require_open(task)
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
