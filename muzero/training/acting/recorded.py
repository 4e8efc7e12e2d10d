"""Experience from episodes that were played elsewhere."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from jax import Array

from muzero.core import turns
from muzero.core.actions import OddAction
from muzero.core.errors import UserError
from muzero.core.types import Position, Task, Trajectory
from muzero.envs.datasets import one_for_each_step
from muzero.envs.history import History
from muzero.envs.host.contract import HostTask
from muzero.networks.network import Weights
from muzero.training.acting.actors import Phase
from muzero.training.acting.collect import Collector
from muzero.training.devices import SECOND_AXIS
from muzero.training.learner import Learner
from muzero.training.replay.ring import Experience, Record
from muzero.training.settings.collect import CollectSettings

# Longer episodes are cut into pieces, which are then shuffled. A cut counts as a truncation.
_PIECE = 128
_AT_ONCE = 2**14  # steps that are checked


class Log:
    """One episode. It stays in the types that it came in, and is encoded a piece at a time."""

    def __init__(
        self, name: str, episode: Trajectory, task: Task, history: History, learner: Learner
    ) -> None:
        self.name, self.episode, self.task, self.history = name, episode, task, history
        self.gamma, self.width = learner.gamma, learner.step.policy.shape[0]
        with self._naming():
            self.rewards = one_for_each_step(episode.rewards, "rewards")
            count, lengths = len(self), (len(episode.observations), len(episode.actions))
            if not count or lengths != (count + 1, count):
                raise UserError(
                    "an episode needs T actions, T rewards and T + 1 observations, not "
                    f"{lengths[1]}, {count} and {lengths[0]}"
                )
        # The return from the start of each block of steps, for the first player.
        self._later, self.total = [0.0] * (count // _PIECE + 2), 0.0
        for start in reversed(range(0, count, _PIECE)):
            self.total += self._gains(start, min(start + _PIECE, count)).sum()
            self._later[start // _PIECE] = self._returns(start, start + 1)[0]
        for start in range(0, count, _AT_ONCE):
            with self._naming(start):
                self._moves(start, min(start + _AT_ONCE, count))

    def __len__(self) -> int:
        return len(self.rewards)

    @contextmanager
    def _naming(self, start: int = 0) -> Iterator[None]:
        try:
            yield
        except OddAction as error:
            raise UserError(f"{self.name}, at step {start + error.index:,}: {error}") from None
        except (UserError, ValueError) as error:
            raise UserError(f"{self.name}: {error}") from None

    def _movers(self, start: int, stop: int) -> np.ndarray:
        """Who moves at these steps. After the last, the turn is taken to pass."""
        steps, players = np.arange(start, stop), self.episode.players
        if players is None:
            return steps % self.task.num_players
        movers = np.ravel(players[start : min(stop, len(self))]).astype(int)
        return np.append(movers, (movers[-1] + 1) % self.task.num_players)[: len(steps)]

    def _gains(self, start: int, stop: int) -> np.ndarray:
        """The rewards of these steps, for the first player."""
        return turns.for_seat(self.rewards[start:stop], self._movers(start, stop))

    def _returns(self, start: int, stop: int) -> np.ndarray:
        """For the first player, from each of these steps."""
        block = -(-stop // _PIECE)
        end = min(block * _PIECE, len(self))
        returns = [self._later[block]]
        for gain in reversed(self._gains(start, end).tolist()):
            returns.append(gain + self.gamma * returns[-1])
        return np.array(returns[::-1][: stop - start])

    def _moves(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """[T, ...] The actions, and [T, mask_size] the legal ones."""
        task, masks, seen = self.task, self.episode.action_masks, self.episode.observations
        action = task.encode_action(self.episode.actions[start:stop], (stop - start,))
        shape = (stop - start, task.actions.mask_size)
        if masks is not None and np.shape(masks[0]) == shape[1:]:
            legal = np.asarray(masks[start:stop], bool)
        elif masks is not None and shape[1]:
            legal = np.stack([task.actions.mask(mask) for mask in masks[start:stop]])
        elif isinstance(task, HostTask) and isinstance(seen, np.ndarray):
            legal = np.ones(shape, bool)
        else:
            legal = np.stack([task.legal_from(x) for x in seen[start:stop]])
        if not (allowed := task.actions.allowed(action, legal)).all():
            raise OddAction("its action mask rules that move out", int(allowed.argmin()))
        return action, legal

    def _observations(self, start: int, stop: int) -> Any:
        """[T + 1, ...] As the network sees them, each with its history."""
        task, history, first = self.task, self.history, max(0, start - self.history.length)
        raw = self.episode.observations[first : stop + 1]
        if isinstance(raw, np.ndarray) and raw.shape[1:] == task.observation_shape:
            seen = raw.astype(np.float32)
        elif (seen := np.stack([task.encode(x) for x in raw])).shape[1:] != task.observation_shape:
            raise UserError(
                f"expected observations of shape {task.observation_shape}, got {seen.shape[1:]}"
            )
        if isinstance(task, HostTask) and task.shows_turn:
            seen[:, -1] = self._movers(first, stop + 1)
        if history.is_kept or history.less_turn:
            positions = [Position(None, seen[0], None)]
            for move, reached in zip(self._moves(first, stop)[0], seen[1:], strict=True):
                positions.append(positions[-1].then(move, Position(None, reached, None)))
            seen = np.stack([history.recalled(position).observation for position in positions])
        return seen[start - first :]

    def piece(self, start: int, stop: int, is_cut: bool) -> Experience:
        """[T, ...] The policy is the move made, and the value the return that followed."""
        with self._naming(start):
            (action, legal), seen = self._moves(start, stop), self._observations(start, stop)
        count, seats = stop - start, self._movers(start, stop + 1)
        is_last = (np.arange(count) == count - 1) & is_cut
        ends = self.episode.terminated and stop == len(self)
        if self.task.actions.num_discrete:
            policy, candidates = action[:, None] == np.arange(self.width), None
        else:
            policy = np.full((count, self.width), 1 / self.width)
            candidates = np.repeat(action[:, None], self.width, 1)
        fields: dict[str, Any] = {
            "legal": legal,
            "action": action,
            "reward": self.rewards[start:stop].astype(np.float32),
            "discount": turns.discount(seats[:-1], seats[1:], is_last & ends).astype(np.float32),
            "truncated": is_last & (not ends),
            "policy": policy.astype(np.float32),
            "candidates": candidates,
            "value": turns.for_seat(self._returns(start, stop), 0, seats[:-1]).astype(np.float32),
            "explored": np.zeros(count, bool),
            "next_value": np.zeros(count, np.float32),
        }
        return Experience(Record(seen[:-1], **fields), seen[1:])


Logs = Callable[[np.random.Generator], Sequence[Log]]
_Piece = tuple[Log, int, int]


def _pieces(logs: Logs, random: np.random.Generator) -> Iterator[_Piece]:
    """Every step of the logs once, and then again, cut elsewhere and in another order."""
    while True:
        cuts: list[_Piece] = []
        for log in logs(random):
            first = random.integers(1, _PIECE + 1) if len(log) > _PIECE else len(log)
            marks = [0, *range(first, len(log), _PIECE), len(log)]
            cuts += [(log, start, stop) for start, stop in pairwise(marks)]
        for number in random.permutation(len(cuts)):
            yield cuts[number]


class RecordedCollector(Collector):
    """Each lane of the replay is filled with one piece after another. `player` only evaluates."""

    def __init__(
        self, logs: Logs, player: Collector, settings: CollectSettings, learner: Learner
    ) -> None:
        self.logs, self.player, self.devices = logs, player, learner.devices
        self.envs, self.steps = settings.envs, settings.steps
        # So that a fault shows before training.
        Log.piece(*next(_pieces(logs, np.random.default_rng(0))), True)

    def start(self, key: Any) -> Any:
        self.pieces = _pieces(self.logs, np.random.default_rng(np.asarray(key)))
        self.waiting: list[_Piece | None] = [None] * self.envs
        return ()

    def resume(self, key: Array, steps: Record, written: int) -> bool:
        self.start(np.append(key, written))
        return False

    def collect(
        self, weights: Weights, episodes: Any, key: Array, phase: Phase
    ) -> tuple[Any, Experience]:
        self.ended = []
        lanes = list(map(self._next_steps, range(self.envs)))
        experience = jax.tree.map(lambda *lanes: np.stack(lanes, 1), *lanes)
        return episodes, self.devices.put(experience, SECOND_AXIS)

    def evaluate(self, weights: Weights, seed: list[int], count: int) -> np.ndarray:
        return self.player.evaluate(weights, seed, count)

    def close(self) -> None:
        self.player.close()

    def _next_steps(self, lane: int) -> Experience:
        parts, wanted = [], self.steps
        while wanted:
            log, start, stop = self.waiting[lane] or next(self.pieces)
            end = min(stop, start + wanted)
            parts.append(log.piece(start, end, end == stop))
            if end == len(log) and self.ended is not None:
                self.ended.append((log.total, end))
            self.waiting[lane], wanted = (
                (log, end, stop) if end < stop else None,
                wanted - (end - start),
            )
        return jax.tree.map(lambda *x: np.concatenate(x), *parts)
