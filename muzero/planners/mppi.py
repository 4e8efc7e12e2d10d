"""MPPI: draw sequences of actions, weight them by their returns, and draw again around the best.

Williams et al. (2017), with the policy as the first proposal, as in TD-MPC (Hansen et al., 2022).
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core.actions import Box
from muzero.core.chance import ChanceModel
from muzero.core.errors import SettingError
from muzero.core.types import Leaf, Task
from muzero.planners.contract import Plan, PlanningModel, Rollouts

LEAST_SEQUENCES = 2
_LEAST_STD = 0.05  # of half an action's range
_FROM_POLICY = 0.1  # the share of moves that later iterations still draw from the policy


def require_one_player(task: Task) -> None:
    if task.num_players != 1:
        raise SettingError(
            "search.planner",
            f"mppi's sequences cannot answer an opponent, so it cannot play {task.name}. "
            "Use tree search",
        )


class _Tried(NamedTuple):
    """N sequences from each of B roots."""

    returns: Array  # [B, N] the mean over the draws
    actions: Array  # [B, N, H, ...]
    goes_on: Array  # [B, N, H] false after the end
    error: Array  # [B, 1] the standard error of those means


@dataclass(frozen=True)
class Mppi:
    """A sequence has the weight w ∝ exp(G / T), with T = temperature · the deviation of G.

    Under chance G is a mean of several draws, and T grows by twice its standard error. Otherwise
    the weight would go to the luckiest sequence, and not to the best.
    """

    horizon: int
    iterations: int
    temperature: float
    longest: int = 5  # horizon, where that is left to the budget

    def budget(self, simulations: int, is_random: bool = False) -> tuple[int, int, int, int]:
        """(sequences, horizon, iterations, draws of each), whose product is the model calls of a
        move. A horizon or a number of iterations of 0 is chosen to suit `simulations`.
        """
        fitting = max(1, min(self.longest, simulations // (8 * (self.iterations or 1))))
        horizon = self.horizon or fitting
        draws = max(2, math.isqrt(simulations // (8 * horizon))) if is_random else 1
        iterations = self.iterations or max(1, min(4, simulations // (32 * horizon * draws)))
        count = max(LEAST_SEQUENCES, simulations // (horizon * iterations * draws))
        return count, horizon, iterations, draws

    def require_budget(self, simulations: int, is_random: bool) -> None:
        if (calls := math.prod(self.budget(simulations, is_random))) > simulations:
            message = f"with this horizon and these iterations, mppi needs simulations={calls}"
            raise SettingError("search.simulations", message)

    def __call__(self, key: Array, root: Leaf, model: PlanningModel) -> Plan:
        is_random = isinstance(model.step, ChanceModel)
        count, horizon, iterations, draws = self.budget(model.simulations, is_random)
        actions, batch = model.actions, len(root.value)
        shape = (batch, count, horizon, *actions.shape)

        def iterate(last: _Tried, given: tuple[Array, Array]) -> tuple[_Tried, Any]:
            key, is_later = given
            draw_key, follow_key, shares_key, key = jax.random.split(key, 4)
            wanted = self._around(draw_key, last, actions)
            follows = is_later & (jax.random.uniform(follow_key, shape[:3]) > _FROM_POLICY)
            # The best sequence so far is always tried again, so no iteration loses it.
            best = last.actions[jnp.arange(batch), last.returns.argmax(1)]
            wanted, follows = wanted.at[:, 0].set(best), follows.at[:, 0].set(is_later)
            each = (
                jnp.repeat(x, draws, 1) for x in (wanted, follows, _stratified(shares_key, shape))
            )
            found = _averaged(model.rollouts(key, root, *each), draws)
            return found, (found.actions[:, :, 0], found.returns)

        zeros = jnp.zeros(shape[:2])
        blank = _Tried(
            zeros, jnp.zeros(shape, actions.dtype), jnp.ones(shape[:3], bool), zeros[:, :1]
        )
        key, play_key = jax.random.split(key)
        given = (jax.random.split(key, iterations), jnp.arange(iterations) > 0)
        last, tried = lax.scan(iterate, blank, given)

        weights, first = self._weights(last)[:, :, 0], last.actions[:, :, 0]
        value, lanes = (weights * last.returns).sum(1), jnp.arange(batch)
        drawn = first[lanes, jax.random.categorical(play_key, jnp.log(weights))]
        if not actions.num_discrete:
            best = first[lanes, weights.argmax(1)]
            if isinstance(actions, Box):
                best = actions.from_features(
                    jnp.einsum("bn,bnd->bd", weights, actions.features(first))
                )
            calls = jnp.full(weights.shape, horizon * iterations * draws)
            action = jnp.where(model.training, drawn, best)
            return Plan(action, weights, value, first, calls, last.returns)
        policy = jnp.einsum("bn,bna->ba", weights, actions.features(first))
        starts = actions.features(tried[0])
        times = starts.sum((0, 2))
        q = jnp.einsum("ibn,ibna->ba", tried[1], starts) / jnp.maximum(times, 1)
        # A learned model's best return may be an error of it. A certain simulator's is real, and
        # the move that starts most such sequences leaves the most room for later ones.
        is_exact = root.logits is None and not is_random
        is_best = last.returns == last.returns.max(1, keepdims=True)
        votes = (is_best[..., None] * actions.features(first)).sum(1) if is_exact else policy
        action = jnp.where(model.training, drawn, votes.argmax(1))
        return Plan(action, policy, value, None, (times * horizon * draws).astype(int), q)

    def _weights(self, found: _Tried) -> Array:
        """[B, N, H] They sum to 1 over N."""
        gaps = found.returns - found.returns.mean(1, keepdims=True)
        # The second term keeps rounding errors from counting as differences.
        spread = gaps.std(1, keepdims=True) + 1e-6 * jnp.abs(found.returns).max(1, keepdims=True)
        scaled = gaps / (self.temperature * spread + 2 * found.error + 1e-30)
        return jax.nn.softmax(scaled[..., None] * found.goes_on, axis=1)

    def _around(self, key: Array, last: _Tried, actions: Any) -> Array:
        """[B, N, H, ...] Draws from a Gaussian, or a categorical, fitted to each step's moves."""
        weights = self._weights(last)
        if isinstance(actions, Box):
            moves, weights = actions.features(last.actions), weights[..., None]
            mean = (weights * moves).sum(1, keepdims=True)
            # Half of the old spread stays, since a few heavy weights understate the new one.
            fitted = jnp.sqrt((weights * (moves - mean) ** 2).sum(1, keepdims=True))
            std = jnp.maximum((fitted + moves.std(1, keepdims=True)) / 2, _LEAST_STD)
            return actions.from_features(mean + std * jax.random.normal(key, moves.shape))
        batch, count, horizon = weights.shape
        logits = jnp.log(weights).swapaxes(1, 2)[:, None]
        chosen = jax.random.categorical(key, logits, shape=(batch, count, horizon))
        return last.actions[jnp.arange(batch)[:, None, None], chosen, jnp.arange(horizon)]


def _averaged(found: Rollouts, draws: int) -> _Tried:
    returns, actions, sides = (x.reshape(len(x), -1, draws, *x.shape[2:]) for x in found)
    variance = returns.var(2).mean(1, keepdims=True) / max(draws - 1, 1)
    return _Tried(returns.mean(2), actions[:, :, 0], (sides != 0).any(2), jnp.sqrt(variance))


def _stratified(key: Array, shape: tuple[int, ...]) -> Array:
    """Uniform numbers [B, N, H, ...]. Those of the first move cover [0, 1) evenly over N."""
    key, order_key = jax.random.split(key)
    shares = jax.random.uniform(key, shape)
    ranks = jax.random.uniform(order_key, shares[:, :, 0].shape).argsort(1)
    return shares.at[:, :, 0].set((ranks + shares[:, :, 0]) / shape[1])
