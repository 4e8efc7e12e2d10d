"""MuZero's model: it imagines states, and by itself knows neither terminals nor legal moves."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from muzero.core.types import Edge, Leaf


def learned_model(
    dynamics: Callable[..., tuple[Any, Array]],
    evaluate: Callable[[Any], tuple[Array, Array]],
    discount: float,
) -> Callable[..., tuple[Edge, Leaf]]:
    """Join (state, action) -> (state, reward) and state -> (logits, value).

    `discount` is γ for one player and −γ for two who alternate.
    """

    def model(key: Array, state: Any, action: Array, *draws: Array) -> tuple[Edge, Leaf]:
        state, reward = dynamics(state, action, *draws)
        logits, value = evaluate(state)
        edge = Edge(reward, jnp.full_like(reward, discount), jnp.zeros(reward.shape, bool))
        return edge, Leaf(state, logits, value, jnp.ones(logits.shape, bool))

    return model
