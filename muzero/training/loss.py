"""The loss of the K-step unroll."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from muzero.networks.network import Network, Weights
from muzero.training.settings import LearnSettings
from muzero.training.targets import Targets


class Batch(NamedTuple):
    """Axis 1 of every field is the batch."""

    observation: Array  # [1, B, ...] where the unroll starts
    encoded: Array  # [K, B, latent] the real observations that follow, encoded
    targets: Targets


def unroll_loss(
    network: Network, settings: LearnSettings, weights: Weights, batch: Batch
) -> tuple[Array, dict[str, Array]]:
    """Cross-entropies for policy, value and reward, plus consistency; and each part by name.

    Step 0 has weight 1 and each later step 1 / K. Every part is a plain mean over the batch, so
    that the mean over devices equals the loss of the whole batch.
    """
    targets, support = batch.targets, network.support

    def imagine(state: Array, action: Array) -> tuple[Array, tuple[Array, Array]]:
        state, reward = network.dynamics(weights, state, action)
        # Halving the gradient at each step keeps its total bounded, whatever K is.
        return optax.scale_gradient(state, 0.5), (state, reward)  # type: ignore[return-value]

    first = network.represent(weights, batch.observation)
    _, (imagined, reward_logits) = lax.scan(imagine, first[0], targets.action)
    policy_logits, value_logits = network.predict(weights, jnp.concatenate([first, imagined]))

    def later(losses: Array, counted: Array) -> Array:
        return (losses * counted).mean()

    def every(losses: Array, counted: Array) -> Array:
        return losses[0].mean() + later(losses[1:], counted[1:])

    entropy = optax.softmax_cross_entropy
    parts = {
        "policy_loss": every(entropy(policy_logits, targets.policy), targets.in_episode),
        "value_loss": every(
            entropy(value_logits, support.encode(targets.value)), targets.value_known
        ),
        "reward_loss": later(
            entropy(reward_logits, support.encode(targets.reward)), targets.reward_known
        ),
        "consistency_loss": later(
            ((imagined - batch.encoded) ** 2).mean(-1), targets.in_episode[1:]
        ),
    }
    loss = (
        parts["policy_loss"]
        + settings.value_weight * parts["value_loss"]
        + settings.reward_weight * parts["reward_loss"]
        + settings.consistency_weight * parts["consistency_loss"]
    )
    clipped = support.outside(targets.value[:-1]) | support.outside(targets.reward)
    return loss, {"loss": loss, **parts, "clipped_targets": clipped.mean()}
