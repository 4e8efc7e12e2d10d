"""The records and protocols that the parts share. `turns.py` says whose each value is."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core import turns
from muzero.core.actions import Actions, Choice, from_space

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


class Step(NamedTuple):
    """The result of one move in an `Env`."""

    state: Any
    reward: Any  # for the player who moved. With `Env.mover`, an array with one for each seat
    # +1: the same player moves next; −1: the opponent does; 0: the end. With `Env.mover`, 1 or 0.
    discount: Any


class Env(ABC):
    """A simulator as pure, unbatched JAX functions of a state, which is any pytree of arrays."""

    num_actions: int = 0
    action_space: Any = None
    """In place of `num_actions`: Gymnasium's Box or MultiDiscrete. An action is then a vector."""
    num_players: int = 1
    """With 3 or more, or with either of the next two, a game also needs `mover`."""
    general_sum: bool = False
    """True if the rewards of two players need not sum to 0."""
    hidden_information: bool = False
    """True if some players know what others do not. The game then needs `view`."""
    max_steps: int = 1000
    """Episodes are truncated after this many steps."""
    deterministic: bool = True
    """False if `step` uses its key."""
    hides_state: bool | None = None
    """Whether the state holds something that is not observed. By default that is looked for."""
    best_return: float = math.inf
    """The most that a player can still earn from any state, such as 1 for a win. With it, one
    winning move is enough for the solver."""
    pixel_max: int = 0
    """If observations are images [rows, columns, ...] of whole numbers: the largest, up to 255."""
    rules: str = ""
    """A line that `play` shows at the start."""
    player_names: tuple[str, ...] = ("player 1", "player 2")
    """What the viewer calls them, in the order of their first moves."""

    @abstractmethod
    def reset(self, key: Array) -> Any:
        """A start state."""

    @abstractmethod
    def step(self, state: Any, action: Array, key: Array) -> Step:
        """Make a legal move. What happens after an illegal one, or after the end, is ignored."""

    @abstractmethod
    def observe(self, state: Any) -> Array:
        """What a network sees."""

    def legal(self, state: Any) -> Array:
        """[A] bool, with at least one True in every unfinished state."""
        return jnp.ones(self.num_actions, bool)

    def mover(self, state: Any) -> Array:
        """The seat of the player to move, from 0."""
        raise NotImplementedError

    def view(self, state: Any, seat: Array) -> Array:
        """All that this player knows and remembers. `observe` must give the mover's."""
        raise NotImplementedError

    def redeal(self, state: Any, key: Array) -> Any:
        """Optional: a state drawn from those that the mover cannot tell from this one."""
        raise NotImplementedError

    # Optional: a random environment may list its C outcomes. Search then weighs them exactly.

    def outcome_probabilities(self, state: Any, action: Array) -> Array:
        """[C] The chance of each outcome of a legal move. They sum to 1, and may include zeros."""
        raise NotImplementedError

    def step_with_outcome(self, state: Any, action: Array, outcome: Array) -> Step:
        """What `step` returns when the outcome with this number comes up."""
        raise NotImplementedError

    # Optional aids to exact search.

    def heuristic(self, state: Any) -> Array:
        """The value of an unfinished state at the depth limit."""
        return jnp.zeros(())

    def move_order(self, state: Any) -> Array:
        """[A] Alpha-beta tries actions with higher numbers first."""
        return jnp.zeros(self.num_actions)

    def key(self, state: Any) -> Array:
        """[2] uint32, equal only for equal states. Turns the transposition table on."""
        raise NotImplementedError

    def score(self, step: Step) -> Array:
        """The reward as exact search counts it. A whole number that grades the win, if offered."""
        return step.reward

    def score_bounds(self, state: Any) -> tuple[Array, Array]:
        """Whole numbers (low, high) around the exact score of an unfinished state."""
        raise NotImplementedError

    # An optional aid to rollouts.

    def playout(self, state: Any, seed: Array) -> Array:
        """The return of uniformly random play to the end, from a uint32 seed, by a shortcut."""
        raise NotImplementedError

    # Optional aids to learning agents.

    def symmetries(self) -> tuple[np.ndarray, np.ndarray]:
        """Permutations [S, cells] and [S, A], the identity included, that leave the game unchanged.

        The image of an observation is `observation.reshape(cells, -1)[permutation]`.
        """
        raise NotImplementedError

    def state_from(self, observation: Array) -> Any:
        """The inverse of `observe`. It lets an agent that plans on the simulator `act`."""
        raise NotImplementedError

    # Optional aids to people.

    def action_name(self, action: int) -> str:
        return str(action)

    def outcome_name(self, outcome: int) -> str:
        return f"outcome {outcome}"

    def render(self, state: Any) -> str:
        return str(self.observe(state))

    def render_view(self, state: Any) -> str:
        """With hidden information: only what the mover knows. `play` shows this, not `render`."""
        return str(self.observe(state))

    def picture(self, state: Any) -> np.ndarray:
        """[height, width, 3] uint8."""
        raise NotImplementedError


def offers(env: Env, aid: str) -> bool:
    """Whether `env` overrides one of the optional methods."""
    return getattr(type(env), aid) is not getattr(Env, aid)


def paid(env: Env, state: Any, step: Step) -> tuple[Array, Any]:
    """A step's reward, and by seat how far it passes the turn, as `turns.py` counts them."""
    reward = jnp.asarray(step.reward, jnp.float32)
    if not turns.seats(env):
        return reward, None
    mover, later = (jnp.int32(env.mover(x)) for x in (state, step.state))
    return turns.rotated(reward, -mover), (later - mover) % env.num_players


def actions_of(env: Env) -> Actions:
    if env.num_actions:
        return Choice(int(env.num_actions))
    return from_space(env.action_space, type(env).__name__)


def count_outcomes(env: Env) -> int:
    """C, or 0 if the environment lists no outcomes."""
    if not offers(getattr(env, "_wrapped", env), "outcome_probabilities"):
        return 0

    def odds(key: Array) -> Array:
        return env.outcome_probabilities(env.reset(key), actions_of(env).random(key, ()))

    return len(jax.eval_shape(odds, jax.random.key(0)))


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
