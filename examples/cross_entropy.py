"""A planner of one's own: the cross-entropy method (CEM), as in PlaNet, for continuous actions.

muzero train pendulum --set search.planner=py:cross_entropy:cem --set search.simulations=96
muzero eval pretrained/pendulum:planner=py:cross_entropy:cem,simulations=480
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import muzero


def cem(horizon: int = 3, rounds: int = 2, elite_share: float = 0.25) -> Callable[..., muzero.Plan]:
    """Each argument can be set as `user.horizon` and so on."""

    def plan(key: jax.Array, root: Any, model: muzero.PlanningModel) -> muzero.Plan:
        low, high = jnp.array(model.actions.low), jnp.array(model.actions.high)
        count = max(4, model.simulations // (horizon * rounds))
        elites = max(2, int(elite_share * count))
        shape = (len(root.value), count, horizon, len(low))
        mean, std = (low + high) / 2, (high - low) / 2
        for round_key in jax.random.split(key, rounds):
            draw_key, model_key = jax.random.split(round_key)
            sequences = jnp.clip(mean + std * jax.random.normal(draw_key, shape), low, high)
            returns, best = jax.lax.top_k(model.returns(model_key, root, sequences), elites)
            elite = jnp.take_along_axis(sequences, best[:, :, None, None], axis=1)
            mean, std = elite.mean(1, keepdims=True), elite.std(1, keepdims=True)
        # The policy learns the elites' first moves. Training plays one of them, to explore.
        first = elite[:, :, 0]
        return muzero.Plan(
            action=jnp.where(model.training, first[:, 0], first.mean(1)),
            policy=jnp.full(returns.shape, 1 / elites),
            value=returns.mean(1),
            candidates=first,
        )

    return plan
