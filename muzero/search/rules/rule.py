"""What a selection rule is: a score for each action at a node, and a final choice."""

from abc import ABC, abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.kernel import random_word
from muzero.core.types import Leaf
from muzero.search.rules.qscale import TINY
from muzero.search.tree import Node


class Rule(ABC):
    """A selection rule. Only `score` is required; the loop itself rules out illegal actions."""

    training: bool = False
    """Set for you: True while the search plays training episodes. Add noise only then."""

    def start(self, key: Array, root: Leaf, simulations: int) -> tuple[Leaf, Any]:
        """Draw all randomness for a search: the roots, perhaps perturbed, and a pytree of [B, ...].

        The other methods get one root's share of that pytree as `noise`.
        """
        return root, jax.random.bits(key, (len(root.value),), jnp.uint32)

    def resume(self, noise: Any, visits: Array) -> Any:
        """`noise`, for roots whose actions already have `visits` [B, A] from an earlier search."""
        return noise

    @abstractmethod
    def score(self, node: Node, noise: Any) -> Array:
        """[A] The highest-scoring legal action is followed."""

    def score_root(self, node: Node, noise: Any) -> Array:
        return self.score(node, noise)

    def decide(self, root: Node, noise: Any) -> tuple[Array, Array]:
        """The action to play and the policy [A] to learn. By default, by visits."""
        return most_visited(root.child_visits, root.q, root.legal), visit_shares(root)


def most_visited(visits: Array, q: Array, legal: Array) -> Array:
    """The legal action with most visits; of several, the one with the best Q."""
    return jnp.argmax(jnp.where(legal & (visits == visits.max()), q, -jnp.inf)).astype(jnp.int32)


def visit_shares(node: Node) -> Array:
    counts = jnp.where(node.visits > 1, node.child_visits, node.legal)
    return counts / jnp.maximum(counts.sum(), 1)


def draw_by_visits(visits: Array, temperature: Any, gumbel: Array, allowed: Array) -> Array:
    """[..., A] -> [...] In proportion to visits^(1 / temperature), given Gumbel noise."""
    logits = jnp.log(jnp.maximum(visits, TINY))
    logits = (logits - logits.max(-1, keepdims=True)) / jnp.maximum(temperature, TINY)
    return jnp.argmax(jnp.where(allowed, logits + gumbel, -jnp.inf), -1).astype(jnp.int32)


def tie_breaks(node: Node, seed: Array) -> Array:
    """[A] Uniform numbers in [0, 1), fixed for this node."""
    actions = node.legal.shape[0]
    words = random_word(seed, node.index * actions + jnp.arange(actions))
    return (words >> 8).astype(jnp.int32) * 2.0**-24
