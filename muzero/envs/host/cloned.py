"""A host environment whose states can be cloned, as a JAX `Env` that every planner takes.

A state holds the moves that led to it, so it can be stored and resumed like any other. The host
keeps the objects of recent states, and replays the moves for one that it has dropped.
"""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.chance import pick
from muzero.core.kernel import random_word, write
from muzero.core.types import Env, Step
from muzero.envs.host.callback import by_lane
from muzero.envs.host.contract import Cloneable, TimeStep

_KEPT = 30_000  # objects in each of two generations
# The words of a record: two that hash the rest, the seed, the number of moves, then the moves.
_SEED, _LENGTH, _MOVES = 2, 3, 4
_NO_MOVE = 2**31 - 1


class State(NamedTuple):
    record: Array  # uint32
    observation: Array
    legal: Array


class ClonedEnv(Env):
    def __init__(
        self,
        make: Callable[[], Cloneable],
        num_actions: int,
        num_players: int,
        max_steps: int,
        deterministic: bool,
    ) -> None:
        self.make, self.num_actions, self.num_players = make, num_actions, num_players
        self.max_steps, self.deterministic = max_steps, deterministic
        self._shape = make().reset(0).observation.shape
        self._row = 2 + num_actions + int(np.prod(self._shape))
        self._words = 1 if deterministic else 2  # a move is its action, and perhaps a draw
        self._recent: dict[bytes, Cloneable] = {}
        self._older: dict[bytes, Cloneable] = {}

    def live(self, record: Any) -> Cloneable:
        """The object behind a record. Clone it before any change."""
        record = np.asarray(record)
        name = record[:2].tobytes()
        if (live := self._recent.get(name)) is not None:
            return live
        if (live := self._older.get(name)) is None:
            (live := self.make()).reset(int(record[_SEED]))
            for move in record[_MOVES:].reshape(-1, self._words)[: record[_LENGTH]].tolist():
                live.step(*move)
        return self._keep(name, live)

    def _keep(self, name: bytes, live: Cloneable) -> Cloneable:
        if len(self._recent) >= _KEPT:
            self._older, self._recent = self._recent, {}
        self._recent[name] = live
        return live

    def _fill(self, row: np.ndarray, seen: TimeStep) -> None:
        np.concatenate(((seen.reward, seen.discount), seen.mask, seen.observation), None, out=row)

    def _state(self, record: Array, row: Array) -> State:
        legal, observation = jnp.split(row[2:], [self.num_actions])
        return State(record, observation.reshape(self._shape), legal > 0)

    def reset(self, key: Array) -> State:
        # Without chance all episodes start alike, and may share their objects.
        seed = (
            jax.random.bits(key, (), jnp.uint32) >> 1 if not self.deterministic else jnp.uint32(0)
        )
        head = jnp.append(random_word(seed, jnp.arange(1, 3)), seed)
        record = jnp.pad(head, (0, 1 + self._words * self.max_steps))

        def start(row: np.ndarray, head: np.ndarray) -> None:
            self._fill(row, self.make().reset(int(head[_SEED])))

        return self._state(record, by_lane(start, self._row, np.float32, head))

    def _allowed(self, state: State, action: Array) -> Array:
        """The action, or _NO_MOVE. The host must never see an illegal one."""
        is_legal = state.legal[action] & (state.record[_LENGTH] < self.max_steps)
        return jnp.where(is_legal, jnp.asarray(action).astype(jnp.uint32), _NO_MOVE)

    def _advance(self, state: State, action: Array, draw: Array) -> Step:
        old, action, draw = state.record, self._allowed(state, action), draw.astype(jnp.uint32)
        name = random_word(random_word(old[:2] ^ (old[1::-1] >> 7), action + 1), draw + 1)
        move = jnp.stack([action, draw])
        record = old.at[:2].set(name).at[_LENGTH].add(1)
        for i in range(self._words):
            record = write(record, move[i], _MOVES + self._words * old[_LENGTH] + i)

        def advance(row: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
            _, _, action, draw = new.tolist()
            if action != _NO_MOVE:
                live = self._keep(new.tobytes()[:8], self.live(old).clone())
                self._fill(row, live.step(action, draw))

        row = by_lane(advance, self._row, np.float32, old, jnp.concatenate([name, move]))
        return Step(self._state(jnp.where(action == _NO_MOVE, old, record), row), row[0], row[1])

    def step(self, state: State, action: Array, key: Array) -> Step:
        draw = jnp.uint32(0) if self.deterministic else jax.random.bits(key, (), jnp.uint32)
        return self._advance(state, action, draw)

    def observe(self, state: State) -> Array:
        return state.observation

    def legal(self, state: State) -> Array:
        return state.legal

    def key(self, state: State) -> Array:
        def digest(row: np.ndarray, record: np.ndarray) -> None:
            identity = self.live(record).identity()
            row[:] = np.frombuffer(hashlib.blake2b(identity, digest_size=8).digest(), np.uint32)

        return by_lane(digest, 2, np.uint32, state.record)

    def playout(self, state: State, seed: Array) -> Array:
        def play(row: np.ndarray, record: np.ndarray, seed: np.ndarray) -> None:
            row[0] = self.live(record).playout(int(seed[0]))

        return by_lane(play, 1, np.float32, state.record, (seed >> 1)[None])[0]

    def render(self, state: State) -> str:
        return self.live(state.record).text()


class ListedClonedEnv(ClonedEnv):
    """One that lists the `outcomes` of a move."""

    def __init__(self, outcomes: int, *rest: Any) -> None:
        super().__init__(*rest)
        self.outcomes = outcomes

    def outcome_probabilities(self, state: State, action: Array) -> Array:
        def odds(row: np.ndarray, record: np.ndarray, action: np.ndarray) -> None:
            listed = {0: 1.0} if action[0] == _NO_MOVE else self.live(record).odds(int(action[0]))
            row[list(listed)] = list(listed.values())

        action = self._allowed(state, action)[None]
        return by_lane(odds, self.outcomes, np.float32, state.record, action)

    def step_with_outcome(self, state: State, action: Array, outcome: Array) -> Step:
        return self._advance(state, action, jnp.asarray(outcome))

    def step(self, state: State, action: Array, key: Array) -> Step:
        odds = self.outcome_probabilities(state, action)
        return self._advance(state, action, pick(odds, jax.random.bits(key, (), jnp.uint32)))
