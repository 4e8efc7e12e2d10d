"""PUCT, the rule of AlphaZero and MuZero."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.types import Leaf
from muzero.search.rules import qscale
from muzero.search.rules.rule import Rule, draw_by_visits, tie_breaks, visit_shares
from muzero.search.tree import Node, mask_logits


class Noise(NamedTuple):
    seed: Array  # [B] for ties inside the tree
    gumbel: Array  # [B, A] for sampling the move


@dataclass(frozen=True)
class Puct(Rule):
    """score = Q̃ + (c_init + ln((N + c_base + 1) / c_base)) · P · √N / (1 + N(a)).

    The root's prior is (1 − f) · P + f · Dirichlet(α) over its legal actions, and the move is drawn
    in proportion to N(a)^(1 / temperature).
    """

    c_init: Any = 1.25
    c_base: Any = 19652.0
    dirichlet_fraction: Any = 0.0
    dirichlet_alpha: Any = 0.3
    temperature: Any = 0.0
    scale: qscale.QScale = qscale.by_siblings

    def start(self, key: Array, root: Leaf, simulations: int) -> tuple[Leaf, Noise]:
        move_key, dirichlet_key, tie_key = jax.random.split(key, 3)
        batch, actions = root.logits.shape
        prior = jax.nn.softmax(mask_logits(root.logits.astype(float), root.legal))
        fraction = self.dirichlet_fraction
        if not (isinstance(fraction, int | float) and fraction == 0):
            # A Dirichlet draw is a softmax of log-gamma draws, which lets it skip illegal actions.
            draws = jax.random.loggamma(dirichlet_key, self.dirichlet_alpha, (batch, actions))
            noise = jax.nn.softmax(mask_logits(draws, root.legal))
            prior = (1 - fraction) * prior + fraction * noise
        return root._replace(logits=jnp.log(jnp.maximum(prior, qscale.TINY))), Noise(
            jax.random.bits(tie_key, (batch,), jnp.uint32),
            jax.random.gumbel(move_key, (batch, actions)),
        )

    def score(self, node: Node, noise: Noise) -> Array:
        c = self.c_init + jnp.log((node.visits + self.c_base + 1.0) / self.c_base)
        exploration = jnp.sqrt(node.visits) * c * node.prior / (node.child_visits + 1)
        return self.scale(node) + exploration + 1e-7 * tie_breaks(node, noise.seed)

    def decide(self, root: Node, noise: Noise) -> tuple[Array, Array]:
        weights = visit_shares(root)
        return draw_by_visits(weights, self.temperature, noise.gumbel, root.legal), weights
