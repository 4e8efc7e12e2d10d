"""Draw cards from 1 to 10, with replacement. Stopping pays the total, and passing 21 pays 0."""

import jax
import jax.numpy as jnp
from jax import Array

import muzero

DRAW, STOP = 0, 1


class Cards(muzero.Env):
    num_actions = 2
    max_steps = 22
    deterministic = False

    def reset(self, key: Array) -> Array:
        return jnp.int32(0)

    def outcome_probabilities(self, state: Array, action: Array) -> Array:
        return jnp.where(action == DRAW, 0.1, jnp.arange(10) == 0)

    def step_with_outcome(self, state: Array, action: Array, outcome: Array) -> muzero.Step:
        total = jnp.where(action == DRAW, state + outcome + 1, state)
        goes_on = (action == DRAW) & (total <= 21)
        return muzero.Step(jnp.minimum(total, 22), 1.0 * (action == STOP) * state, 1.0 * goes_on)

    def step(self, state: Array, action: Array, key: Array) -> muzero.Step:
        return self.step_with_outcome(state, action, jax.random.randint(key, (), 0, 10))

    def observe(self, state: Array) -> Array:
        return jax.nn.one_hot(state, 23)

    def action_name(self, action: int) -> str:
        return ("draw", "stop")[action]
