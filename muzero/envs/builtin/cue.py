"""A cue that is shown once, and asked for later: the plainest test of a memory."""

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.env import Env, Step


class Cue(Env):
    """The state is (the cue, the time). The last move earns 1 if it names the cue, and else 0.

    An observation is [the cue is 0, the cue is 1, it is asked for].
    """

    num_actions, best_return, hides_state = 2, 1.0, True

    def __init__(self, delay: int) -> None:
        self.delay, self.max_steps = delay, delay + 1

    def reset(self, key: Array) -> Array:
        return jnp.array([jax.random.randint(key, (), 0, 2), 0], jnp.int32)

    def step(self, state: Array, action: Array, key: Array) -> Step:
        cue, is_asked = state[0], state[1] == self.delay
        return Step(state.at[1].add(1), jnp.float32(is_asked & (action == cue)), 1.0 - is_asked)

    def observe(self, state: Array) -> Array:
        cue, time = state
        return jnp.append(jax.nn.one_hot(cue, 2) * (time == 0), time == self.delay)

    def render(self, state: Array) -> str:
        return f"step {state[1]} of {self.delay}, and the cue was {state[0]}"
