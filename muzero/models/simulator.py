"""The true simulator as a model."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.kernel import map_lanes, random_word
from muzero.core.types import Edge, Env, Leaf, SearchModel

# (uint32 seeds [B], states, terminal [B]) -> (logits [B, A] or None, value [B])
Evaluator = Callable[[Array, Any, Array], tuple[Array | None, Array]]


def step_key(seed: Array, counter: Any) -> Array:
    """A key for `Env.step`, at no cost where the environment ignores it."""
    return jax.random.wrap_key_data(jnp.stack([seed, jnp.asarray(counter).astype(jnp.uint32)]))


def simulator_model(env: Env, evaluate: Evaluator, gamma: float = 1.0) -> SearchModel:
    def step(state: Any, action: Array, seed: Array) -> tuple[Edge, Any, Array]:
        state, reward, discount = env.step(state, action, step_key(seed, 0))
        edge = Edge(jnp.float32(reward), gamma * jnp.float32(discount), jnp.equal(discount, 0))
        return edge, state, env.legal(state)

    def model(key: Array, states: Any, actions: Array) -> tuple[Edge, Leaf]:
        words = jax.random.key_data(key)
        seeds = random_word(words[0] ^ words[1], jnp.arange(actions.shape[0]))
        edge, states, legal = map_lanes(step, states, actions, seeds)
        return edge, Leaf(states, *evaluate(seeds, states, edge.terminal), legal)

    return model
