"""One step of improvement that stays near the data, after ROSMO (Liu et al., 2022)."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from muzero.networks.network import BoundNetwork, State, over_steps
from muzero.training.targets.lookahead import MOST_ACTIONS
from muzero.training.targets.maker import Improved, TargetMaker, Window
from muzero.training.unroll import action_values

_SAMPLES = 7
# A stored action always counts. Else an action that the data never took, whose Q nothing corrects,
# could take over the policy.
_WEIGHTS = (0.4, 4.0)


@dataclass(frozen=True)
class NearData(TargetMaker):
    """With A = Q − Σ π · Q in units of its spread, the policy's target is

        (1 − cloning) · π · exp(A) / Z  +  cloning · exp(A), within limits, at the stored action.

    The value's target is `share` of Σ π · Q, and the rest of the stored return.
    """

    discount: float
    share: float
    cloning: float
    reads: Collection[str] = ()
    lags = True

    def __call__(self, network: BoundNetwork, key: Array, window: Window) -> Improved:
        legal = window.steps.legal
        given = (window.states, legal, window.steps.action[: len(legal)])
        found = over_steps(lambda _, given: self._improved(network, key, *given), None, given)
        if self.share == 1:
            return found
        returns = window.returns(stopped=window.bootstrap())
        return found._replace(value=self.share * found.value + (1 - self.share) * returns)

    def _improved(
        self, bound: BoundNetwork, key: Array, state: State, legal: Array, stored: Array
    ) -> Improved:
        network, outputs = bound.network, bound.predict(state)[0]
        count, batch = network.actions.num_discrete, len(outputs)
        tried: Any
        if 0 < count <= MOST_ACTIONS:
            tried = jnp.broadcast_to(jnp.arange(count), legal.shape)
            prior, is_stored = jax.nn.softmax(outputs, where=legal), tried == stored[:, None]
        else:
            shares = jax.random.uniform(key, (batch, _SAMPLES, *network.actions.shape))
            drawn = network.distribution.draw(outputs, legal, shares.clip(1e-6, 1 - 1e-6))
            tried = jnp.concatenate([stored[:, None].astype(drawn.dtype), drawn], 1)
            is_stored = jnp.broadcast_to(jnp.arange(1 + _SAMPLES) == 0, tried.shape[:2])
            prior = ~is_stored / _SAMPLES
        q = action_values(network, bound.weights, state, tried, self.discount)
        value = (prior * q).sum(-1)
        gains = q - value[:, None]
        gains /= jnp.sqrt((is_stored * gains**2).sum(-1).mean()) + 1e-6 * jnp.abs(q).max() + 1e-30
        improved = jax.nn.softmax(jnp.log(prior) + gains.clip(-3, 3))
        weight = jnp.exp(gains).clip(*_WEIGHTS)
        policy = (1 - self.cloning) * improved + self.cloning * is_stored * weight
        if not count:
            return Improved(value, policy, tried)
        return Improved(
            value, jnp.zeros(legal.shape).at[jnp.arange(batch)[:, None], tried].add(policy)
        )
