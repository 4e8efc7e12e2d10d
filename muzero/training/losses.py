"""The loss: a weighted sum of named terms, each a function of the unroll."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from muzero.training.settings import LearnSettings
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


def value_loss(unroll: Unroll) -> Array:
    """The cross-entropy with the two-hot target."""
    wanted = unroll.support.encode(unroll.targets.value)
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


def built_in_losses(settings: LearnSettings, has_dynamics: bool) -> list[Loss]:
    terms = [Loss("policy", policy_loss), Loss("value", value_loss, settings.value_weight)]
    if has_dynamics:
        terms.append(Loss("reward", reward_loss, settings.reward_weight))
        terms.append(Loss("consistency", consistency_loss, settings.consistency_weight))
        if settings.reconstruction_weight:
            terms.append(Loss("reconstruction", Reconstruction(), settings.reconstruction_weight))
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
    """The entropy of the policy at real positions, and KL(the search's policy ‖ it)."""
    outputs, wanted = unroll.policy_outputs[0], jnp.maximum(unroll.targets.policy[0], 0)
    if unroll.targets.candidates is None:
        log_probs = jax.nn.log_softmax(outputs)
    else:
        drawn = unroll.distribution.log_prob(outputs, unroll.targets.candidates[0])
        log_probs = jax.nn.log_softmax(drawn)
    gaps = jnp.where(wanted > 0, wanted * (jnp.log(wanted) - log_probs), 0)
    return {
        "policy_entropy": unroll.distribution.entropy(outputs).mean(),
        "policy_kl": gaps.sum(-1).mean(),
    }
