"""A JAX simulator as a task that can be stepped from Python."""

import copy
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from muzero.core.env import Env, actions_of, offers
from muzero.core.errors import UserError
from muzero.core.types import Image, Outcome, Position
from muzero.envs.builtin.board import BoardGame


class JaxTask:
    def __init__(self, name: str, env: Env) -> None:
        self.name = name
        self.env = env
        self.simulator: Env | None = env
        self.actions = actions_of(env)
        self.num_actions, self.num_players = env.num_actions, env.num_players
        self.general_sum, self.hidden_information = env.general_sum, env.hidden_information
        self.max_steps, self.rules = env.max_steps, env.rules
        shape = jax.eval_shape(lambda: env.observe(env.reset(jax.random.key(0)))).shape
        self.observation_shape: tuple[int, ...] = shape
        self.image = Image(shape, env.pixel_max) if env.pixel_max else None
        self.compiled_reset = jax.jit(
            lambda seed: Position.of(env, env.reset(jax.random.key(seed)))
        )
        self.compiled_position = jax.jit(partial(Position.of, env))
        self.compiled_step = jax.jit(self._step)

    def _step(self, state: Any, action: Array, seed: Array, time: Array) -> tuple[Any, ...]:
        step = self.env.step(state, action, jax.random.fold_in(jax.random.key(seed), time))
        return Position.of(self.env, step.state), step.reward, step.discount

    def open(self, pictures: bool = False) -> "JaxEpisode":
        if pictures and not offers(self.env, "picture"):
            raise UserError(f"{self.name} cannot be drawn: it has no picture() method")
        return JaxEpisode(self)

    def action_name(self, action: Any) -> str:
        return self.env.action_name(int(action)) if self.num_actions else self.actions.name(action)

    def encode(self, observation: Any) -> np.ndarray:
        return np.asarray(observation, np.float32)

    def unbatch(self, observation: Any) -> list[Any] | None:
        is_batch = np.ndim(observation) == len(self.observation_shape) + 1
        return list(np.asarray(observation)) if is_batch else None

    def legal_from(self, observation: Any) -> np.ndarray:
        if isinstance(self.env, BoardGame):
            return self.env.legal_from(self.encode(observation))
        if offers(self.env, "legal"):
            raise UserError(f"{self.name} has illegal moves, so pass an action_mask")
        return np.ones(self.num_actions, bool)

    def decode(self, action: Any) -> Any:
        return int(action) if self.num_actions else np.array(action, self.actions.dtype)

    def encode_action(self, action: Any, batch: tuple[int, ...]) -> np.ndarray:
        return self.actions.checked(action, batch)


def no_legal_action(name: str) -> UserError:
    return UserError(f"{name} reached a state that is not finished, where no action is legal")


class JaxEpisode:
    position: Position

    def __init__(self, task: JaxTask) -> None:
        self.task = task
        self.seed, self.time = np.uint32(0), 0

    def reset(self, seed: int) -> Position:
        self.seed, self.time = np.uint32(seed), 0
        self.position = self.task.compiled_reset(self.seed)
        self._require_an_action()
        return self.position

    def start_from(self, state: Any) -> Position:
        self.time, self.position = 0, self.task.compiled_position(state)
        return self.position

    def fork(self, seed: int) -> "JaxEpisode":
        """The same episode from here on, with other random numbers."""
        twin = copy.copy(self)
        twin.seed = np.uint32(seed)
        return twin

    def step(self, action: Any) -> Outcome:
        self.time += 1
        action = np.asarray(action, self.task.actions.dtype)
        position, reward, discount = self.task.compiled_step(
            self.position.state, action, self.seed, np.int32(self.time)
        )
        self.position = self.position.then(action, position)
        truncated = self.time >= self.task.env.max_steps
        reward = tuple(np.asarray(reward).tolist()) if np.ndim(reward) else float(reward)
        outcome = Outcome(self.position, reward, float(discount), truncated)
        if not outcome.over:
            self._require_an_action()
        return outcome

    def _require_an_action(self) -> None:
        if self.task.num_actions and not np.asarray(self.position.legal).any():
            raise no_legal_action(self.task.name)

    def picture(self) -> np.ndarray:
        return self.task.env.picture(self.position.state)

    def text(self) -> str:
        env = self.task.env
        return (env.render_view if env.hidden_information else env.render)(self.position.state)

    def close(self) -> None:
        """A simulator holds nothing to release."""
