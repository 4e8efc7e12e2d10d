"""Many host environments, stepped together by `gymnasium.vector`: in turn, or each in a process."""

import multiprocessing
import signal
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


def _bare(position: Position) -> Position:
    return Position(None, position.observation, position.legal)


class _Lane(gymnasium.Env):
    """Takes (action, seed). It steps unless the action is None, and resets if it must."""

    observation_space = action_space = _Anything()

    def __init__(self, task: Task) -> None:
        if multiprocessing.current_process().name.startswith("Worker<"):
            # The run catches these, saves, and then closes its workers.
            for number in (signal.SIGINT, signal.SIGUSR2):
                signal.signal(number, signal.SIG_IGN)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self.episode = task.open()

    def step(self, order: tuple[Any, int]) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        (action, seed), outcome, start = order, None, None
        try:
            if action is not None:
                outcome = self.episode.step(action)
                outcome = outcome._replace(position=_bare(outcome.position))
            if outcome is None or outcome.over:
                start = _bare(self.episode.reset(seed))
        except UserError as error:
            # Raised in a process, it would come with Gymnasium's report of a crash.
            return error, 0.0, False, False, {}
        return (outcome, start), 0.0, False, False, {}

    def close(self) -> None:
        self.episode.close()


class VectorEnv:
    def __init__(self, task: Task, count: int, in_processes: bool) -> None:
        self.name, lanes = task.name, [partial(_Lane, task)] * count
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
        for lane in found:
            if isinstance(lane, UserError):
                raise lane
        return found

    def reset(self, seeds: Sequence[int]) -> list[Any]:
        return [start for _, start in self.step([None] * len(seeds), seeds)]

    def close(self) -> None:
        try:
            self.vector.close()
        except (EOFError, ConnectionError):
            self._kill()

    def _kill(self) -> None:
        for process in getattr(self.vector, "processes", ()):
            process.kill()
        self.vector.closed = True
