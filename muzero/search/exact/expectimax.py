"""Expectimax on a graph of states: V(s) = max over a of Σ p · (r + d · V(s′)).

The states are listed first, each once, and the values are then iterated over all of them. So
positions may repeat, and k sweeps give the exact values with k steps left.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from muzero.core.env import Env, count_outcomes, offers
from muzero.core.errors import UserError

MOST_STATES = 1_000_000
MOST_TRANSITIONS = 16_000_000
_MOST_BYTES = 2**30
_TRANSITIONS_PER_CALL = 2**17
_BYTES_PER_CALL = 2**25


class TooManyStates(UserError):
    pass


class _Steps(NamedTuple):
    """Of B states. All but `legal` [B, A] are [B, A, C, ...]."""

    legal: Any
    odds: Any
    reward: Any
    discount: Any
    state: Any
    identity: Any


def _identity(env: Env, state: Any) -> Array:
    """uint32 words that are equal only for equal states."""
    if offers(env, "key"):
        return env.key(state)

    def words(x: Array) -> Array:
        if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
            raise UserError(
                "expectimax cannot tell apart states that hold a key. Give the Env a key()"
            )
        is_real = jnp.issubdtype(x.dtype, jnp.floating)
        return (x + 0.0).astype(jnp.float32).view(jnp.uint32) if is_real else x.astype(jnp.uint32)

    return jnp.concatenate([words(jnp.asarray(x)).ravel() for x in jax.tree.leaves(state)])


identity_of = jax.jit(_identity, static_argnums=0)
_heuristics = jax.jit(lambda env, states: jax.vmap(env.heuristic)(states), static_argnums=0)


@partial(jax.jit, static_argnums=0)
def _expand(env: Env, states: Any) -> _Steps:
    def of_action(state: Any, action: Array) -> tuple[Any, ...]:
        if outcomes := count_outcomes(env):
            odds = env.outcome_probabilities(state, action)
            steps = jax.vmap(partial(env.step_with_outcome, state, action))(jnp.arange(outcomes))
        else:
            odds = jnp.ones(1)
            steps = jax.tree.map(
                lambda x: jnp.asarray(x)[None], env.step(state, action, jax.random.key(0))
            )
        identity = jax.vmap(partial(_identity, env))(steps.state)
        return odds, steps.reward, steps.discount, steps.state, identity

    def of_state(state: Any) -> _Steps:
        return _Steps(
            env.legal(state), *jax.vmap(partial(of_action, state))(jnp.arange(env.num_actions))
        )

    return jax.vmap(of_state)(states)


def _size(states: Any) -> int:
    return len(jax.tree.leaves(states)[0])


def _in_chunks(function: Any, states: Any, most: int) -> Iterator[Any]:
    """Padded to a few sizes, so that few are compiled."""
    for first in range(0, _size(states), most):
        count = min(most, _size(states) - first)
        padded = next(size for size in (1, max(most // 16, 1), most) if size >= count)
        rows = first + np.minimum(np.arange(padded), count - 1)
        found = function(jax.tree.map(lambda x, rows=rows: x[rows], states))
        yield jax.tree.map(lambda x, count=count: np.asarray(x)[:count], found)


def _joined(parts: list[Any]) -> Any:
    return jax.tree.map(lambda *x: np.concatenate(x), *parts)


class Graph:
    """The unfinished states within `depth` moves of a root, which is number 0."""

    def __init__(self, env: Env, root: Any, depth: int) -> None:
        self.env, self._width = env, env.num_actions * max(count_outcomes(env), 1)
        self._numbers = {np.asarray(identity_of(env, root)).tobytes(): 0}
        layers = [jax.tree.map(lambda x: np.asarray(x)[None], root)]
        self._state_bytes = sum(x.nbytes for x in jax.tree.leaves(layers))
        at_once = min(_TRANSITIONS_PER_CALL, _BYTES_PER_CALL // self._state_bytes)
        self._chunk = max(1, at_once // self._width)
        self.expanded, parts = 0, []
        while _size(layers[-1]) and len(layers) <= depth:
            self._require_room((self.expanded + _size(layers[-1])) * self._width)
            found = [
                self._link(s) for s in _in_chunks(partial(_expand, env), layers[-1], self._chunk)
            ]
            layers.append(_joined([new for new, _ in found]))
            parts += [part for _, part in found]
        self.states = _joined(layers)
        # What each legal action pays on average, and [expanded · A, states] its p · d.
        self._rewards, weights, rows, columns = _joined(parts)
        shape = self._rewards.size, len(self._numbers)
        self._onward = sparse.csr_array((weights, (rows, columns)), shape)

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def is_closed(self) -> bool:
        """Whether every state that can be reached is in it, with all its moves."""
        return self.expanded == len(self)

    def _require_room(self, transitions: int) -> None:
        is_large = len(self) * self._state_bytes > _MOST_BYTES
        if len(self) > MOST_STATES or transitions > MOST_TRANSITIONS or is_large:
            raise TooManyStates(
                f"expectimax lists at most {MOST_STATES:,} states, {MOST_TRANSITIONS:,} outcomes "
                "of moves and 1 GB, and this takes more"
            )

    def _link(self, steps: _Steps) -> tuple[Any, tuple[np.ndarray, ...]]:
        """Number the states reached. Gives the new ones, and these states' rows of the equation."""
        odds = np.where(steps.legal[..., None], steps.odds, 0).astype(float)
        totals = odds.sum(-1)
        if (odds < 0).any() or not np.allclose(totals[steps.legal], 1, atol=1e-4):
            raise UserError("outcome_probabilities() must be at least 0, and sum to 1")
        if not steps.legal.any(-1).all():
            raise UserError(
                "expectimax reached a state that is not finished, where no action is legal"
            )
        odds /= np.where(steps.legal, totals, 1)[..., None]
        rewards = np.where(odds > 0, odds * steps.reward, 0).sum(-1)
        if not np.isfinite(rewards).all():
            raise UserError("the environment returned a NaN or infinite reward")
        goes_on = (odds > 0) & (steps.discount != 0)

        words, known = np.ascontiguousarray(steps.identity[goes_on]), len(self)
        names = words.view(f"V{words.itemsize * words.shape[1]}").ravel().tolist()
        numbers = self._numbers
        columns = np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int32)
        self._require_room(0)
        distinct, first = np.unique(columns, return_index=True)
        new = jax.tree.map(lambda x: x[goes_on][first[distinct >= known]], steps.state)

        state, action, _ = np.nonzero(goes_on)
        rows = ((self.expanded + state) * self.env.num_actions + action).astype(np.int32)
        self.expanded += len(odds)
        weights = (odds * steps.discount)[goes_on]
        return new, (np.where(steps.legal, rewards, -np.inf), weights, rows, columns)

    def number(self, state: Any) -> int | None:
        return self._numbers.get(np.asarray(identity_of(self.env, state)).tobytes())

    def heuristics(self) -> np.ndarray:
        found = _in_chunks(partial(_heuristics, self.env), self.states, _TRANSITIONS_PER_CALL // 16)
        return np.concatenate(list(found)).astype(float)

    def q(
        self, steps: int, last: np.ndarray | None = None, gamma: float = 1.0
    ) -> tuple[np.ndarray, int]:
        """[expanded, A] with `steps` left, after which states are worth `last`, by default 0.

        Illegal actions get −∞. Also the sweeps taken, which are fewer once nothing changes.
        """
        values = np.zeros(len(self)) if last is None else last.copy()
        for sweep in range(1, steps + 1):  # noqa: B007
            q = self._rewards + gamma * (self._onward @ values).reshape(self._rewards.shape)
            best = q[:, 0].copy()
            for column in q.T[1:]:  # far quicker than a maximum along so short an axis
                np.maximum(best, column, out=best)
            change = np.abs(best - values[: self.expanded]).max()
            values[: self.expanded] = best
            if change <= 1e-10 * np.abs(best).max():
                break
        return q, sweep
