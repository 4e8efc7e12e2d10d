"""Many host environments, stepped together by `gymnasium.vector`: in turn, or each in a process."""

import math
import os
import signal
import threading
import time
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from muzero.core.errors import UserError
from muzero.core.types import Outcome, Position, Task


class _Anything(gymnasium.Space):
    """A vector environment passes the values of a space that it does not know on as they are."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Anything)


def _end_with(run: int) -> None:
    """A worker that is stuck in a step would otherwise outlive a run that was killed."""
    while os.getppid() == run:
        time.sleep(0.5)
    os._exit(1)


class _Lane(gymnasium.Env):
    """Takes (action, seed). It steps, and then resets if it must. A list of actions is replayed."""

    observation_space = action_space = _Anything()

    def __init__(self, task: Task, run: int, episode_steps: int) -> None:
        """`run` is the id of the process that trains."""
        self.is_apart, self.episode_steps = os.getpid() != run, episode_steps or math.inf
        if self.is_apart:
            # The run catches these, saves, and then closes its workers.
            for number in (signal.SIGINT, signal.SIGUSR2):
                signal.signal(number, signal.SIG_IGN)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            threading.Thread(target=_end_with, args=(run,), daemon=True).start()
        self.episode: Any = task.open()

    def _sent(self, position: Position) -> Position:
        state = None if self.is_apart else position.state
        return Position(state, *position[1:3], mover=position.mover, others=position.others)

    def step(self, order: tuple[Any, int]) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action, seed = order
        try:
            if isinstance(action, list):
                return self._replayed(action, seed), 0.0, False, False, {}
            outcome = self.episode.step(action)
            is_cut = outcome.truncated or (outcome.position.time or 0) >= self.episode_steps
            outcome = outcome._replace(position=self._sent(outcome.position), truncated=is_cut)
            start = self._sent(self.episode.reset(seed)) if outcome.over else None
        except UserError as error:
            # Raised in a process, it would come with Gymnasium's report of a crash.
            return error, 0.0, False, False, {}
        return (outcome, start), 0.0, False, False, {}

    def _replayed(self, actions: list[Any], seed: int) -> tuple[Position, Position] | None:
        """The positions before the last action and after it, or None if the episode ends sooner."""
        before = position = self.episode.reset(seed)
        for action in actions:
            if not self.episode.task.actions.allowed(action[None], position.legal[None])[0]:
                return None
            if (outcome := self.episode.step(action)).over:
                return None
            before, position = position, outcome.position
        return before._replace(state=None), position._replace(state=self._sent(position).state)

    def close(self) -> None:
        self.episode.close()


class VectorEnv:
    def __init__(self, task: Task, count: int, in_processes: bool, episode_steps: int = 0) -> None:
        self.name, lanes = task.name, [partial(_Lane, task, os.getpid(), episode_steps)] * count
        with warnings.catch_warnings():
            # A forked worker knows the environments that a script has registered. It runs no JAX.
            warnings.filterwarnings("ignore", ".*fork")
            self.vector: gymnasium.vector.VectorEnv = (
                AsyncVectorEnv(lanes, shared_memory=False, copy=False, context="fork")
                if in_processes
                else SyncVectorEnv(lanes, copy=False)
            )

    def step(self, actions: Any, seeds: Sequence[int]) -> Sequence[tuple[Outcome, Position | None]]:
        """Each lane's outcome and, where it ended an episode, the start of the next."""
        try:
            found: Any = self.vector.step(tuple(zip(actions, seeds, strict=True)))[0]
        except (EOFError, ConnectionError):
            self._kill()
            raise UserError(f"the process of an environment {self.name} has died") from None
        except KeyboardInterrupt:
            self._kill()
            raise
        for lane in found:
            if isinstance(lane, UserError):
                raise lane
        return found

    def replay(self, actions: list[list[Any]], seeds: Sequence[int]) -> Sequence[Any]:
        """Reset each lane, and play its actions: see `_Lane._replayed`."""
        return self.step(actions, seeds)

    def close(self) -> None:
        try:
            self.vector.close()
        except (EOFError, ConnectionError):
            self._kill()

    def _kill(self) -> None:
        for process in getattr(self.vector, "processes", ()):
            process.kill()
        self.vector.closed = True
