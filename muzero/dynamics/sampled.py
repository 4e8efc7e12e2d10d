"""Sampled MuZero as a wrapper: search sees K slots at each node, filled with drawn actions."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.chance import ChanceModel
from muzero.core.distributions import Distribution
from muzero.core.kernel import random_shares, random_word
from muzero.core.types import Edge, Leaf, SearchModel

DEFAULT_SAMPLES = 16


class Drawn(NamedTuple):
    """The state of a node in a sampled search."""

    state: Any
    actions: Array  # [B, K, ...] what each slot stands for


def in_slot(state: Any, slot: Array) -> Array:
    """[B, ...] The action in each state's slot. Without sampling, a slot is its action."""
    return state.actions[jnp.arange(len(slot)), slot] if isinstance(state, Drawn) else slot


def by_action(state: Drawn, by_slot: Array, count: int) -> Array:
    """[B, K] -> [B, A]: each slot's figure, added to that of the discrete action in it."""
    lanes = jnp.arange(len(by_slot))[:, None]
    return jnp.zeros((len(by_slot), count), by_slot.dtype).at[lanes, state.actions].add(by_slot)


@dataclass(frozen=True)
class Sampling:
    """Draws K actions with replacement from β ∝ π^(1 / temperature), or uniformly with no prior.

    Equal draws share the first of their slots, and the others are illegal. A slot's prior is
    (β̂ / β) · π, where β̂ = draws / K. Without `correction` it is π, which counts the prior twice.
    """

    distribution: Distribution
    count: int
    temperature: float = 1.0
    correction: bool = True
    with_mode: bool = False  # in place of the first draw

    def slots(self, key: Array, leaf: Leaf) -> Leaf:
        policy, words = self.distribution, jax.random.key_data(key)
        shape = (len(leaf.value), self.count, *policy.actions.shape)
        shares = random_shares(random_word(random_word(words[0], 1), words[1]), shape)
        proposal = None if leaf.logits is None else policy.tempered(leaf.logits, self.temperature)
        if proposal is not None:
            actions = policy.draw(proposal, leaf.legal, shares)
            if self.with_mode:
                actions = actions.at[:, 0].set(self._mode(leaf))
        elif policy.actions.num_discrete:
            actions = policy.draw(jnp.zeros(leaf.legal.shape), leaf.legal, shares)
        else:
            actions = policy.actions.spread_legal(shares, leaf.legal[:, None])

        flat = actions.reshape(*shape[:2], -1)
        same = (flat[:, :, None] == flat[:, None]).all(-1)
        is_first = ~jnp.tril(same, -1).any(-1)
        logits = None
        if proposal is not None:
            logits = jnp.log(same.sum(-1, float))
            if not self.correction:
                logits = policy.log_prob(leaf.logits, actions)
            elif self.temperature != 1:
                logits += policy.log_prob(leaf.logits, actions) - policy.log_prob(proposal, actions)
        return Leaf(Drawn(leaf.state, actions), logits, leaf.value, is_first)

    def _mode(self, leaf: Leaf) -> Array:
        policy = self.distribution
        if policy.actions.num_discrete:
            return policy.mode(jnp.where(leaf.legal, leaf.logits, -jnp.inf))
        return policy.mode(policy.masked(leaf.logits, leaf.legal))

    def wrap(self, model: SearchModel) -> SearchModel:
        step: Any = model.step if isinstance(model, ChanceModel) else model

        def sampled(key: Array, drawn: Drawn, slot: Array, *draws: Array) -> tuple[Edge, Leaf]:
            edge, leaf = step(key, drawn.state, in_slot(drawn, slot), *draws)
            return edge, self.slots(key, leaf)

        if not isinstance(model, ChanceModel):
            return sampled
        label = model.label
        of_slot = label and (
            lambda drawn, slot, draw: label(drawn.state, drawn.actions[slot], draw)
        )
        return model._replace(step=sampled, label=of_slot)
