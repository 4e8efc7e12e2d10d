"""DeepSea, from bsuite (Osband et al., 2020): random play finds its reward once in 2^N episodes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.env import Env, Step


class DeepSea(Env):
    """The state is (row, column). Each step goes one row down, and one column left or right."""

    num_actions = 2

    def __init__(self, size: int, mapping: int = 0) -> None:
        self.size = self.max_steps = size
        # Which action goes right differs from cell to cell, so repeating one action leads nowhere.
        self.right = np.random.default_rng(mapping).integers(2, size=(size, size))

    def reset(self, key: Array) -> Array:
        return jnp.zeros(2, jnp.int32)

    def step(self, state: Array, action: Array, key: Array) -> Step:
        row, column = state
        goes_right = action == jnp.asarray(self.right)[jnp.minimum(row, self.size - 1), column]
        reward = goes_right * ((column == self.size - 1) - 0.01 / self.size)
        column = jnp.clip(column + 2 * goes_right - 1, 0, self.size - 1)
        return Step(jnp.stack([row + 1, column]), reward, jnp.float32(row + 1 < self.size))

    def observe(self, state: Array) -> Array:
        return jax.nn.one_hot(state[0] * self.size + state[1], self.size**2)

    def state_from(self, observation: Array) -> Any:
        return jnp.stack(jnp.divmod(observation.argmax(), self.size)).astype(jnp.int32)

    def render(self, state: Array) -> str:
        return f"row {state[0]}, column {state[1]}"
