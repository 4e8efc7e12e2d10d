"""The loss of the K-step unroll."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from muzero.networks.functions import Latent
from muzero.networks.network import Network, Weights
from muzero.training.settings import LearnSettings
from muzero.training.targets import Targets, prefix_sums


class Batch(NamedTuple):
    """Axis 1 of every field is the batch."""

    observation: Array  # [K + 1, B, ...]
    legal: Array  # [1, B, A] where the unroll starts
    encoded: Array  # [K, B, latent] the real observations that follow, encoded
    targets: Targets
    weight: Any = None  # [B] where positions were not drawn uniformly
    inflated: Any = None  # [1, B] a search's value beyond the support went into the targets


def unroll_loss(
    network: Network, settings: LearnSettings, weights: Weights, batch: Batch
) -> tuple[Array, tuple[dict[str, Array], Array]]:
    """Cross-entropies for policy, value and reward, plus consistency and reconstruction.

    Also returns each part by name, and [B] the error of the first value.

    Step 0 has weight 1 and each later step 1 / K. Every part is a plain mean over the batch, so
    that the mean over devices equals the loss of the whole batch.
    """
    targets, support = batch.targets, network.support

    entropy = optax.softmax_cross_entropy

    def imagine(state: Latent, action: Array) -> tuple[Latent, Any]:
        state, reward = network.dynamics(weights, state, action)
        # Halving the gradient at each step keeps its total bounded, whatever K is.
        vector: Any = optax.scale_gradient(state.vector, 0.5)
        return state._replace(vector=vector), (state, reward)

    def weighted(losses: Array, counted: Array) -> Array:
        return losses * counted if batch.weight is None else losses * counted * batch.weight

    def later(losses: Array, counted: Array) -> Array:
        return weighted(losses, counted).mean(1).sum() / max(len(losses), 1)

    def every(losses: Array, counted: Array) -> Array:
        return weighted(losses[0], counted[0]).mean() + later(losses[1:], counted[1:])

    rewards = targets.reward
    states, parts = network.represent(weights, batch.observation[:1]), {}
    if network.has_dynamics:
        first = jax.tree.map(lambda x: x[0], states)
        if first.prefix is not None:
            # Search starts the sum afresh at imagined states, so training must too. Otherwise the
            # state itself learns to carry the sum, and a reward is counted again after each
            # restart.
            phase = jnp.arange(len(first.vector)) % network.prefix_steps
            first = first._replace(prefix=first.prefix._replace(steps=phase))
            rewards = prefix_sums(rewards, phase)
        _, (imagined, reward_logits) = lax.scan(imagine, first, targets.action)
        states = jax.tree.map(lambda *x: jnp.concatenate(x), states, imagined)
        reward_losses = entropy(reward_logits, support.encode(rewards))
        distances = ((imagined.vector - batch.encoded) ** 2).mean(-1)
        parts["reward_loss"] = later(reward_losses, targets.reward_known)
        parts["consistency_loss"] = later(distances, targets.in_episode[1:])
    if network.has_decoder:
        errors = network.decoding_error(weights, states, batch.observation)
        parts["reconstruction_loss"] = every(errors, targets.in_episode)
    policy_logits, value_logits = network.predict(weights, states)
    if not network.has_dynamics and targets.candidates is None:
        # The simulator masks illegal moves. A learned model has only its prior to avoid them by.
        policy_logits = jnp.where(batch.legal, policy_logits, -1e9)
    value_losses = entropy(value_logits, support.encode(targets.value))
    if targets.candidates is None:
        policy_losses = entropy(policy_logits, targets.policy)
    else:
        log_probs = network.distribution.log_prob(policy_logits, targets.candidates)
        policy_losses = -(targets.policy * log_probs).sum(-1)
    parts["policy_loss"] = every(policy_losses, targets.in_episode)
    parts["value_loss"] = every(value_losses, targets.value_known)
    loss = (
        parts["policy_loss"]
        + settings.value_weight * parts["value_loss"]
        + settings.reward_weight * parts.get("reward_loss", 0)
        + settings.consistency_weight * parts.get("consistency_loss", 0)
        + settings.reconstruction_weight * parts.get("reconstruction_loss", 0)
    )
    clipped = support.outside(jnp.concatenate([targets.value, rewards]))
    if batch.inflated is not None:
        clipped &= ~batch.inflated
    value_errors = jnp.abs(support.decode(value_logits[0]) - targets.value[0])
    return loss, ({"loss": loss, **parts, "clipped_targets": clipped.mean()}, value_errors)
