"""The contract of a simulator. `turns.py` says whose each value is."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core import turns
from muzero.core.actions import Actions, Choice, from_space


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
