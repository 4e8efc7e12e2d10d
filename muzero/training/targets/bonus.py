"""A bonus that learning adds to the stored rewards, such as one for novelty."""

from abc import ABC, abstractmethod
from typing import Any

import jax.numpy as jnp
from jax import Array

from muzero.core.kernel import scramble

_BUCKETS, _LEVELS = 2**18, 12
# The count bonus ends at this share of a run, and fades over this share before it.
_LAST, _FADE = 0.8, 0.2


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
        """[N] The bonus of N steps, stored or searched. `progress` goes from 0 to 1 in a run."""


class Counts(Bonus):
    """1 / (1 + visits of the observation and action), falling to 0 before the run ends.

    With the usual 1 / √visits, a long familiar path would be worth more than one untried move.
    Real numbers are counted in cells, each a twelfth of the range in which the number was first
    seen to vary. The cells never move, so a count stays with its state.
    """

    def init(self, key: Array, observation_shape: tuple[int, ...]) -> Any:
        low = jnp.full(observation_shape, jnp.inf)
        return {"low": low, "high": -low, "counts": jnp.zeros(_BUCKETS)}

    def _bucket(self, state: Any, observation: Array, action: Array) -> Array:
        # A number that has never varied has level 0, as it will once it has.
        span = jnp.maximum(state["high"] - state["low"], 1e-9)
        levels = jnp.round((observation - state["low"]) / span * _LEVELS).astype(jnp.int32)
        levels = levels.astype(jnp.uint32).reshape(len(levels), -1)
        words = scramble(jnp.arange(1, levels.shape[1] + 1, dtype=jnp.uint32))
        total = (levels * words).sum(-1, dtype=jnp.uint32)
        if action.ndim == 1:  # Vectors seldom repeat, so only a discrete action is counted.
            total += action.astype(jnp.uint32)
        return scramble(total) % _BUCKETS

    def update(self, state: Any, observation: Array, action: Array) -> Any:
        low = jnp.where(jnp.isinf(state["low"]), observation.min(0), state["low"])
        span = jnp.maximum(observation.max(0), low) - jnp.minimum(observation.min(0), low)
        high = jnp.where(state["high"] > low, state["high"], low + span)
        state = state | {"low": low, "high": high}
        return state | {
            "counts": state["counts"].at[self._bucket(state, observation, action)].add(1)
        }

    def __call__(self, state: Any, observation: Array, action: Array, progress: Array) -> Array:
        visits = state["counts"][self._bucket(state, observation, action)]
        return jnp.clip((_LAST - progress) / _FADE, 0, 1) / (1 + visits)
