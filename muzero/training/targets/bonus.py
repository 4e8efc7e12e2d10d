"""A bonus that learning adds to the stored rewards, such as one for novelty."""

from abc import ABC, abstractmethod
from typing import Any

from jax import Array


class Bonus(ABC):
    """Pure JAX functions of a state of its own, which is any pytree and is kept in checkpoints."""

    def init(self, key: Array, observation_shape: tuple[int, ...]) -> Any:
        """The first state."""
        return ()

    def update(self, state: Any, observation: Array, action: Array) -> Any:
        """The state after N new steps [N, ...]. It is called once in each iteration."""
        return state

    @abstractmethod
    def __call__(self, state: Any, observation: Array, action: Array, progress: Array) -> Array:
        """[N] The bonus of N steps drawn from the replay. `progress` goes from 0 to 1 in a run."""
