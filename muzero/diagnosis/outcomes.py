"""A Stochastic MuZero's distribution of outcomes, beside the true one."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.env import Env, count_outcomes
from muzero.core.types import Task
from muzero.diagnosis.model_errors import Play, Row, evenly
from muzero.networks.network import Weights
from muzero.networks.transitions import expected_discount
from muzero.planners.policy import SearchPolicy

_MOVES = 64
_SAMPLES = 256  # of a step whose outcomes are not listed
_SHOWN = 4


def _real(env: Env, state: Any, action: Array) -> tuple[Array, Any]:
    if count := count_outcomes(env):
        steps = jax.vmap(partial(env.step_with_outcome, state, action))(jnp.arange(count))
        return env.outcome_probabilities(state, action), steps
    keys = jax.random.split(jax.random.key(0), _SAMPLES)
    return jnp.full(_SAMPLES, 1 / _SAMPLES), jax.vmap(partial(env.step, state, action))(keys)


class Matched(NamedTuple):
    """The real outcomes of a move, and the model's codes for it."""

    steps: Any  # [outcomes]
    odds: Array  # [outcomes]
    first: Array  # [outcomes] the first one that looks the same
    sigma: Array  # [codes]
    of_code: Array  # [codes] the outcome that it imagines best


@partial(jax.jit, static_argnums=(0, 1))
def matched(policy: SearchPolicy, env: Env, weights: Weights, state: Any, action: Array) -> Matched:
    network, (odds, steps) = policy.network, _real(env, state, action)
    real = network.represent(weights, jax.vmap(env.observe)(steps.state))
    goes_on = (steps.discount != 0)[:, None]
    scale = jnp.maximum(jnp.abs(steps.reward).max(), 1)

    def nearest(embedding: Array, reward: Array, discount: Array | None) -> Array:
        gaps = (goes_on * (network.embedding(weights, real) - embedding) ** 2).mean(-1)
        gaps += ((steps.reward - reward) / scale) ** 2
        # Without a learned discount an end shows only in its reward, so it starts at a distance.
        gaps += 0.5 * ~goes_on[:, 0] if discount is None else (steps.discount - discount) ** 2
        return jnp.where(odds > 0, gaps, jnp.inf).argmin()

    start = network.represent(weights, env.observe(state)[None])
    sigma = jax.nn.softmax(network.dynamics(weights, start, action[None])[0].step["chance"][0])
    # The draw in the middle of each code's share picks that code.
    draws = ((jnp.cumsum(sigma) - sigma / 2).clip(0, 1 - 2**-24) * 2**24).astype(jnp.uint32) << 8
    starts, actions = jax.tree.map(lambda x: jnp.repeat(x, len(draws), 0), (start, action[None]))
    after, reward = network.state_and_reward(weights, starts, actions, draws)
    discount = expected_discount(after) if network.learns_discount else None
    imagined = jax.vmap(nearest)(network.embedding(weights, after), reward, discount)
    same = jax.vmap(nearest)(network.embedding(weights, real), steps.reward, steps.discount)
    return Matched(steps, odds, same, sigma, imagined)


def outcome_distributions(
    task: Task, policy: SearchPolicy, weights: Weights, play: Play
) -> Row | None:
    """Each code counts for the real outcome whose state, reward and discount it imagines best.

    The examples go from the best to the worst. None if no move of `play` was random.
    """
    assert task.simulator is not None
    env, found = policy.history.wrap(task.simulator), []
    for i in evenly(len(play.before), _MOVES):
        state = policy.history.recalled(play.before[i]).state
        steps, odds, first, sigma, of_code = jax.device_get(
            matched(policy, env, weights, state, play.action[i])
        )
        true, learned = np.bincount(first, odds, len(odds)), np.bincount(of_code, sigma, len(odds))
        if np.count_nonzero(true) > 1:
            found.append((float(np.abs(true - learned).sum() / 2), int(i), true, learned, steps))
    if not found:
        return None

    def example(distance: float, i: int, true: Any, learned: Any, steps: Any) -> Row:
        def described(j: int) -> str:
            assert task.simulator is not None
            if steps.discount[j] == 0:
                return f"The end, with reward {steps.reward[j]:g}"
            state = jax.tree.map(lambda x: x[j], steps.state)
            return task.simulator.render(state.inner if policy.history.is_kept else state)

        assert task.simulator is not None
        return {
            "state": task.simulator.render(play.before[i].state),
            "action": task.action_name(play.action[i]),
            "distance": distance,
            "outcomes": [
                {"outcome": described(j), "true": float(true[j]), "learned": float(learned[j])}
                for j in np.flatnonzero(true + learned)[:32]
            ],
        }

    found.sort(key=lambda row: row[:2])
    return {
        "moves": len(found),
        "distance": float(np.mean([row[0] for row in found])),
        "examples": [example(*found[i]) for i in evenly(len(found), _SHOWN)],
    }
