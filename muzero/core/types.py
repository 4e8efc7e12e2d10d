"""The records and protocols that the parts share. `turns.py` says whose each value is."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core import turns
from muzero.core.actions import Actions
from muzero.core.env import Env

LONGEST_HISTORY = 32


class Leaf(NamedTuple):
    """What a model says about a batch of B states."""

    state: Any  # any pytree of [B, ...]
    logits: Any  # [B, A], or a `Distribution`'s outputs, or None from a model with no prior
    value: Array  # [B]; by seat [B, P]
    legal: Array  # [B, A] bool


class Edge(NamedTuple):
    """The step into a batch of B states."""

    reward: Array  # [B]; by seat [B, P]
    discount: Array  # [B] signed, γ included
    terminal: Array  # [B] bool; search stops at such a state
    odds: Any = None  # [B, C] of all the outcomes that the step could have had, if they are listed
    expected: Any = None  # [B] a model's own estimate of the action's Q, before chance
    passes: Any = None  # [B] by seat


# (key, states, actions [B, ...]) -> the step taken and the states reached
class SearchModel(Protocol):
    def __call__(self, key: Array, states: Any, actions: Array, /) -> tuple[Edge, Leaf]: ...


# states [B, ...] -> [B, 2] uint32, equal for equal states
Identity = Callable[[Any], Array]


class Image(NamedTuple):
    """How the numbers of an observation, in order, make up a picture of bytes."""

    shape: tuple[int, ...]  # rows, columns and perhaps channels
    brightest: int
    channels_first: bool | None = False  # None where only its shape can tell
    start: int = 0  # numbers before it
    is_whole: bool = True  # the observation holds nothing else


class Position(NamedTuple):
    """What a planner is asked about."""

    state: Any  # a simulator's state, or the `HostEnv`
    observation: Any
    legal: Any  # [A] bool
    past: tuple[Any, ...] = ()  # earlier observations, newest first
    actions: tuple[Any, ...] = ()  # those that led here, newest first
    time: int | None = None  # moves made so far, where that is known
    # For this position and those before, less an episode's first: what memories made of it.
    notes: tuple[dict[int, Any], ...] = ()
    mover: Any = None  # by seat
    # With hidden information, and never shown to a planner's network:
    others: Any = None  # [P − 1, ...] the views of the players after the mover
    waiting: Any = None  # for each seat: its last position, and its action there

    @classmethod
    def of(cls, env: Env, state: Any) -> "Position":
        found = cls(state, env.observe(state).astype(jnp.float32), env.legal(state))
        if players := turns.seats(env):
            found = found._replace(mover=jnp.int32(env.mover(state)))
        if players and env.hidden_information:
            views = [env.view(state, (found.mover + k) % players) for k in range(1, players)]
            found = found._replace(others=jnp.stack(views).astype(jnp.float32))
        return found

    def then(self, action: Any, later: "Position") -> "Position":
        """With hidden information, a player's past holds only that player's own turns."""
        if later.others is None:
            return self._then(action, later)
        left = self._replace(state=None, others=None, waiting=None)
        waiting = (self.waiting or {}) | {int(self.mover): (left, action)}
        if last := waiting.get(int(later.mover)):
            later = last[0]._then(last[1], later)
        return later._replace(time=(self.time or 0) + 1, waiting=waiting)

    def _then(self, action: Any, later: "Position") -> "Position":
        return later._replace(
            past=(self.observation, *self.past)[: LONGEST_HISTORY - 1],
            actions=(action, *self.actions)[:LONGEST_HISTORY],
            time=(self.time or 0) + 1,
            notes=({}, *self.notes)[:LONGEST_HISTORY],
        )

    def before(self) -> "Position":
        """What is still known of the last position."""
        observation, *past = self.past
        return Position(
            None, observation, None, tuple(past), self.actions[1:], None, self.notes[1:]
        )


class Outcome(NamedTuple):
    position: Position
    reward: Any  # a float, or by seat a tuple of them
    discount: float  # as in `Step`
    truncated: bool
    life_lost: bool = False

    @property
    def over(self) -> bool:
        return self.truncated or self.discount == 0

    def next_seat(self, seat: int) -> int:
        mover = self.position.mover
        return int(turns.next_seat(seat, self.discount) if mover is None else mover)

    def rewards(self, seat: int, players: int) -> np.ndarray:
        """[players] Of a move from this seat."""
        if isinstance(self.reward, tuple):
            return np.array(self.reward)
        return turns.for_seat(self.reward, seat, np.arange(players))


class Trajectory(NamedTuple):
    """One episode of T steps, or a part of one, as the environment itself gives it."""

    observations: Any
    """T + 1 of them."""
    actions: Any
    rewards: Any
    """For the player who moved."""
    terminated: bool = True
    """False if the episode was cut short."""
    action_masks: Any = None
    """[T, A] Nonzero for legal actions, if some are not."""
    players: Any = None
    """[T] Who moved. By default two players alternate."""


class Episode(Protocol):
    """A live environment, stepped from Python."""

    position: Position

    def reset(self, seed: int) -> Position: ...
    def step(self, action: Any) -> Outcome: ...
    def picture(self) -> np.ndarray: ...
    def text(self) -> str: ...
    def close(self) -> None: ...


class Task(Protocol):
    """An environment of either kind, in JAX or on the host."""

    name: str
    actions: Actions
    num_actions: int  # 0 where actions are vectors
    num_players: int
    general_sum: bool
    hidden_information: bool
    max_steps: int
    observation_shape: tuple[int, ...]
    image: Image | None
    simulator: Env | None
    rules: str

    def open(self, pictures: bool = False) -> Episode: ...
    def action_name(self, action: Any) -> str: ...

    def encode(self, observation: Any) -> np.ndarray:
        """A raw observation as the float32 array that networks take."""

    def unbatch(self, observation: Any) -> list[Any] | None:
        """The raw observations in a batch of them, or None if this is a single one."""

    def legal_from(self, observation: Any) -> np.ndarray:
        """[A] The actions that a raw observation does not rule out."""

    def decode(self, action: Any) -> Any:
        """An action as the environment's own `step` takes it."""

    def encode_action(self, action: Any, batch: tuple[int, ...]) -> np.ndarray:
        """The inverse of `decode`, for one action or a `batch` of them."""
