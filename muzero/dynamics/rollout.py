"""Valuing a state by playing on from it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core import turns
from muzero.core.env import Env, actions_of, offers
from muzero.core.kernel import map_lanes, random_shares, random_word
from muzero.dynamics.simulator import Evaluator, step_key
from muzero.envs.host.copied import CopiedEnv


def no_return(env: Env, *batch: int) -> Array:
    return jnp.zeros((*batch, env.num_players) if turns.seats(env) else batch)


def random_rollout(env: Env, state: Any, seed: Array, horizon: int, gamma: float) -> Array:
    """Σ (Π γ·d) · r over at most `horizon` random legal moves. By seat, it starts with seat 0."""
    if offers(env, "playout") and horizon >= env.max_steps and gamma == 1:
        return jnp.asarray(env.playout(state, seed), float)
    if isinstance(env, CopiedEnv):
        return env.rollout(state, seed, horizon, gamma)
    actions = actions_of(env)

    def pick(state: Any, time: Array) -> Array:
        if not actions.num_discrete:
            return actions.spread(random_shares(random_word(seed, time), actions.shape))
        words = random_word(seed, time * actions.num_discrete + jnp.arange(actions.num_discrete))
        draws = (words >> 1).astype(jnp.int32)
        return jnp.argmax(jnp.where(env.legal(state), draws, -1)).astype(jnp.int32)

    def move(walk: tuple[Any, Array, Array, Array]) -> tuple[Any, Array, Array, Array]:
        state, time, weight, total = walk
        state, reward, discount = env.step(state, pick(state, time), step_key(seed, time))
        return (
            state,
            time + 1,
            weight * gamma * jnp.float32(discount),
            total + weight * jnp.asarray(reward, float),
        )

    start = (state, jnp.int32(0), jnp.float32(1), no_return(env))
    return lax.while_loop(lambda walk: (walk[1] < horizon) & (walk[2] != 0), move, start)[3]


def rollout_evaluator(
    env: Env, rollouts: int = 1, horizon: int | None = None, gamma: float = 1.0
) -> Evaluator:
    """The mean of several rollouts. It gives no prior."""

    def mean_return(seed: Array, state: Any, terminal: Array) -> Array:
        def add_one(i: Array, total: Array) -> Array:
            stream = random_word(seed, i + 1)
            return total + random_rollout(env, state, stream, horizon or env.max_steps, gamma)

        mean = (
            lax.fori_loop(0, jnp.where(terminal, 0, rollouts), add_one, no_return(env)) / rollouts
        )
        return turns.rotated(mean, -env.mover(state)) if turns.seats(env) else mean

    return lambda seeds, states, terminal: (None, map_lanes(mean_return, seeds, states, terminal))


def policy_rollout(
    env: Env,
    logits: Callable[[Any], Array],
    seeds: Array,
    states: Any,
    terminal: Array,
    gamma: float,
) -> Array:
    """[B] The return of one episode from each state, with moves drawn from softmax(logits)."""
    actions = jnp.arange(env.num_actions)

    def move(walk: tuple[Any, Array, Array, Array]) -> tuple[Any, Array, Array, Array]:
        states, time, weight, total = walk
        words = random_word(seeds[:, None], time * env.num_actions + actions)
        gumbel = -jnp.log(-jnp.log(((words >> 9) + 0.5) * 2.0**-23))
        scores = jnp.where(jax.vmap(env.legal)(states), logits(states) + gumbel, -jnp.inf)

        def step(state: Any, action: Array, seed: Array) -> Any:
            return env.step(state, action, step_key(seed, time + 1))

        states, reward, discount = map_lanes(
            step, states, scores.argmax(-1).astype(jnp.int32), seeds
        )
        going = weight != 0
        total += jnp.where(going, weight * reward, 0)
        return states, time + 1, jnp.where(going, weight * gamma * discount, 0), total

    start = (states, jnp.int32(0), (~terminal).astype(jnp.float32), jnp.zeros(terminal.shape))
    return lax.while_loop(lambda walk: (walk[1] < env.max_steps) & walk[2].any(), move, start)[3]
