"""Gumbel search: sequential halving at the root, and the improved policy below it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.kernel import read
from muzero.core.types import Leaf
from muzero.search import rowwise
from muzero.search.rules import qscale
from muzero.search.rules.rule import Rule
from muzero.search.tree import Node, mask_logits


class Noise(NamedTuple):
    gumbel: Array  # [B, A]
    schedule: Array  # [B, S] visits that the action chosen in each simulation must have so far
    earlier: Any = None  # [B, A] visits from before this search, which the schedule does not count


def halving_schedule(considered: int, simulations: int) -> list[int]:
    """For each simulation, how often its root action has been visited before.

    A phase gives each survivor max(1, ⌊n / (⌈log₂ m⌉ · survivors)⌋) visits, then halves them.
    """
    if considered <= 1:
        return list(range(simulations))
    phases = (considered - 1).bit_length()
    schedule: list[int] = []
    survivors, rounds = considered, 0
    while len(schedule) < simulations:
        for _ in range(max(1, simulations // (phases * survivors))):
            schedule += [rounds] * survivors
            rounds += 1
        survivors = max(2, survivors // 2)
    return schedule[:simulations]


def improved_policy(node: Node, scale: qscale.QScale) -> Array:
    """[A] π′ = softmax(logits + σ(completed Q))."""
    return jax.nn.softmax(mask_logits(node.logits + scale(node), node.legal))


def _counted(root: Node, noise: Noise) -> Array:
    return root.child_visits if noise.earlier is None else root.child_visits - noise.earlier


@dataclass(frozen=True)
class Gumbel(Rule):
    """With π′ = softmax(logits + σ(completed Q)) and g ~ Gumbel(0, gumbel_scale):

    the root follows the best g + logits + σ(Q) among the actions that the schedule allows, and
    other nodes the best π′(a) − N(a) / (1 + ΣN). π′ at the root is the policy to learn.
    """

    considered: int = 16
    gumbel_scale: Any = 0.0
    scale: qscale.QScale = qscale.completed

    def start(self, key: Array, root: Leaf, simulations: int) -> tuple[Leaf, Noise]:
        logits = root.logits.astype(float)
        gumbel = jnp.zeros_like(logits)
        if not (isinstance(self.gumbel_scale, int | float) and self.gumbel_scale == 0):
            gumbel = self.gumbel_scale * jax.random.gumbel(jax.random.split(key)[1], logits.shape)
        most = min(self.considered, logits.shape[1])
        table = np.array([halving_schedule(m, simulations) for m in range(most + 1)], np.int32)
        return root, Noise(gumbel, jnp.asarray(table)[jnp.minimum(root.legal.sum(-1), most)])

    def resume(self, noise: Noise, visits: Array) -> Noise:
        return noise._replace(earlier=visits)

    def score(self, node: Node, noise: Noise) -> Array:
        logits = node.logits + self.scale(node)
        odds = jnp.exp(logits - rowwise.highest(logits))
        return odds * (1 / rowwise.total(odds)) - node.child_visits * (1 / node.visits)

    def score_root(self, node: Node, noise: Noise) -> Array:
        done = node.visits - 1 if noise.earlier is None else rowwise.total(_counted(node, noise))
        return self._score_among(node, noise, read(noise.schedule, done))

    def _score_among(self, root: Node, noise: Noise, visits: Array) -> Array:
        # The floor keeps a legal action of prior 0 above those that the schedule excludes.
        score = jnp.maximum(noise.gumbel + root.logits + self.scale(root), -1e9)
        return jnp.where(root.legal & (_counted(root, noise) == visits), score, -jnp.inf)

    def decide(self, root: Node, noise: Noise) -> tuple[Array, Array]:
        action = jnp.argmax(self._score_among(root, noise, _counted(root, noise).max()))
        return action.astype(jnp.int32), improved_policy(root, self.scale)
