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

from muzero.core import turns
from muzero.core.chance import pick
from muzero.core.env import Env, Step
from muzero.core.kernel import map_lanes, random_word, read, write
from muzero.core.types import Edge, Leaf, Position
from muzero.envs.host.callback import by_batch, by_lane, from_cpu

_KEPT = 30_000  # objects in each of two generations
# The words of a record: two that hash the rest, the seed, the number of moves, then the moves.
_SEED, _LENGTH, _MOVES = 2, 3, 4
_NO_MOVE, REDEAL = 2**31 - 1, 2**31 - 2  # in place of an action
_ADOPTED = 2**31  # seeds from here on number the objects that were given


class Cloneable(ABC):
    """One state of a game. Search calls these methods at every simulation, so they do little."""

    player: int  # to move
    general_sum = hidden_information = False

    @abstractmethod
    def reset(self, seed: int) -> None: ...

    @abstractmethod
    def clone(self) -> Self: ...

    @abstractmethod
    def step(self, action: int, draw: int = 0) -> tuple[float, ...]:
        """The reward, or that of each seat, and the discount, as in `Step`.

        `draw` decides all chance. Where outcomes are listed, it is the number of one. With hidden
        information, the action may be `REDEAL`.
        """

    @abstractmethod
    def moves(self) -> list[int]:
        """The legal actions."""

    @abstractmethod
    def observe(self, states: Sequence[Self]) -> np.ndarray:
        """[N, ...] The observations of any states of this game.

        With hidden information [N, P, ...]: the mover's view, and then round the table.
        """

    @abstractmethod
    def odds(self, action: int) -> Mapping[int, float]:
        """The probability of each listed outcome."""

    @abstractmethod
    def playout(self, seed: int) -> Any:
        """The return of random play to the end, for the player to move or for each seat."""

    @abstractmethod
    def playouts(self, seed: int) -> Callable[[Self], float]:
        """As `playout`, for any unfinished states of this game, from one stream of numbers."""

    @abstractmethod
    def identity(self) -> bytes:
        """Equal only for equal states."""

    @abstractmethod
    def text(self) -> str:
        """The position as the mover knows it, for a person to play from."""

    def can_redeal(self) -> bool:
        return False


class State(NamedTuple):
    record: Array  # uint32
    observation: Array
    legal: Array
    mover: Any = None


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
        self.general_sum, self.hidden_information = first.general_sum, first.hidden_information
        # A row holds the rewards, the discount, by seat the mover, the mask and the observation.
        self._head, self._room = 2 + turns.seats(self), max_steps + self.hidden_information
        self._adopted: list[Cloneable] = []
        self._row = self._head + num_actions + int(np.prod(self._shape))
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
            live = self._first(int(record[_SEED]))
            for move in record[_MOVES:].reshape(-1, self._words)[: record[_LENGTH]].tolist():
                live.step(*move)
        return self._keep(name, live)

    def _first(self, seed: int) -> Cloneable:
        if seed >= _ADOPTED:
            return self._adopted[seed - _ADOPTED].clone()
        (live := self.make()).reset(seed)
        return live

    def adopt(self, live: Cloneable) -> State:
        """The state of an object that was made elsewhere, in NumPy arrays. It is kept for good."""
        seed, row = _ADOPTED + len(self._adopted), np.zeros((1, self._row), np.float32)
        self._adopted.append(live)
        self._fill(row, [0], [live])
        record = np.zeros(_MOVES + self._words * self._room, np.uint32)
        record[:_LENGTH] = 0, seed, seed
        return self._state(record, row[0])

    def can_redeal(self) -> bool:
        return self._first(0).can_redeal()

    def _keep(self, name: tuple[int, int], live: Cloneable) -> Cloneable:
        if len(self._recent) >= _KEPT:
            self._older, self._recent = self._recent, {}
        self._recent[name] = live
        return live

    def _fill(self, rows: np.ndarray, lanes: list[int], lives: list[Cloneable]) -> None:
        """The masks and observations. NumPy is called for the whole batch, never for a lane."""
        moves = [live.moves() for live in lives]
        head = self._head
        rows[np.repeat(lanes, [*map(len, moves)]), head + np.fromiter(chain(*moves), int)] = 1
        rows[lanes, head + self.num_actions :] = lives[0].observe(lives).reshape(len(lives), -1)
        if head > 2:
            rows[lanes, head - 1] = [live.player for live in lives]

    def _state(self, record: Any, row: Any) -> State:
        head, end = self._head, self._head + self.num_actions
        mover = row[head - 1].astype(np.int32) if head > 2 else None
        return State(record, row[end:].reshape(self._shape), row[head:end] > 0, mover)

    def reset(self, key: Array) -> State:
        # Without chance all episodes start alike, and may share their objects.
        seed = (
            jax.random.bits(key, (), jnp.uint32) >> 1 if not self.deterministic else jnp.uint32(0)
        )
        head = jnp.append(random_word(seed, jnp.arange(1, 3)), seed)
        record = jnp.pad(head, (0, 1 + self._words * self._room))

        def start(rows: np.ndarray, heads: np.ndarray) -> None:
            lives = [self._keep((a, b), self._first(seed)) for a, b, seed in heads.tolist()]
            self._fill(rows, list(range(len(lives))), lives)

        return self._state(record, by_batch(start, self._row, np.float32, head))

    def _allowed(self, state: State, action: Array) -> Array:
        """The action, or _NO_MOVE. The host must never see an illegal one."""
        is_legal = read(state.legal, action) | (action == REDEAL)
        is_legal &= state.record[_LENGTH] < self._room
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
    ) -> tuple[Cloneable, tuple[float, ...]]:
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
                rows[lanes, : len(children[0][1])] = [outcome for _, outcome in children]
                self._fill(rows, lanes, [live for live, _ in children])

        record, request = self._request(state, action, draw)
        row = by_batch(advance, self._row, np.float32, request)
        players = turns.seats(self)
        return Step(
            self._state(record, row), row[:players] if players else row[0], row[players or 1]
        )

    def step(self, state: State, action: Array, key: Array) -> Step:
        draw = jnp.uint32(0) if self.deterministic else jax.random.bits(key, (), jnp.uint32)
        return self._advance(state, action, draw)

    def observe(self, state: State) -> Array:
        return state.observation[0] if self.hidden_information else state.observation

    def mover(self, state: State) -> Array:
        return state.mover

    def view(self, state: State, seat: Array) -> Array:
        return state.observation[(seat - state.mover) % self.num_players]

    def redeal(self, state: State, key: Array) -> State:
        return self._advance(state, jnp.int32(REDEAL), jax.random.bits(key, (), jnp.uint32)).state

    def legal(self, state: State) -> Array:
        return state.legal

    def key(self, state: State) -> Array:
        def digest(row: np.ndarray, record: np.ndarray) -> None:
            identity = self.live(record).identity()
            row[:] = np.frombuffer(hashlib.blake2b(identity, digest_size=8).digest(), np.uint32)

        return by_lane(digest, 2, np.uint32, state.record)

    def playout(self, state: State, seed: Array) -> Array:
        def play(row: np.ndarray, record: np.ndarray, seed: np.ndarray) -> None:
            row[:] = self.live(record).playout(int(seed[0]))

        found = by_lane(play, turns.seats(self) or 1, np.float32, state.record, (seed >> 1)[None])
        return found if turns.seats(self) else found[0]

    def render(self, state: State) -> str:
        return self.live(state.record).text()

    render_view = render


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
