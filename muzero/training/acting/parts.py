"""Two parts of self-play that evaluation does not share: where episodes start, and who plays.

Their methods run under jit, on the B environments of one device. What they keep is any pytree of
arrays with fixed shapes. It goes into checkpoints.
"""

from abc import ABC, abstractmethod
from typing import Any

from jax import Array

from muzero.training.acting.actors import Turn
from muzero.training.replay.ring import Record


class Starts(ABC):
    @abstractmethod
    def init(self, states: Any) -> Any:
        """What it keeps at first, given B states from `reset`."""

    @abstractmethod
    def update(self, kept: Any, steps: Record, progress: Array) -> Any:
        """After each iteration, with its [T, B] steps. Their `state` is the simulator's."""

    @abstractmethod
    def __call__(self, kept: Any, key: Array, states: Any) -> Any:
        """B unfinished states for new episodes, given as many from `reset`."""


class Seats(ABC):
    @abstractmethod
    def init(self, params: Any) -> Any:
        """What it keeps at first, given zeros in the shape of the network's parameters."""

    @abstractmethod
    def update(self, kept: Any, params: Any, progress: Array) -> Any:
        """Before each iteration, with the newest parameters. `progress` goes from 0 to 1."""

    @abstractmethod
    def __call__(self, kept: Any, key: Array, turn: Turn) -> tuple[Any, Array]:
        """An opponent's parameters, and [B] whether it makes this move.

        It searches as the learner does. The policy learns nothing from its moves.
        """
