"""Any Gymnasium environment with discrete actions as a task."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from muzero.errors import UserError, unknown
from muzero.types import Env, Outcome, Position

# For environments registered without a time limit, where a poor policy might never finish.
DEFAULT_TIME_LIMIT = 10_000


def _make(env_id: str, **options: Any) -> gymnasium.Env:
    try:
        env = gymnasium.make(env_id, disable_env_checker=True, **options)
    except gymnasium.error.UnregisteredEnv:
        bare_id = env_id.split(":")[-1]
        raise unknown("Gymnasium environment", bare_id, gymnasium.registry) from None
    except Exception as error:
        raise UserError(f"cannot make gym:{env_id}: {type(error).__name__}: {error}") from error
    if env.spec is None or env.spec.max_episode_steps is None:
        return gymnasium.wrappers.TimeLimit(env, DEFAULT_TIME_LIMIT)
    return env


class GymTask:
    num_players = 1
    simulator: Env | None = None

    def __init__(self, env_id: str) -> None:
        self.name, self.env_id = f"gym:{env_id}", env_id
        with _make(env_id) as env:
            actions, self.observation_space = env.action_space, env.observation_space
        if not isinstance(actions, spaces.Discrete):
            raise UserError(f"{self.name} has actions {actions}. Only Discrete ones are supported")
        try:
            self.observation_shape: tuple[int, ...] = (spaces.flatdim(self.observation_space),)
        except (ValueError, NotImplementedError):
            raise UserError(
                f"{self.name} has observations {self.observation_space}, "
                "which cannot be flattened to a fixed size"
            ) from None
        self.num_actions, self.first_action = int(actions.n), int(actions.start)
        self.all_legal = np.ones(self.num_actions, bool)

    def open(self, pictures: bool = False) -> "GymEpisode":
        options = {"render_mode": "rgb_array"} if pictures else {}
        return GymEpisode(self, _make(self.env_id, **options))

    def action_name(self, action: int) -> str:
        return str(self.decode(action))

    def encode(self, observation: Any) -> np.ndarray:
        return np.array(spaces.flatten(self.observation_space, observation), np.float32)

    def legal_from(self, observation: np.ndarray) -> np.ndarray:
        return self.all_legal

    def decode(self, action: int) -> int:
        return self.first_action + action

    def legal(self, info: dict[str, Any], finished: bool) -> np.ndarray:
        """[A] from `info["action_mask"]`, if there is one."""
        if finished or info.get("action_mask") is None:
            return self.all_legal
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

    def step(self, action: int) -> Outcome:
        observation, reward, terminated, truncated, info = self.env.step(self.task.decode(action))
        legal = self.task.legal(info, terminated or truncated)
        self.position = self.position.then(Position(self.env, self.task.encode(observation), legal))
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
