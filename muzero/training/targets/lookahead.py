"""Targets that never age: each update looks one step ahead from its positions, in the model."""

from collections.abc import Collection
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.networks.network import BoundNetwork, Network, State, Weights, over_steps
from muzero.training.losses import actor_loss
from muzero.training.targets.maker import Improved, TargetMaker, Window
from muzero.training.unroll import Unroll, action_values

MOST_ACTIONS = 16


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


@dataclass(frozen=True)
class LookaheadTargets(TargetMaker):
    """The lookahead's policy, and `share` of its value beside the rest of the stored return."""

    lookahead: Lookahead
    share: float
    reads: Collection[str] = ()
    # A lookahead by the newest weights would chase its own errors.
    lags = True

    def __call__(self, network: BoundNetwork, key: Array, window: Window) -> Improved:
        def look(_: None, given: tuple[State, Array]) -> Improved:
            return self.lookahead(network.network, network.weights, key, *given)

        found = over_steps(look, None, (window.states, window.steps.legal))
        if self.share == 1:
            return found
        # Before a random move, a return stops with the bootstrap's value and not the planner's.
        returns = window.returns(stopped=window.bootstrap())
        mixed = self.share * found.value + (1 - self.share) * returns
        explored = window.steps.explored[: len(returns)]
        return found._replace(value=jnp.where(explored, found.value, mixed))


@dataclass(frozen=True, kw_only=True)
class GradientTargets(LookaheadTargets):
    """The policy climbs Q through the model, so the lookahead gives only the value."""

    entropy_weight: float

    def policy_loss(self, unroll: Unroll) -> Array:
        return actor_loss(unroll, self.entropy_weight)
