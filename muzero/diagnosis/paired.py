"""A model with the true simulator stepped beside it, to measure its errors or to mend them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.chance import ChanceModel
from muzero.core.distributions import Distribution
from muzero.core.kernel import map_lanes
from muzero.core.types import Edge, Env, Leaf, SearchModel
from muzero.dynamics.simulator import simulator_model

PARTS = ("dynamics", "rewards", "legal", "terminals")
# Where the actions that lead to a node would really have led.
GOING, ENDED, BEYOND, ILLEGAL = range(4)


class Errors(NamedTuple):
    """How far an imagined step is from the real one. Each is [...]."""

    reward: Array
    value: Array  # from the same network's value of the real state
    policy: Array  # from its policy there


class Paired(NamedTuple):
    """A node's state."""

    imagined: Any
    true: Any  # the last real state on the way here
    status: Array  # [B]
    depth: Array  # [B]
    errors: Errors | None


def step_errors(
    policy: Distribution, imagined: tuple[Edge, Leaf], real: tuple[Edge, Leaf]
) -> Errors:
    (edge, leaf), (true_edge, true_leaf) = imagined, real
    return Errors(
        jnp.abs(edge.reward - true_edge.reward),
        jnp.abs(leaf.value - true_leaf.value),
        policy.distance(leaf.logits, true_leaf.logits, true_leaf.legal),
    )


def _choose(condition: Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(condition, a, b), yes, no)


@dataclass(frozen=True)
class Pairing:
    """Takes `parts` from the simulator.

    Below an illegal move there is no truth, and none is used.
    """

    model: SearchModel
    encode: Callable[[Any], Leaf]  # real states, as the model's own network sees them
    env: Env
    parts: tuple[str, ...]
    measured_as: Distribution | None = None  # set to keep each node's errors
    gamma: float = 1.0
    clips: bool = False  # true rewards to their signs, as the model learned them

    def root(self, leaf: Leaf, states: Any) -> Leaf:
        zero, count = jnp.zeros_like(leaf.value), jnp.zeros(leaf.value.shape, jnp.int32)
        errors = Errors(zero, zero, zero) if self.measured_as else None
        return leaf._replace(state=Paired(leaf.state, states, count, count, errors))

    @property
    def _truth(self) -> SearchModel:
        return simulator_model(
            self.env, lambda seeds, *_: (None, jnp.zeros(seeds.shape)), clips=self.clips
        )

    def as_model(self) -> SearchModel:
        """With the simulator's chance nodes, once any part of it is swapped in."""
        truth = self._truth
        if not (self.parts and isinstance(truth, ChanceModel)):
            return self
        label = truth.label
        of_pair = label and (lambda pair, action, draw: label(pair.true, action, draw))
        return ChanceModel(self, truth.outcomes, of_pair)

    def _status(self, before: Paired, action: Array, ends: Array) -> Array:
        status = jnp.where(ends, ENDED, GOING)
        if self.env.num_actions:
            allowed = map_lanes(lambda state, a: self.env.legal(state)[a], before.true, action)
            status = jnp.where(allowed, status, ILLEGAL)
        return jnp.where(before.status == GOING, status, jnp.maximum(before.status, BEYOND))

    def __call__(
        self, key: Array, before: Paired, action: Array, *draws: Array
    ) -> tuple[Edge, Leaf]:
        edge, leaf = self.model(key, before.imagined, action)
        truth: Any = self._truth
        true_edge, reached = (truth.step if draws else truth)(key, before.true, action, *draws)
        status = self._status(before, action, true_edge.terminal)
        going, ended = status == GOING, status == ENDED
        true = _choose(going | ended, reached.state, before.true)
        real, errors = self.encode(true), None
        if self.measured_as:
            errors = step_errors(self.measured_as, (edge, leaf), (true_edge, real))

        if "dynamics" in self.parts:
            # A network is never shown a finished state, so that one stays imagined.
            leaf = _choose(going, real._replace(legal=leaf.legal), leaf)
        if "rewards" in self.parts:
            reward = jnp.where(going | ended, true_edge.reward, 0)
            edge = edge._replace(reward=jnp.where(status == ILLEGAL, edge.reward, reward))
        if "legal" in self.parts and self.env.num_actions:
            leaf = leaf._replace(legal=jnp.where(going[:, None], reached.legal, leaf.legal))
        if "terminals" in self.parts:
            discount = jnp.where(going | ended, self.gamma * true_edge.discount, edge.discount)
            edge = Edge(edge.reward, discount, jnp.where(going, False, edge.terminal | ended))
        edge = edge._replace(odds=true_edge.odds if draws else None, expected=None)
        state = Paired(leaf.state, true, status, before.depth + 1, errors)
        return edge, leaf._replace(state=state)
