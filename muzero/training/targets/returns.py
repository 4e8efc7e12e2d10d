"""From a window of K + n + 1 stored steps to what the K-step unroll should predict."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from muzero.core import turns
from muzero.core.actions import Actions
from muzero.training.replay.ring import Record
from muzero.training.unroll import Targets

ValueTarget = Callable[[Array, Array, Array], Array]
"""(rewards, discounts, values), each [n, B] -> [B] the value target of the first position.

Row i is the i-th step from there, with its signed discount, γ included, and the value of the state
that it reached. Wherever a return must stop, the discount is 0 and the reward holds the bootstrap.
"""


def lambda_return(rewards: Array, discounts: Array, values: Array, lam: float = 1.0) -> Array:
    """G(t) = r + d · ((1 − λ) · v(t+1) + λ · G(t+1)), from G(n) = v(n)."""

    def earlier(gain: Array, step: tuple[Array, Array, Array]) -> tuple[Array, None]:
        reward, discount, value = step
        return turns.backed_up(reward, discount, (1 - lam) * value + lam * gain), None

    return lax.scan(earlier, values[-1], (rewards, discounts, values), reverse=True)[0]


def value_targets(
    target: ValueTarget, steps: Record, values: Array, gamma: float, n: int, horizon: Any = None
) -> Array:
    """[W, B] -> [W − n, B]: `target` of the n steps from each position.

    A return stops at a truncation, where it bootstraps from the observation reached, and after
    `horizon` [B] rewards. It also stops before a random move, with the value that search found.
    """
    if steps.passes is not None:
        return _by_seat(
            partial(value_targets, target, gamma=gamma, n=n, horizon=horizon), steps, values
        )
    discounts = gamma * steps.discount[:-1]
    reached = jnp.where(steps.truncated[:-1], steps.next_value[:-1], values[1:])
    one_step = turns.backed_up(steps.reward[:-1], discounts, reached)
    stopped = jnp.where(steps.explored[:-1], steps.value[:-1], one_step)
    rows = np.arange(n)[:, None] + np.arange(len(values) - n)
    stops = (steps.truncated | steps.explored)[rows]
    if horizon is not None:
        stops |= np.arange(1, n + 1)[:, None, None] >= horizon
    windows = (
        jnp.where(stops, stopped[rows], steps.reward[rows]),
        jnp.where(stops, 0, discounts[rows]),
        reached[rows],
    )
    return target(*(x.reshape(n, -1) for x in windows)).reshape(-1, values.shape[1])


def _by_seat(targets: Callable[[Record, Array], Array], steps: Record, values: Array) -> Array:
    """Counted from the window's first mover, each player's return is that of a lone player."""
    later = jnp.cumsum(steps.passes, 0)
    seat = later - steps.passes

    def of_one(reward: Array, value: Array, next_value: Array, values: Array) -> Array:
        own = steps._replace(reward=reward, value=value, next_value=next_value, passes=None)
        return targets(own, values)

    given = (steps.reward, steps.value, steps.next_value, values)
    found = jax.vmap(of_one, 2, 2)(*map(turns.rotated, given, (seat, seat, later, seat)))
    return turns.rotated(found, -seat[: len(found)])


def unroll_targets(
    key: Array, steps: Record, returns: Array, actions: Actions, gamma: float = 1.0
) -> Targets:
    """Past termination the state is absorbing: any action, reward 0, value 0, no policy."""
    steps = jax.tree.map(lambda x: x[: returns.shape[0]], steps)
    terminated = steps.discount == 0

    def after(event: Array) -> Array:
        return jnp.cumsum(event, axis=0) - event > 0

    in_episode = ~after(terminated | steps.truncated)
    absorbed = after(terminated & in_episode)
    known = in_episode | absorbed
    any_action = actions.random(key, in_episode.shape)
    discount = jnp.where(in_episode, gamma * steps.discount, 0)[:-1]
    counts, by_seat = turns.for_each(in_episode, returns), steps.passes is not None
    return Targets(
        action=jnp.where(in_episode.T, steps.action.T, any_action.T).T[:-1],
        reward=jnp.where(counts, steps.reward, 0)[:-1],
        reward_known=known[:-1],
        value=jnp.where(counts, returns, 0),
        value_known=known,
        policy=steps.policy,
        in_episode=in_episode,
        candidates=steps.candidates,
        discount=discount,
        action_value=None if by_seat else turns.backed_up(steps.reward[:-1], discount, returns[1:]),
        legal=steps.legal,
        passes=steps.passes[:-1] if by_seat else None,
    )


def later_moves(steps: Record, actions: int) -> Array:
    """[W, B] -> [2, B, A] Whether the first mover, and the other, play each action in the window.

    Moves after the end of the episode do not count.
    """
    onward = jnp.sign(steps.discount) * ~steps.truncated
    side = jnp.cumprod(jnp.concatenate([jnp.ones_like(onward[:1]), onward[:-1]]), 0)
    played = steps.action[..., None] == jnp.arange(actions)
    return jnp.stack([(played & (side == sign)[..., None]).any(0) for sign in (1, -1)])
