"""The real state behind each node of a tree, as the viewer shows it."""

import base64
import functools
import io
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from muzero.core.env import Env, offers, paid
from muzero.core.errors import UserError
from muzero.core.turns import backed_up, movers
from muzero.core.types import Position
from muzero.diagnosis.outcomes import matched
from muzero.envs.host.copied import CopiedEnv
from muzero.envs.simulators import can_simulate, simulator_of
from muzero.planners.agent import Agent
from muzero.planners.base import Planner

_LONGEST_TEXT = 1500
_WIDEST_PICTURE = 320
_DRAWS = 1024


class Real(NamedTuple):
    """A state that the simulator reached."""

    position: Position
    reward: float = 0.0
    discount: float = 1.0
    passes: int = 0

    @property
    def is_over(self) -> bool:
        return self.discount == 0


def _as_picture(pixels: Any) -> str:
    image, file = Image.fromarray(np.asarray(pixels)), io.BytesIO()
    image.thumbnail((_WIDEST_PICTURE, _WIDEST_PICTURE))
    image.quantize(32, Image.Quantize.FASTOCTREE).save(file, "png")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def _as_numbers(observation: Any) -> str:
    return np.array2string(np.ravel(observation), precision=3, threshold=40, max_line_width=48)


@functools.partial(jax.jit, static_argnums=0)
def _step(env: Env, state: Any, action: Any, outcome: Any) -> Any:
    if outcome is None:
        step = env.step(state, action, jax.random.key(0))
    else:
        step = env.step_with_outcome(state, action, outcome)
    return Position.of(env, step.state), step.discount, *paid(env, state, step)


@functools.partial(jax.jit, static_argnums=0)
def _predicted(network: Any, weights: Any, observation: Any) -> Any:
    return network(weights, observation[None].astype(float))


@functools.partial(jax.jit, static_argnums=0)
def _mode_and_spread(distribution: Any, outputs: Any, legal: Any) -> Any:
    shape = (1, _DRAWS, *distribution.actions.shape)
    shares = jax.random.uniform(jax.random.key(0), shape, minval=1e-6)
    drawn = distribution.draw(outputs, legal[None], shares)[0]
    return distribution.mode(distribution.masked(outputs, legal[None]))[0], drawn.std(0)


class Replayer:
    """Plays a tree's moves in the simulator, if there is one."""

    def __init__(self, planner: Planner) -> None:
        self.agent = planner if isinstance(planner, Agent) else None
        self.is_imagined = bool(
            self.agent and self.agent.weights and self.agent.policy.network.has_dynamics
        )
        self.has_codes = bool(self.agent and self.is_imagined and self.agent.policy.network.chance)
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
        if self.env.num_actions and not position.legal[action]:
            raise UserError("This move is illegal.")
        found = _step(self.env, position.state, action, outcome)
        reached, discount, reward, passes = jax.device_get(found)
        if isinstance(self.env, CopiedEnv):
            self.env.raise_failure()
        step = (float(movers(reward, 0)), float(discount), int(passes or 0))
        return Real(position.then(action, reached), *step)

    def like_code(self, before: Real | None, action: Any, code: int) -> list[int]:
        """The listed outcomes that a chance code imagines best. They all look alike."""
        env, agent = self.env, self.agent
        if not (before and env and agent and offers(env, "outcome_probabilities")):
            return []
        if agent.policy.network.recall:
            return []
        history, state = agent.policy.history, agent.policy.history.recalled(before.position).state
        found = jax.device_get(
            matched(agent.policy, history.wrap(env), agent.weights, state, action)
        )
        return np.flatnonzero((found.first == found.of_code[code]) & (found.odds > 0)).tolist()

    def _predicted(self, position: Position) -> Any:
        assert self.agent is not None
        policy, weights = self.agent.policy, self.agent.weights
        return _predicted(policy.network, weights, policy.recalled(weights, position).observation)

    def judged(self, real: Real) -> tuple[float, float]:
        """What the agent's network makes of the real state, and so of the step that led there."""
        assert self.agent is not None
        if real.is_over:
            return 0.0, real.reward
        values, gamma = np.ravel(self._predicted(real.position)[1]), self.agent.config.discount
        return values[0], backed_up(real.reward, gamma * real.discount, values[-real.passes])

    def policy(self, position: Position) -> tuple[np.ndarray, np.ndarray]:
        """Where actions are vectors: the policy's own, and the standard deviation of its draws."""
        assert self.agent is not None
        distribution, outputs = self.agent.policy.network.distribution, self._predicted(position)[0]
        return jax.device_get(_mode_and_spread(distribution, outputs, position.legal))

    def shown(
        self, position: Position, real: Real | None, has_picture: bool = True
    ) -> dict[str, str]:
        """A state as text, and perhaps as a picture. With hidden information, the mover's view."""
        env = self.env
        if env and real and env.hidden_information:
            return {"state": env.render_view(real.position.state)[:_LONGEST_TEXT]}
        if env and real and offers(env, "render"):
            found = {"state": env.render(real.position.state)[:_LONGEST_TEXT]}
        else:
            found = {"state": _as_numbers(position.observation)}
        if env and real and has_picture and offers(env, "picture"):
            found["picture"] = _as_picture(env.picture(real.position.state))
        return found
