"""Simulators whose state holds that of another, as `inner`, and one thing more."""

from abc import abstractmethod
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from muzero.core.chance import wide_hash
from muzero.core.env import Env, Step, offers


class Wrapper(Env):
    def __init__(self, env: Env) -> None:
        self._wrapped, self.num_actions, self.action_space = env, env.num_actions, env.action_space
        self.num_players, self.max_steps = env.num_players, env.max_steps
        self.deterministic, self.best_return = env.deterministic, env.best_return
        self.general_sum, self.hidden_information = env.general_sum, env.hidden_information

    @abstractmethod
    def after(self, state: Any, action: Array, inner: Step) -> Step:
        """This simulator's step, from that of the inner one."""

    def step(self, state: Any, action: Array, key: Array) -> Step:
        return self.after(state, action, self._wrapped.step(state.inner, action, key))

    def step_with_outcome(self, state: Any, action: Array, outcome: Array) -> Step:
        inner = self._wrapped.step_with_outcome(state.inner, action, outcome)
        return self.after(state, action, inner)

    def outcome_probabilities(self, state: Any, action: Array) -> Array:
        return self._wrapped.outcome_probabilities(state.inner, action)

    def observe(self, state: Any) -> Array:
        return self._wrapped.observe(state.inner)

    def legal(self, state: Any) -> Array:
        return self._wrapped.legal(state.inner)

    def mover(self, state: Any) -> Array:
        return self._wrapped.mover(state.inner)

    def view(self, state: Any, seat: Array) -> Array:
        return self._wrapped.view(state.inner, seat)


class Timed(NamedTuple):
    inner: Any
    time: Any


class WithTimeLimit(Wrapper):
    """It ends at its time limit, for planners that have no value to bootstrap from."""

    def reset(self, key: Array) -> Timed:
        return Timed(self._wrapped.reset(key), jnp.int32(0))

    def after(self, state: Timed, action: Array, inner: Step) -> Step:
        discount = jnp.where(state.time + 1 < self.max_steps, inner.discount, 0)
        return Step(Timed(inner.state, state.time + 1), inner.reward, discount)

    def key(self, state: Timed) -> Array:
        inner = self._wrapped.key(state.inner) if offers(self._wrapped, "key") else state.inner
        return wide_hash((inner, state.time))
