"""A host environment whose states can be cloned, as a JAX `Env` that every planner takes.

A state holds the moves that led to it, so it can be stored and resumed like any other. The host
keeps the objects of recent states, and replays the moves for one that it has dropped.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.chance import pick
from muzero.core.kernel import map_lanes, random_word, read, write
from muzero.core.types import Edge, Env, Leaf, Position, Step
from muzero.envs.host.callback import by_batch, by_lane, from_cpu

_KEPT = 30_000  # objects in each of two generations
# The words of a record: two that hash the rest, the seed, the number of moves, then the moves.
_SEED, _LENGTH, _MOVES = 2, 3, 4
_NO_MOVE = 2**31 - 1


class Cloneable(ABC):
    """One state of a game. Search calls these methods at every simulation, so they do little."""

    @abstractmethod
    def reset(self, seed: int) -> None: ...

    @abstractmethod
    def clone(self) -> Self: ...

    @abstractmethod
    def step(self, action: int, draw: int = 0) -> tuple[float, float]:
        """The reward and the discount, as in `Step`.

        `draw` decides all chance. Where outcomes are listed, it is the number of one.
        """

    @abstractmethod
    def moves(self) -> list[int]:
        """The legal actions."""

    @abstractmethod
    def observe(self, states: Sequence[Self]) -> np.ndarray:
        """[N, ...] The observations of any states of this game."""

    @abstractmethod
    def odds(self, action: int) -> Mapping[int, float]:
        """The probability of each listed outcome."""

    @abstractmethod
    def playout(self, seed: int) -> float:
        """The return of random play to the end, for the player to move."""

    @abstractmethod
    def playouts(self, seed: int) -> Callable[[Self], float]:
        """As `playout`, for any unfinished states of this game, from one stream of numbers."""

    @abstractmethod
    def identity(self) -> bytes:
        """Equal only for equal states."""

    @abstractmethod
    def text(self) -> str:
        """The position, for a person to play from."""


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
        (first := make()).reset(0)
        self._shape = first.observe([first]).shape[1:]
        self._row = 2 + num_actions + int(np.prod(self._shape))
        self._words = 1 if deterministic else 2  # a move is its action, and perhaps a draw
        self._recent: dict[tuple[int, int], Cloneable] = {}
        self._older: dict[tuple[int, int], Cloneable] = {}

    def live(self, record: Any) -> Cloneable:
        """The object behind a record. Clone it before any change."""
        record = np.asarray(record)
        name = int(record[0]), int(record[1])
        if (live := self._recent.get(name)) is not None:
            return live
        if (live := self._older.get(name)) is None:
            (live := self.make()).reset(int(record[_SEED]))
            for move in record[_MOVES:].reshape(-1, self._words)[: record[_LENGTH]].tolist():
                live.step(*move)
        return self._keep(name, live)

    def _keep(self, name: tuple[int, int], live: Cloneable) -> Cloneable:
        if len(self._recent) >= _KEPT:
            self._older, self._recent = self._recent, {}
        self._recent[name] = live
        return live

    def _fill(self, rows: np.ndarray, lanes: list[int], lives: list[Cloneable]) -> None:
        """The masks and observations. NumPy is called for the whole batch, never for a lane."""
        moves = [live.moves() for live in lives]
        rows[np.repeat(lanes, [*map(len, moves)]), 2 + np.fromiter(chain(*moves), int)] = 1
        rows[lanes, 2 + self.num_actions :] = lives[0].observe(lives).reshape(len(lives), -1)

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
            (live := self.make()).reset(int(head[_SEED]))
            self._fill(row[None], [0], [live])

        return self._state(record, by_lane(start, self._row, np.float32, head))

    def _allowed(self, state: State, action: Array) -> Array:
        """The action, or _NO_MOVE. The host must never see an illegal one."""
        is_legal = read(state.legal, action) & (state.record[_LENGTH] < self.max_steps)
        return jnp.where(is_legal, jnp.asarray(action).astype(jnp.uint32), _NO_MOVE)

    def _request(self, state: State, action: Array, draw: Array) -> tuple[Array, Array]:
        """The next record, and what the host needs to make its object: see `_child`."""
        old, action, draw = state.record, self._allowed(state, action), draw.astype(jnp.uint32)
        name = random_word(random_word(old[:2] ^ (old[1::-1] >> 7), action + 1), draw + 1)
        move = jnp.stack([action, draw])
        record = jnp.concatenate([name, old[_SEED:_LENGTH], old[_LENGTH:_MOVES] + 1, old[_MOVES:]])
        for i in range(self._words):
            record = write(record, move[i], _MOVES + self._words * old[_LENGTH] + i)
        return jnp.where(action == _NO_MOVE, old, record), jnp.concatenate([move, name, old])

    def _child(
        self, head: list[int], requests: np.ndarray, lane: int, draw: int
    ) -> tuple[Cloneable, tuple[float, float]]:
        """The object after the move, and that step's reward and discount."""
        parent = self._recent.get((head[4], head[5])) or self.live(requests[lane, 4:])
        # Kept only once it has moved, since it may be the parent in the next lane.
        outcome = (live := parent.clone()).step(head[0], draw)
        return self._keep((head[2], head[3]), live), outcome

    def _advance(self, state: State, action: Array, draw: Array) -> Step:
        def advance(rows: np.ndarray, requests: np.ndarray) -> None:
            heads = requests[:, :6].tolist()
            if lanes := [lane for lane, head in enumerate(heads) if head[0] != _NO_MOVE]:
                children = [self._child(heads[i], requests, i, heads[i][1]) for i in lanes]
                rows[lanes, :2] = [outcome for _, outcome in children]
                self._fill(rows, lanes, [live for live, _ in children])

        record, request = self._request(state, action, draw)
        row = by_batch(advance, self._row, np.float32, request)
        return Step(self._state(record, row), row[0], row[1])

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


class Playouts:
    """UCT's model of a game without chance: a step and its playout in one call to the host.

    Seeding each playout takes about as long as playing it, so a planner keeps one stream for all.
    """

    def __init__(self, env: ClonedEnv) -> None:
        self.env = env
        self.with_states([], 0)

    def with_states(self, positions: Sequence[Position], key: Any) -> list[Position]:
        """They have their states already, so this only seeds the playouts."""
        self._play = self.env.make().playouts(int(np.random.default_rng(key).integers(2**31)))
        return list(positions)

    def raise_failure(self) -> None:
        """OpenSpiel's own steps do not fail."""

    def root(self, states: State) -> State:
        """[B] Nothing is observed."""
        return states._replace(observation=jnp.zeros((len(states.legal), 0)))

    def _expand(self, rows: np.ndarray, requests: np.ndarray) -> None:
        for lane, head in enumerate(requests[:, :6].tolist()):
            if head[0] != _NO_MOVE:
                row = rows[lane].data
                live, (row[0], row[1]) = self.env._child(head, requests, lane, 0)
                if moves := live.moves():
                    row[2] = self._play(live)
                for move in moves:
                    row[3 + move] = 1

    def model(self, key: Array, states: State, actions: Array) -> tuple[Edge, Leaf]:
        records, requests = map_lanes(self.env._request, states, actions, jnp.zeros_like(actions))
        rows = from_cpu(self._expand, 3 + self.env.num_actions, np.float32, requests)
        reward, discount, value = rows[:, :3].T
        reached = State(records, states.observation, rows[:, 3:] > 0)
        return Edge(reward, discount, discount == 0), Leaf(reached, None, value, reached.legal)
