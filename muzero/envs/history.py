"""The last few observations, stacked on a new last axis: newest first, zeros before the start."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.types import Env, Position, Step


class State(NamedTuple):
    inner: Any
    frames: Array


class WithHistory(Env):
    def __init__(self, env: Env, length: int) -> None:
        self.env, self.length = env, length
        self.num_actions, self.num_players = env.num_actions, env.num_players
        self.max_steps, self.deterministic = env.max_steps, env.deterministic

    def _pushed(self, inner: Any, frames: Array) -> State:
        newest = self.env.observe(inner).astype(jnp.float32)[..., None]
        return State(inner, jnp.concatenate([newest, frames[..., :-1]], -1))

    def reset(self, key: Array) -> State:
        inner = self.env.reset(key)
        return self._pushed(inner, jnp.zeros((*self.env.observe(inner).shape, self.length)))

    def step(self, state: State, action: Array, key: Array) -> Step:
        step = self.env.step(state.inner, action, key)
        return step._replace(state=self._pushed(step.state, state.frames))

    def observe(self, state: State) -> Array:
        return state.frames

    def legal(self, state: State) -> Array:
        return self.env.legal(state.inner)


def with_history(env: Env, length: int) -> Env:
    return env if length == 1 else WithHistory(env, length)


def recalled(position: Position, length: int) -> Position:
    """A position of a live episode as `with_history` would have it."""
    if length == 1:
        return position._replace(past=())
    seen = [position.observation, *position.past, *[np.zeros_like(position.observation)] * length]
    frames: Any = np.stack(seen[:length], -1)
    return Position(State(position.state, frames), frames, position.legal)
