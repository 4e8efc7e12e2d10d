"""Any Gymnasium environment as a task."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from muzero.core.actions import from_space
from muzero.core.errors import UserError
from muzero.core.types import Env, Image, Outcome, Position

# For environments registered without a time limit, where a poor policy might never finish.
DEFAULT_TIME_LIMIT = 10_000


def _time_limit(env: gymnasium.Env) -> int | None:
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)


def _is_one(space: Any, observation: Any) -> bool:
    """Whether this is a single observation, and no batch."""
    if isinstance(space, spaces.Dict):
        return isinstance(observation, Mapping) and all(
            _is_one(inner, observation[key]) for key, inner in space.items()
        )
    if isinstance(space, spaces.Tuple):
        return len(observation) == len(space) and all(map(_is_one, space, observation))
    return space.shape is None or np.ndim(observation) <= len(space.shape)


def _image(space: Any) -> Image | None:
    if not (isinstance(space, spaces.Box) and space.dtype in (np.uint8, bool)):
        return None
    if len(space.shape) not in (2, 3):
        return None
    channels_first = len(space.shape) == 3 and space.shape[0] < min(*space.shape[1:], 5)
    return Image(space.shape, max(int(space.high.max()), 1), channels_first)


class GymTask:
    num_players = 1
    simulator: Env | None = None

    def __init__(self, name: str, make: Callable[[bool], gymnasium.Env]) -> None:
        """`make(pictures)` gives a new environment each time."""
        self.name, self.make = name, make
        with make(False) as env:
            self.action_space: Any = env.action_space
            self.observation_space = env.observation_space
            self.max_steps = _time_limit(env) or DEFAULT_TIME_LIMIT
        self.actions = from_space(self.action_space, self.name)
        self.image = _image(self.observation_space)
        try:
            self.observation_shape: tuple[int, ...] = (spaces.flatdim(self.observation_space),)
        except (ValueError, NotImplementedError):
            raise UserError(
                f"{self.name} has observations {self.observation_space}, "
                "which cannot be flattened to a fixed size"
            ) from None
        if isinstance(self.observation_space, spaces.Box) and self.observation_space.shape:
            self.observation_shape = self.observation_space.shape
        self.num_actions = self.actions.listed
        self.all_legal = np.ones(self.num_actions, bool)

    def open(self, pictures: bool = False) -> "GymEpisode":
        env = self.make(pictures)
        if _time_limit(env) is None:
            env = gymnasium.wrappers.TimeLimit(env, DEFAULT_TIME_LIMIT)
        return GymEpisode(self, env)

    def action_name(self, action: Any) -> str:
        return str(self.decode(action)) if self.num_actions else self.actions.name(action)

    def encode(self, observation: Any) -> np.ndarray:
        flat = np.array(spaces.flatten(self.observation_space, observation), np.float32)
        fits = flat.size == math.prod(self.observation_shape)
        return flat.reshape(self.observation_shape) if fits else flat

    def unbatch(self, observation: Any) -> list[Any] | None:
        """A batch is a list, or laid out as by `gymnasium.vector`."""
        if _is_one(self.observation_space, observation):
            return None
        if isinstance(observation, list):
            return observation
        return list(iterate(batch_space(self.observation_space), observation))

    def legal_from(self, observation: np.ndarray) -> np.ndarray:
        return self.all_legal

    def decode(self, action: Any) -> Any:
        space = self.action_space
        if self.num_actions:
            return int(space.start) + int(action)
        action = np.array(action, space.dtype).reshape(space.shape)
        # A bound of another precision may round outwards in float32.
        return (
            np.clip(action, space.low, space.high, out=action)
            if isinstance(space, spaces.Box)
            else action
        )

    def encode_action(self, action: Any, batch: tuple[int, ...]) -> np.ndarray:
        return self.actions.checked(action, batch, self.decode(0) if self.num_actions else 0)

    def legal(self, info: dict[str, Any], finished: bool) -> np.ndarray:
        """[A] from `info["action_mask"]`, if there is one."""
        if finished or info.get("action_mask") is None:
            return self.all_legal
        if not self.num_actions:
            raise UserError(
                f"{self.name} gave an action_mask, which only Discrete actions can have"
            )
        mask = np.array(info["action_mask"], bool)
        if mask.shape != (self.num_actions,):
            raise UserError(
                f"{self.name} gave an action_mask of shape {mask.shape} "
                f"for {self.num_actions} actions"
            )
        if not mask.any():
            raise UserError(f"{self.name} gave an action_mask that allows no action")
        return mask


class GymEpisode:
    position: Position

    def __init__(self, task: GymTask, env: gymnasium.Env) -> None:
        self.task, self.env = task, env

    def reset(self, seed: int) -> Position:
        observation, info = self.env.reset(seed=seed)
        self.position = Position(
            self.env, self.task.encode(observation), self.task.legal(info, False)
        )
        return self.position

    def step(self, action: Any) -> Outcome:
        observation, reward, terminated, truncated, info = self.env.step(self.task.decode(action))
        legal = self.task.legal(info, terminated or truncated)
        reached = Position(self.env, self.task.encode(observation), legal)
        self.position = self.position.then(action, reached)
        return Outcome(self.position, float(reward), float(not terminated), bool(truncated))

    def picture(self) -> np.ndarray:
        try:
            frame: Any = self.env.render()
        except (gymnasium.error.Error, NotImplementedError) as error:
            raise UserError(f"{self.task.name} cannot be drawn: {error}") from None
        if not isinstance(frame, np.ndarray):
            raise UserError(f"{self.task.name} cannot be drawn: it has no rgb_array render mode")
        return frame

    def close(self) -> None:
        self.env.close()
