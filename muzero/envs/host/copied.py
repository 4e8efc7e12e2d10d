"""Any host environment that can be copied, as a JAX `Env` to plan on.

A state is the name of a copy that the host keeps. Real episodes are not played on it: the state
of one comes from `adopt`.
"""

import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core import turns
from muzero.core.chance import wide_hash
from muzero.core.env import Env, Step
from muzero.core.kernel import fused
from muzero.core.types import Position
from muzero.envs.host.callback import by_lane
from muzero.envs.host.contract import HostEnv, HostTask
from muzero.envs.host.copying import Copier
from muzero.envs.host.fidelity import met_chance

# A step may draw a random number and yet have one outcome. The n-th to draw is tried 64 / n times.
_TRIES = 64


class State(NamedTuple):
    name: Any  # [2] uint32
    observation: Any
    legal: Any
    mover: Any = None


class _Copy(NamedTuple):
    copier: Copier
    live: HostEnv | None  # None after the end
    legal: np.ndarray
    time: int
    row: Any = None  # the step that led here: discount, rewards, mover, mask and observation


class CopiedEnv(Env):
    def __init__(self, task: HostTask, is_random: bool) -> None:
        self.task, self.deterministic = task, not is_random
        self.num_actions, self.num_players = task.num_actions, task.num_players
        self.action_space, self.max_steps = task.action_space, task.max_steps
        self.general_sum, self.hidden_information = task.general_sum, task.hidden_information
        self._rewards = (task.num_players,) if turns.seats(task) else ()  # their shape
        self._mover = 1 + (turns.seats(task) or 1)  # its place in a row
        self._copies, self._drawing_steps = dict[bytes, _Copy](), 0
        self._failure: BaseException | None = None
        self.checks_chance = not is_random  # whether meeting it is an error

    def forget(self) -> None:
        """Drop all copies. States made so far may not be used again."""
        self._copies.clear()

    def adopt(self, position: Position, key: Any) -> State:
        """The state of a real position. `key` decides the random numbers of its copies."""
        name = np.array([len(self._copies) + 1, zlib.crc32(np.asarray(key).tobytes())], np.uint32)
        copier = Copier(self.task.name, position.state, zlib.crc32(name.tobytes()))
        self._copies[name.tobytes()] = _Copy(
            copier, copier.first, position.legal, position.time or 0
        )
        mover = np.int32(position.mover) if self._rewards else None
        return State(name, position.observation, position.legal, mover)

    def with_states(self, positions: Sequence[Position], key: Any) -> list[Position]:
        self.forget()
        return [x._replace(state=self.adopt(x, key)) for x in positions]

    def has_drawn(self) -> bool:
        """Whether any copy has drawn a random number since the first position was adopted."""
        return next(iter(self._copies.values())).copier.has_drawn()

    def raise_failure(self) -> None:
        """An exception cannot cross a compiled search, so it waits for this call."""
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def reset(self, key: Array) -> State:
        """Only for its shapes: no copy has this name."""
        legal = jnp.ones(self.task.actions.mask_size, bool)
        seen, mover = (
            jnp.zeros(self.task.observation_shape),
            jnp.int32(0) if self._rewards else None,
        )
        return State(jnp.zeros(2, jnp.uint32), seen, legal, mover)

    def _stepped(self, before: _Copy, action: np.ndarray) -> _Copy:
        assert before.live is not None
        if before.time >= self.task.max_steps and before.row is not None:
            # It may have no next step to give. The state waits, unpaid, and so keeps its value.
            unpaid = np.arange(self._mover) == 0
            return before._replace(row=np.append(unpaid, before.row[self._mover :]))
        task, live, time = self.task, before.copier.copy(before.live), before.time + 1
        seen = task.checked(lambda: live.step(task.decode(action)), time)
        # At the time limit a state still has a value. An environment that cuts an episode short
        # by itself may have no next step to give.
        is_over = not seen.discount or (seen.truncated and time < task.max_steps)
        step = (seen.discount * (not is_over), seen.reward, seen.mover or 0)
        row = np.concatenate((*step, seen.mask, seen.observation), None)
        return _Copy(before.copier, None if is_over else live, seen.mask, time, row)

    def _outcome(self, before: _Copy, action: np.ndarray) -> _Copy:
        after = self._stepped(before, action)
        if self.checks_chance and self._drawing_steps < _TRIES and before.copier.has_drawn():
            self._drawing_steps += 1
            shown = slice(None if after.live else self._mover)
            for _ in range(_TRIES // self._drawing_steps):
                if (self._stepped(before, action).row[shown] != after.row[shown]).any():
                    raise met_chance(self.task.name, after.time)
            before.copier.has_drawn()
        return after

    def _on_host(self, function: Callable[..., Any], size: int, state: State, *given: Any) -> Array:
        """[size] `function(the state's copy, *given)`, or zeros after the end or a failure."""

        def fill(row: np.ndarray, name: np.ndarray, *given: np.ndarray) -> None:
            try:
                if (copy := self._copies.get(name.tobytes())) and copy.live and not self._failure:
                    row[:] = function(copy, *given)
            except BaseException as error:
                self._failure = error

        return by_lane(fill, size, np.float32, state.name, *given)

    def step(self, state: State, action: Array, key: Array) -> Step:
        actions, masks = self.task.actions, len(state.legal)

        def stepped(before: _Copy, name: np.ndarray, action: np.ndarray) -> Any:
            action = action.reshape(actions.shape)
            if not actions.allowed(action[None], before.legal[None])[0]:
                return 0
            # A step that is asked for again must give the same result.
            if name.tobytes() not in self._copies:
                self._copies[name.tobytes()] = self._outcome(before, action)
            return self._copies[name.tobytes()].row

        action = jnp.asarray(action, actions.dtype)
        draw = jnp.uint32(0) if self.deterministic else jax.random.key_data(key)
        name = fused(lambda: wide_hash((state.name, action, draw)))
        cuts = np.cumsum([1, self._mover - 1, 1, masks])
        row = self._on_host(stepped, cuts[-1] + state.observation.size, state, name, action.ravel())
        discount, reward, mover, legal, seen = jnp.split(row, cuts)
        seen = seen.reshape(state.observation.shape)
        reached = State(name, seen, legal > 0, jnp.int32(mover[0]) if self._rewards else None)
        return Step(reached, reward.reshape(self._rewards), discount[0])

    def rollout(self, state: State, seed: Array, horizon: int, gamma: float) -> Array:
        """The return of random play. It steps one copy to the end, which is quicker."""
        task = self.task

        def played(start: _Copy, seed: np.ndarray) -> float:
            live: Any = start.copier.copy(start.live)
            random, legal, total, weight = np.random.default_rng(seed), start.legal, 0.0, 1.0
            for time in range(start.time, min(start.time + horizon, task.max_steps)):
                step = partial(live.step, task.decode(task.actions.any_legal(random, legal)))
                seen = task.checked(step, time + 1, observes=False)
                total += weight * np.array(seen.reward)
                legal, weight = seen.mask, weight * gamma * seen.discount
                if seen.truncated or not seen.discount:
                    break
            return total

        return self._on_host(played, self._mover - 1, state, seed[None]).reshape(self._rewards)

    def observe(self, state: State) -> Array:
        return state.observation

    def legal(self, state: State) -> Array:
        return state.legal

    def mover(self, state: State) -> Array:
        return state.mover

    def key(self, state: State) -> Array:
        """States count as equal if they look alike."""
        return wide_hash((state.observation, state.legal))

    def action_name(self, action: int) -> str:
        return self.task.action_name(action)

    def render(self, state: State) -> str:
        return np.array2string(np.ravel(state.observation), precision=3, threshold=40)
