"""Targets that never age: each update looks one step ahead from its positions, in the model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.networks.network import Network, State, Weights

MOST_ACTIONS = 16


class Improved(NamedTuple):
    """What one step of lookahead makes of B positions."""

    value: Array  # [B]
    policy: Array  # [B, A]; or [B, K], over `candidates`
    candidates: Any = None  # [B, K, D] where actions are vectors


def action_values(
    network: Network, weights: Weights, state: State, actions: Array, discount: float
) -> Array:
    """[B, K] Q(s, a) = r + d · v(g(s, a)), for K actions at each state.

    `discount` is γ, negative for two players. A learned discount decides the sign itself.
    With chance, Q is the afterstate's value.
    """
    batch, count = actions.shape[:2]
    repeated = jax.tree.map(lambda x: jnp.repeat(x, count, 0), state)
    flat = actions.reshape(batch * count, *actions.shape[2:])
    reached, reward = network.state_and_reward(weights, repeated, flat)
    if network.chance:
        expected = network.support_of(weights).decode(reached.step["afterstate"])
        return expected.reshape(batch, count)
    d: Any = discount
    if network.learns_discount:
        d = abs(discount) * network.expected_discount(reached)
    return (reward + d * network.policy_and_value(weights, reached)[1]).reshape(batch, count)


def soft_greedy(q: Array, counted: Array, temperature: float) -> Array:
    """[B, K] softmax(Q / (τ · σ)), where σ is the batch's mean gap to each row's best Q.

    One σ for all rows leaves the policy wide where the action hardly matters.
    """
    gaps = jnp.where(counted, q.max(-1, keepdims=True, where=counted, initial=-jnp.inf) - q, 0)
    usual = gaps.sum() / jnp.maximum((gaps > 0).sum(), 1)
    # XLA may round Q differently at each use. Where all Q are equal, that noise would overflow.
    rounding = 1e-6 * jnp.abs(q).max(where=counted, initial=1e-24)
    return jax.nn.softmax(-gaps / jnp.maximum(temperature * usual, rounding), where=counted)


@dataclass(frozen=True)
class Lookahead:
    """π′ = `soft_greedy` of Q, and the value Σ π′ · Q."""

    discount: float
    temperature: float
    samples: int  # vectors drawn from the policy

    def __call__(
        self, network: Network, weights: Weights, key: Array, state: State, legal: Array
    ) -> Improved:
        outputs, listed = network.predict(weights, state)[0], network.actions.num_discrete
        batch = len(outputs)
        if not listed:
            shares = jax.random.uniform(key, (batch, self.samples, *network.actions.shape))
            actions = network.distribution.draw(outputs, legal, shares.clip(1e-6, 1 - 1e-6))
            counted = jnp.ones(actions.shape[:2], bool)
        elif listed <= MOST_ACTIONS:
            actions, counted = jnp.broadcast_to(jnp.arange(listed), legal.shape), legal
        else:
            # Gumbel top-k draws from the policy without replacement.
            scores = jnp.where(legal, outputs + jax.random.gumbel(key, legal.shape), -jnp.inf)
            actions = lax.top_k(scores, MOST_ACTIONS)[1]
            counted = jnp.take_along_axis(legal, actions, -1)
        q = action_values(network, weights, state, actions, self.discount)
        policy = soft_greedy(q, counted, self.temperature)
        value = (policy * q).sum(-1)
        if not listed:
            return Improved(value, policy, actions)
        rows = jnp.arange(batch)[:, None]
        return Improved(value, jnp.zeros(legal.shape).at[rows, actions].set(policy))
