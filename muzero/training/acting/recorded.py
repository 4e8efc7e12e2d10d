"""Experience from episodes that were played elsewhere."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from muzero.core.errors import UserError
from muzero.core.types import Position, Task, Trajectory
from muzero.envs.history import History
from muzero.envs.host.contract import HostTask
from muzero.networks.network import Weights
from muzero.training.acting.actors import Phase
from muzero.training.acting.collect import Collector
from muzero.training.devices import SECOND_AXIS
from muzero.training.learner import Learner
from muzero.training.replay.ring import Experience, Record
from muzero.training.settings import CollectSettings

Source = Callable[[np.random.Generator], Trajectory]


def _encoded(observations: Any, task: Task) -> Any:
    """[T + 1, ...]"""
    if isinstance(observations, np.ndarray) and observations.shape[1:] == task.observation_shape:
        return observations.astype(np.float32)
    seen = [task.encode(x) for x in observations]
    if odd := [x.shape for x in seen if x.shape != task.observation_shape]:
        raise UserError(f"expected observations of shape {task.observation_shape}, got {odd[0]}")
    return np.stack(seen)


def _legal(episode: Trajectory, task: Task) -> np.ndarray:
    """[T, mask_size]"""
    shape, masks = (len(episode.rewards), task.actions.mask_size), episode.action_masks
    if masks is not None and np.shape(masks[0]) == shape[1:]:
        return np.asarray(masks[: shape[0]], bool)
    if masks is not None and shape[1]:
        return np.stack([task.actions.mask(mask) for mask in masks[: shape[0]]])
    if isinstance(task, HostTask) and isinstance(episode.observations, np.ndarray):
        return np.ones(shape, bool)
    return np.stack([task.legal_from(x) for x in episode.observations[: shape[0]]])


def experience_of(
    episode: Trajectory, task: Task, history: History, learner: Learner
) -> Experience:
    """Fields are [T, ...]. The policy is the move made, and the value the return that followed."""
    reward, actions = np.asarray(episode.rewards, np.float32), task.actions
    count = len(reward)
    if not count or (len(episode.observations), len(episode.actions)) != (count + 1, count):
        raise UserError(
            f"an episode needs T actions, T rewards and T + 1 observations, not "
            f"{len(episode.actions)}, {count} and {len(episode.observations)}"
        )
    action = task.encode_action(episode.actions, (count,))
    movers = np.arange(count) % task.num_players if episode.players is None else episode.players
    movers, seen = np.asarray(movers[:count]), _encoded(episode.observations, task)
    if isinstance(task, HostTask) and task.shows_turn:
        seen[:, -1] = np.append(movers, 1 - movers[-1])
    if history.is_kept or history.less_turn:
        positions = [Position(None, seen[0], None)]
        for move, reached in zip(action, seen[1:], strict=True):
            positions.append(positions[-1].then(move, Position(None, reached, None)))
        seen = np.stack([history.recalled(position).observation for position in positions])
    legal = _legal(episode, task)
    if not actions.allowed(action, legal).all():
        raise UserError("an episode has a move that its action mask rules out")
    side = np.where(movers == movers[0], 1, -1)
    last = 0 if episode.terminated else (-1) ** (task.num_players - 1)
    discount = np.append(side[:-1] * side[1:], last).astype(np.float32)
    gains = itertools.accumulate((side * reward)[::-1], lambda later, r: r + learner.gamma * later)
    value = side * np.array(list(gains))[::-1]
    width, candidates = learner.step.policy.shape[0], None
    if actions.num_discrete:
        policy = action[:, None] == np.arange(width)
    else:
        policy, candidates = (
            np.full((count, width), 1 / width),
            np.repeat(action[:, None], width, 1),
        )
    truncated = (np.arange(count) == count - 1) & (not episode.terminated)
    fields: dict[str, Any] = {
        "legal": legal,
        "action": action,
        "reward": reward,
        "discount": discount,
        "truncated": truncated,
        "policy": policy.astype(np.float32),
        "candidates": candidates,
        "value": value.astype(np.float32),
        "explored": np.zeros(count, bool),
        "next_value": np.zeros(count, np.float32),
    }
    return Experience(Record(seen[:-1], **fields), seen[1:])


class RecordedCollector:
    """Each lane of the replay is filled with one episode after another. `player` only evaluates."""

    resumable = False

    def __init__(
        self,
        episodes: Callable[[np.random.Generator], Experience],
        player: Collector,
        settings: CollectSettings,
        learner: Learner,
    ) -> None:
        self.episodes, self.player, self.devices = episodes, player, learner.devices
        self.envs, self.steps = settings.envs, settings.steps

    def start(self, key: Any) -> Any:
        self.random = np.random.default_rng(np.asarray(key))
        self.waiting: list[list[Experience]] = [[] for _ in range(self.envs)]
        return ()

    def collect(
        self, weights: Weights, episodes: Any, key: Array, phase: Phase
    ) -> tuple[Any, Experience]:
        lanes = list(map(self._next_steps, self.waiting))
        experience = jax.tree.map(lambda *lanes: np.stack(lanes, 1), *lanes)
        return episodes, self.devices.put(experience, SECOND_AXIS)

    def evaluate(self, weights: Weights, seed: list[int], count: int) -> np.ndarray:
        return self.player.evaluate(weights, seed, count)

    def close(self) -> None:
        self.player.close()

    def _next_steps(self, waiting: list[Experience]) -> Experience:
        while sum(len(part.reached) for part in waiting) < self.steps:
            waiting.append(self.episodes(self.random))
        joined = (
            waiting[0]
            if len(waiting) == 1
            else jax.tree.map(lambda *x: np.concatenate(x), *waiting)
        )
        waiting[:] = [jax.tree.map(lambda x: x[self.steps :], joined)]
        return jax.tree.map(lambda x: x[: self.steps], joined)
