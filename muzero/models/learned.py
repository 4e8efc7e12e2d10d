"""MuZero's model: it imagines states, and knows neither terminals nor legal moves."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from muzero.core.types import Edge, Leaf, SearchModel


def learned_model(
    dynamics: Callable[[Any, Array], tuple[Any, Array]],
    evaluate: Callable[[Any], tuple[Array, Array]],
    discount: float,
) -> SearchModel:
    """Join (state, action) -> (state, reward) and state -> (logits, value).

    `discount` is γ for one player and −γ for two who alternate.
    """

    def model(key: Array, state: Any, action: Array) -> tuple[Edge, Leaf]:
        state, reward = dynamics(state, action)
        logits, value = evaluate(state)
        edge = Edge(reward, jnp.full_like(reward, discount), jnp.zeros(reward.shape, bool))
        return edge, Leaf(state, logits, value, jnp.ones(logits.shape, bool))

    return model
