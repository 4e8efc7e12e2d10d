"""The real state behind each node of a tree, as the viewer shows it."""

import base64
import functools
import io
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from muzero.core.errors import UserError
from muzero.core.types import Env, Position, offers
from muzero.envs.host.copied import CopiedEnv
from muzero.envs.simulators import can_simulate, simulator_of
from muzero.planners.agent import Agent
from muzero.planners.base import Planner

_LONGEST_TEXT = 1500
_WIDEST_PICTURE = 320


class Real(NamedTuple):
    """A state that the simulator reached."""

    position: Position
    reward: float = 0.0
    is_over: bool = False


def as_picture(pixels: Any) -> str:
    image, file = Image.fromarray(np.asarray(pixels)), io.BytesIO()
    image.thumbnail((_WIDEST_PICTURE, _WIDEST_PICTURE))
    image.quantize(32).save(file, "png")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def as_numbers(observation: Any) -> str:
    return np.array2string(np.ravel(observation), precision=3, threshold=40, max_line_width=48)


@functools.partial(jax.jit, static_argnums=0)
def _step(env: Env, state: Any, action: Any, outcome: Any) -> Any:
    if outcome is None:
        step = env.step(state, action, jax.random.key(0))
    else:
        step = env.step_with_outcome(state, action, outcome)
    return Position(step.state, env.observe(step.state), env.legal(step.state)), *step[1:]


@functools.partial(jax.jit, static_argnums=0)
def _value(network: Any, weights: Any, observation: Any) -> Any:
    return network(weights, observation[None].astype(float))[1][0]


class Replayer:
    """Plays a tree's moves in the simulator, if there is one."""

    def __init__(self, planner: Planner) -> None:
        self.agent = planner if isinstance(planner, Agent) else None
        self.is_imagined = bool(
            self.agent and self.agent.weights and self.agent.policy.network.has_dynamics
        )
        self.env = simulator_of(planner.task) if can_simulate(planner.task) else None

    def root(self, position: Position) -> Real | None:
        env = self.env
        if isinstance(env, CopiedEnv) and position.state is not None:
            env.forget()
            return Real(position._replace(state=env.adopt(position, 0)))
        if env is not None and position.state is None and offers(env, "state_from"):
            return Real(position._replace(state=env.state_from(position.observation)))
        return None if env is None or position.state is None else Real(position)

    def after(self, before: Real, action: Any, outcome: Any = None) -> Real:
        """Raises UserError, with the reason, where the move cannot be made."""
        assert self.env is not None
        position = before.position
        if before.is_over:
            raise UserError("The episode was already over.")
        if self.env.num_actions and not position.legal[action]:
            raise UserError("This move is illegal.")
        reached, reward, discount = jax.device_get(_step(self.env, position.state, action, outcome))
        if isinstance(self.env, CopiedEnv):
            self.env.raise_failure()
        return Real(position.then(action, reached), float(reward), bool(discount == 0))

    def value(self, real: Real) -> float:
        """What the agent's network makes of the real state."""
        assert self.agent is not None
        policy = self.agent.policy
        seen = policy.recalled(self.agent.weights, real.position).observation
        return 0.0 if real.is_over else float(_value(policy.network, self.agent.weights, seen))

    def text(self, real: Real) -> str:
        if self.env is None or not offers(self.env, "render"):
            return as_numbers(real.position.observation)
        return self.env.render(real.position.state)[:_LONGEST_TEXT]

    def picture(self, real: Real) -> str | None:
        env: Any = self.env
        return as_picture(env.picture(real.position.state)) if offers(env, "picture") else None
