"""From a window of K + n + 1 stored steps to what the K-step unroll should predict."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core.actions import Actions
from muzero.training.replay import Record


class Targets(NamedTuple):
    """Row k is unroll step k. Rows of `action` and `reward` lead into step k + 1."""

    action: Array  # [K, B, ...]
    reward: Array  # [K, B]
    reward_known: Array  # [K, B]
    value: Array  # [K + 1, B]
    value_known: Array  # [K + 1, B] false after a truncation
    policy: Array  # [K + 1, B, A]
    in_episode: Array  # [K + 1, B] false after either kind of end
    candidates: Any = None  # [K + 1, B, samples, D] what `policy` is over, if not all actions


def lambda_returns(
    steps: Record, values: Array, gamma: float, n: int, lam: float, horizon: Any = None
) -> Array:
    """[W] -> [W − n]: G(t) = r + γ·d·((1 − λ)·v(t+1) + λ·G(t+1)), cut off after n rewards.

    d is the signed discount. A truncated step bootstraps from the observation it reached. What
    follows a random move is left out: that step is worth what search found for it.
    `horizon` [B] cuts each run off sooner than n.
    """

    def lengthen(rewards: Array, returns: Array) -> Array:
        onward = jnp.roll((1 - lam) * values + lam * returns, -1, axis=0)
        onward = jnp.where(steps.truncated, steps.next_value, onward)
        longer = jnp.where(
            steps.explored, steps.value, steps.reward + gamma * steps.discount * onward
        )
        return longer if horizon is None else jnp.where(rewards < horizon, longer, returns)

    # Each pass spoils one more row at the end, where the roll wraps round.
    return lax.fori_loop(0, n, lengthen, values)[:-n]


def unroll_targets(key: Array, steps: Record, returns: Array, actions: Actions) -> Targets:
    """Past termination the state is absorbing: any action, reward 0, value 0, no policy."""
    steps = jax.tree.map(lambda x: x[: returns.shape[0]], steps)
    terminated = steps.discount == 0

    def after(event: Array) -> Array:
        return jnp.cumsum(event, axis=0) - event > 0

    in_episode = ~after(terminated | steps.truncated)
    absorbed = after(terminated & in_episode)
    known = in_episode | absorbed
    any_action = actions.random(key, in_episode.shape)
    return Targets(
        action=jnp.where(in_episode.T, steps.action.T, any_action.T).T[:-1],
        reward=jnp.where(in_episode, steps.reward, 0)[:-1],
        reward_known=known[:-1],
        value=jnp.where(in_episode, returns, 0),
        value_known=known,
        policy=steps.policy,
        in_episode=in_episode,
        candidates=steps.candidates,
    )


def prefix_sums(rewards: Array, phase: Array) -> Array:
    """[K, B] Running sums, which start afresh after the first K − `phase` rewards."""
    afresh = jnp.arange(len(rewards))[:, None] >= len(rewards) - phase
    return jnp.cumsum(rewards, 0) - afresh * jnp.where(afresh, 0, rewards).sum(0)
