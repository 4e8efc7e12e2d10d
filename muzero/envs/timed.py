"""A simulator that ends at its time limit, for planners that have no value to bootstrap from."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from muzero.core.chance import wide_hash
from muzero.core.types import Env, Step, offers


class Timed(NamedTuple):
    inner: Any
    time: Any


def with_time_limit(env: Env) -> Env:
    """Its state is a `Timed`."""
    return _WithOutcomes(env) if offers(env, "outcome_probabilities") else _WithTime(env)


class _WithTime(Env):
    def __init__(self, env: Env) -> None:
        self.env, self.num_actions, self.action_space = env, env.num_actions, env.action_space
        self.num_players, self.max_steps = env.num_players, env.max_steps
        self.deterministic, self.best_return = env.deterministic, env.best_return

    def __hash__(self) -> int:
        # Compiled code is cached by the environment.
        return hash(self.env)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _WithTime) and other.env == self.env

    def _counted(self, step: Step, time: Array) -> Step:
        discount = jnp.where(time + 1 < self.max_steps, step.discount, 0)
        return Step(Timed(step.state, time + 1), step.reward, discount)

    def reset(self, key: Array) -> Timed:
        return Timed(self.env.reset(key), jnp.int32(0))

    def step(self, state: Timed, action: Array, key: Array) -> Step:
        return self._counted(self.env.step(state.inner, action, key), state.time)

    def observe(self, state: Timed) -> Array:
        return self.env.observe(state.inner)

    def legal(self, state: Timed) -> Array:
        return self.env.legal(state.inner)

    def key(self, state: Timed) -> Array:
        inner = self.env.key(state.inner) if offers(self.env, "key") else state.inner
        return wide_hash((inner, state.time))


class _WithOutcomes(_WithTime):
    def outcome_probabilities(self, state: Timed, action: Array) -> Array:
        return self.env.outcome_probabilities(state.inner, action)

    def step_with_outcome(self, state: Timed, action: Array, outcome: Array) -> Step:
        return self._counted(self.env.step_with_outcome(state.inner, action, outcome), state.time)
