"""The loss: a weighted sum of named terms, each a function of the unroll."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from muzero.core.turns import DISCOUNTS
from muzero.networks.network import Network
from muzero.training.settings.learn import LearnSettings
from muzero.training.unroll import Unroll


class Loss(NamedTuple):
    """One term. The metrics show it as `NAME_loss`, before its weight."""

    name: str
    function: Callable[[Unroll], Array]
    """unroll -> []. A Flax module will do too, and its parameters are trained with the rest."""
    weight: float = 1.0


def policy_loss(unroll: Unroll) -> Array:
    """−Σ π · ln p, over all actions or over those drawn."""
    targets = unroll.targets
    if targets.candidates is None:
        return unroll.mean(optax.softmax_cross_entropy(unroll.policy_outputs, targets.policy))
    log_probs = unroll.distribution.log_prob(unroll.policy_outputs, targets.candidates)
    return unroll.mean(-(targets.policy * log_probs).sum(-1))


def actor_loss(unroll: Unroll, entropy_weight: float) -> Array:
    """−a · ∇Q / rms(∇Q) + α · ln π(a), for an action a drawn from the Gaussian policy.

    Dividing by the batch's slope frees α from the size of the rewards. The policy's spread then
    settles near α, in units of half the action's range. α falls with the learning rate.
    """
    assert unroll.q is not None
    policy, outputs, q = unroll.distribution, unroll.policy_outputs[0], unroll.q
    shape = (len(outputs), 1, *policy.actions.shape)
    shares = jax.random.uniform(unroll.key, shape, minval=1e-6, maxval=1 - 1e-6)
    actions = policy.draw(outputs, unroll.targets.legal[0], shares)
    features = policy.actions.features(actions)
    slope = jax.grad(lambda x: q(policy.actions.from_features(x)).sum())(
        lax.stop_gradient(features)
    )
    slope /= jnp.abs(slope).max() + 1e-30  # First, lest the squares underflow.
    slope /= jnp.sqrt((slope**2).mean() + 1e-12)
    alpha = entropy_weight * unroll.schedule
    losses = alpha * policy.log_prob(outputs, actions) - (slope * features).sum(-1)
    return (losses[:, 0] * (1 if unroll.importance is None else unroll.importance)).mean()


def value_loss(unroll: Unroll) -> Array:
    """The cross-entropy with the two-hot target. An ensemble's members count equally."""
    wanted = unroll.support.encode(unroll.targets.value)
    if unroll.value_logits.ndim > wanted.ndim:
        losses = -(wanted[:, :, None] * jax.nn.log_softmax(unroll.value_logits)).sum(-1).mean(-1)
    else:
        losses = optax.softmax_cross_entropy(unroll.value_logits, wanted)
    return unroll.mean(losses, unroll.targets.value_known)


def reward_loss(unroll: Unroll) -> Array:
    wanted = unroll.support.encode(unroll.targets.reward)
    losses = optax.softmax_cross_entropy(unroll.reward_logits, wanted)
    return unroll.mean(losses, unroll.targets.reward_known)


def consistency_loss(unroll: Unroll) -> Array:
    """The mean squared distance from each imagined state to the real one."""
    return unroll.mean(((unroll.embedding[1:] - unroll.real_embedding) ** 2).mean(-1))


class Reconstruction(nn.Module):
    """The mean squared error of the observation, as read linearly off each state."""

    @nn.compact
    def __call__(self, unroll: Unroll) -> Array:
        seen = unroll.observation.reshape(*unroll.observation.shape[:2], -1)
        decoded = nn.Dense(seen.shape[-1], name="decoder")(unroll.embedding)
        return unroll.mean(((decoded - seen) ** 2).mean(-1))


def discount_loss(unroll: Unroll) -> Array:
    """The cross-entropy over what comes next: whose move, or the end."""
    targets, logits = unroll.targets, unroll.extras["discount"]
    if targets.passes is None:
        wanted = jnp.sign(targets.discount)[..., None] == jnp.array(DISCOUNTS)
    else:
        players = logits.shape[-1] - 1
        wanted = jax.nn.one_hot(jnp.where(targets.discount, targets.passes, players), players + 1)
    losses = optax.softmax_cross_entropy(logits, wanted.astype(float))
    return unroll.mean(losses, targets.in_episode[:-1])


def legality_loss(unroll: Unroll) -> Array:
    """The binary cross-entropy, averaged over the actions."""
    wanted = unroll.targets.legal.astype(float)
    return unroll.mean(
        optax.sigmoid_binary_cross_entropy(unroll.extras["legality"], wanted).mean(-1)
    )


def _seen_through(unroll: Unroll) -> Array:
    """[K, B] The steps of which the end is known: the next observation, or that there is none."""
    targets = unroll.targets
    return targets.in_episode[1:] | (targets.in_episode[:-1] & (targets.discount == 0))


def _divergence(posterior: Array, prior: Array) -> Array:
    return optax.losses.kl_divergence_with_log_targets(
        jax.nn.log_softmax(prior), jax.nn.log_softmax(posterior)
    )


def chance_loss(unroll: Unroll) -> Array:
    """KL(the encoder's codes ‖ σ), which moves σ alone."""
    posterior = lax.stop_gradient(unroll.extras["code"])
    return unroll.mean(_divergence(posterior, unroll.extras["chance"]), _seen_through(unroll))


def commitment_loss(unroll: Unroll) -> Array:
    """The same divergence, which moves the encoder alone: codes should say only what is needed."""
    prior = lax.stop_gradient(unroll.extras["chance"])
    return unroll.mean(_divergence(unroll.extras["code"], prior), _seen_through(unroll))


def diversity_loss(unroll: Unroll) -> Array:
    """KL(uniform ‖ the encoder's codes, averaged over the batch), which revives unused codes."""
    codes = unroll.extras["code"].reshape(-1, unroll.extras["code"].shape[-1])
    used = jax.nn.logsumexp(jax.nn.log_softmax(codes), 0)
    return _divergence(jnp.zeros_like(used), used)


def foresight_loss(unroll: Unroll) -> Array:
    """The afterstate's squared distance from the next state.

    The afterstate then explains what the action did, so the code need only explain the randomness.
    """
    return unroll.mean(unroll.extras["unforeseen"][..., 0])


def afterstate_loss(unroll: Unroll) -> Array:
    """The afterstate's value learns the return that followed the action."""
    wanted = unroll.support.encode(unroll.targets.action_value)
    losses = optax.softmax_cross_entropy(unroll.extras["afterstate"], wanted)
    return unroll.mean(losses, _seen_through(unroll))


def built_in_losses(
    settings: LearnSettings, network: Network, policy: Callable[[Unroll], Array]
) -> list[Loss]:
    terms = [
        Loss("policy", policy, settings.policy_weight),
        Loss("value", value_loss, settings.value_weight),
    ]
    if network.has_dynamics:
        terms.append(Loss("reward", reward_loss, settings.reward_weight))
        terms.append(Loss("consistency", consistency_loss, settings.consistency_weight))
        if settings.reconstruction_weight:
            terms.append(Loss("reconstruction", Reconstruction(), settings.reconstruction_weight))
    if network.learns_discount:
        terms.append(Loss("discount", discount_loss, settings.discount_weight))
    if network.learns_legality:
        terms.append(Loss("legality", legality_loss, settings.legality_weight))
    if network.chance:
        terms.append(Loss("chance", chance_loss, settings.chance_weight))
        terms.append(Loss("commitment", commitment_loss, settings.commitment_weight))
        terms.append(Loss("afterstate", afterstate_loss, settings.afterstate_weight))
        terms.append(Loss("foresight", foresight_loss, settings.foresight_weight))
        terms.append(Loss("diversity", diversity_loss, settings.diversity_weight))
    return terms


def with_own(built_in: Sequence[Loss], own: Sequence[Loss]) -> tuple[Loss, ...]:
    """A term with the name of a built-in one takes its place, and the two weights multiply."""
    terms = {term.name: term for term in built_in}
    for term in own:
        weight = terms[term.name].weight if term.name in terms else 1
        terms[term.name] = term._replace(weight=weight * term.weight)
    return tuple(terms.values())


def parameters_of(
    terms: Sequence[Loss], key: Array, unroll: Callable[[], Unroll]
) -> dict[str, Any]:
    """The first parameters of the terms that have any, by name."""
    modules = {t.name: t.function for t in terms if isinstance(t.function, nn.Module)}
    return {
        name: module.init(jax.random.fold_in(key, number), unroll()).get("params", {})
        for number, (name, module) in enumerate(modules.items())
    }


def term_value(term: Loss, parameters: dict[str, Any], unroll: Unroll) -> Any:
    if isinstance(term.function, nn.Module):
        return term.function.apply({"params": parameters[term.name]}, unroll)
    return term.function(unroll)


def policy_metrics(unroll: Unroll) -> dict[str, Array]:
    """The entropy of the policy at real positions, and KL(its target ‖ it)."""
    outputs, wanted = unroll.policy_outputs[0], jnp.maximum(unroll.targets.policy[0], 0)
    if unroll.targets.candidates is None:
        log_probs = jax.nn.log_softmax(outputs)
    else:
        drawn = unroll.distribution.log_prob(outputs, unroll.targets.candidates[0])
        log_probs = jax.nn.log_softmax(drawn)
    metrics = {"policy_entropy": unroll.distribution.entropy(outputs).mean()}
    if wanted.shape[-1] > 1:  # A single candidate leaves nothing to compare.
        gaps = jnp.where(wanted > 0, wanted * (jnp.log(wanted) - log_probs), 0)
        metrics["policy_kl"] = gaps.sum(-1).mean()
    return metrics
