"""The true simulator as a model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.chance import ChanceModel, hash_of, lane_seeds, pick, wide_hash
from muzero.core.env import Env, Step, count_outcomes, offers, paid
from muzero.core.kernel import map_lanes
from muzero.core.types import Edge, Identity, Leaf, SearchModel

# (uint32 seeds [B], states, terminal [B]) -> (logits [B, A] or None, value [B])
Evaluator = Callable[[Array, Any, Array], tuple[Array | None, Array]]


def step_key(seed: Array, counter: Any) -> Array:
    """A key for `Env.step`, at no cost where the environment ignores it."""
    return jax.random.wrap_key_data(jnp.stack([seed, jnp.asarray(counter).astype(jnp.uint32)]))


def _drawn_step(
    env: Env, is_listed: bool, state: Any, action: Array, draw: Array
) -> tuple[Step, Any]:
    if not is_listed:
        return env.step(state, action, step_key(draw, 0)), None
    odds = jnp.asarray(env.outcome_probabilities(state, action), float)
    return env.step_with_outcome(state, action, pick(odds, draw)), odds


def simulator_model(
    env: Env, evaluate: Evaluator, gamma: float = 1.0, clips: bool = False
) -> SearchModel:
    """A `ChanceModel` if the environment is random. With `clips`, a reward is only its sign."""
    outcomes = count_outcomes(env)
    drawn_step = partial(_drawn_step, env, outcomes > 0)

    def step(state: Any, action: Array, draw: Array) -> tuple[Edge, Any, Array]:
        found, odds = drawn_step(state, action, draw)
        (reward, passes), discount = paid(env, state, found), jnp.float32(found.discount)
        reward = jnp.sign(reward) if clips else reward
        edge = Edge(reward, gamma * discount, discount == 0, odds, passes=passes)
        return edge, found.state, env.legal(found.state)

    def model(key: Array, states: Any, actions: Array, draws: Any = None) -> tuple[Edge, Leaf]:
        seeds = lane_seeds(key, len(actions))
        edge, states, legal = map_lanes(step, states, actions, seeds if draws is None else draws)
        return edge, Leaf(states, *evaluate(seeds, states, edge.terminal), legal)

    if env.deterministic:
        return model
    if outcomes:
        return ChanceModel(model, outcomes)

    def label(state: Any, action: Array, draw: Array) -> Array:
        step = drawn_step(state, action, draw)[0]
        return hash_of(step._replace(state=env.key(step.state)) if offers(env, "key") else step)

    return ChanceModel(model, label=label)


def simulator_identity(env: Env) -> Identity:
    """By the environment's `key`, or else by a hash of the whole state."""
    return jax.vmap(env.key if offers(env, "key") else wide_hash)
