"""A JAX simulator as a task that can be stepped from Python."""

from typing import Any

import jax
import numpy as np
from jax import Array

from muzero.envs.board import BoardGame
from muzero.errors import UserError
from muzero.types import Env, Outcome, Position, offers


class JaxTask:
    def __init__(self, name: str, env: Env) -> None:
        self.name = name
        self.env = env
        self.simulator: Env | None = env
        self.num_actions, self.num_players = env.num_actions, env.num_players
        shape = jax.eval_shape(lambda: env.observe(env.reset(jax.random.key(0)))).shape
        self.observation_shape: tuple[int, ...] = shape
        self.compiled_reset = jax.jit(lambda seed: self._position(env.reset(jax.random.key(seed))))
        self.compiled_step = jax.jit(self._step)

    def _position(self, state: Any) -> Position:
        return Position(state, self.env.observe(state).astype(np.float32), self.env.legal(state))

    def _step(self, state: Any, action: Array, seed: Array, time: Array) -> tuple[Any, ...]:
        step = self.env.step(state, action, jax.random.fold_in(jax.random.key(seed), time))
        return self._position(step.state), step.reward, step.discount

    def open(self, pictures: bool = False) -> "JaxEpisode":
        if pictures and not offers(self.env, "picture"):
            raise UserError(f"{self.name} cannot be drawn: it has no picture() method")
        return JaxEpisode(self)

    def action_name(self, action: int) -> str:
        return self.env.action_name(action)

    def encode(self, observation: Any) -> np.ndarray:
        return np.asarray(observation, np.float32)

    def legal_from(self, observation: np.ndarray) -> np.ndarray:
        if isinstance(self.env, BoardGame):
            return self.env.legal_from(observation)
        if offers(self.env, "legal"):
            raise UserError(f"{self.name} has illegal moves, so pass an action_mask")
        return np.ones(self.num_actions, bool)

    def decode(self, action: int) -> int:
        return action


class JaxEpisode:
    position: Position

    def __init__(self, task: JaxTask) -> None:
        self.task = task
        self.seed, self.time = np.uint32(0), 0

    def reset(self, seed: int) -> Position:
        self.seed, self.time = np.uint32(seed), 0
        self.position = self.task.compiled_reset(self.seed)
        return self.position

    def step(self, action: int) -> Outcome:
        self.time += 1
        position, reward, discount = self.task.compiled_step(
            self.position.state, np.int32(action), self.seed, np.int32(self.time)
        )
        self.position = self.position.then(position)
        truncated = self.time >= self.task.env.max_steps
        return Outcome(self.position, float(reward), float(discount), truncated)

    def picture(self) -> np.ndarray:
        return self.task.env.picture(self.position.state)

    def close(self) -> None:
        """A simulator holds nothing to release."""
