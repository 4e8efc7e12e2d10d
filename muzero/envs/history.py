"""The last few observations, stacked on a new last axis: newest first, zeros before the start."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.actions import Actions
from muzero.core.env import Env, Step
from muzero.core.types import Position
from muzero.envs.wrappers import Wrapper


class State(NamedTuple):
    inner: Any
    frames: Array


@dataclass(frozen=True)
class History:
    """With `actions`, a frame is the flat observation followed by the action that led to it."""

    length: int = 1
    actions: Actions | None = None
    less_turn: tuple[int, ...] = ()  # the observation's shape, if its last number is to be left out

    @property
    def is_kept(self) -> bool:
        return self.length > 1 or self.actions is not None

    def _features(self, action: Any) -> Any:
        assert self.actions is not None
        if action is None:
            return 0 * self.actions.features(np.zeros(self.actions.shape, self.actions.dtype))
        return self.actions.features(action)

    def pushed(self, frames: Any, observation: Any, action: Any, xp: Any) -> Any:
        """`frames`, None at the start, with one more in front. `xp` is NumPy or its JAX twin."""
        if frames is None:
            frames = xp.zeros(self.shape(observation.shape), np.float32)
        if self.actions is not None:
            observation = xp.concatenate([xp.ravel(observation), self._features(action)])
        return xp.concatenate([observation[..., None].astype(np.float32), frames[..., :-1]], -1)

    def shape(self, observation: tuple[int, ...]) -> tuple[int, ...]:
        if self.actions is not None:
            observation = (math.prod(observation) + len(self._features(None)),)
        return observation + (self.length,) * self.is_kept

    def wrap(self, env: Env) -> Env:
        kind = _WithOwnHistories if env.hidden_information else _WithHistory
        return kind(env, self) if self.is_kept else env

    def recalled(self, position: Position) -> Position:
        """A position of a live episode as `wrap` would have it."""
        if self.less_turn:
            now, *past = (
                x[:-1].reshape(self.less_turn) for x in (position.observation, *position.past)
            )
            position = position._replace(observation=now, past=tuple(past))
        if not self.is_kept:
            return Position(*position[:3])
        seen = [position.observation, *position.past][: self.length]
        actions = [*map(np.asarray, position.actions[: self.length]), None]
        frames: Any = None
        for observation, action in reversed(list(zip(seen, actions, strict=False))):
            frames = self.pushed(frames, np.asarray(observation), action, np)
        return Position(State(position.state, frames), frames, position.legal)


class _WithHistory(Wrapper):
    def __init__(self, env: Env, history: History) -> None:
        super().__init__(env)
        self.history = history

    def _pushed(self, inner: Any, action: Array | None, frames: Array | None) -> State:
        return State(inner, self.history.pushed(frames, self._wrapped.observe(inner), action, jnp))

    def reset(self, key: Array) -> State:
        return self._pushed(self._wrapped.reset(key), None, None)

    def after(self, state: State, action: Array, inner: Step) -> Step:
        return inner._replace(state=self._pushed(inner.state, action, state.frames))

    def observe(self, state: State) -> Array:
        return state.frames


class _OwnFrames(NamedTuple):
    inner: Any
    frames: Array  # [P, ...]
    actions: Array  # [P] each seat's last; −1 before its first


class _WithOwnHistories(_WithHistory):
    """Each player remembers only their own turns."""

    def _turn(self, inner: Any, frames: Array, actions: Array) -> Any:
        seat, seen = self._wrapped.mover(inner), self._wrapped.observe(inner)
        own = self.history.pushed(frames[seat], seen, actions[seat], jnp)
        return _OwnFrames(inner, frames.at[seat].set(own), actions)

    def reset(self, key: Array) -> Any:
        inner, players = self._wrapped.reset(key), self.num_players
        frames = jnp.zeros((players, *self.history.shape(self._wrapped.observe(inner).shape)))
        return self._turn(inner, frames, jnp.full(players, -1, jnp.int32))

    def after(self, state: Any, action: Array, inner: Step) -> Step:
        actions = state.actions.at[self.mover(state)].set(action)
        return inner._replace(state=self._turn(inner.state, state.frames, actions))

    def observe(self, state: Any) -> Array:
        return state.frames[self.mover(state)]
