"""A model with the true simulator stepped beside it, to measure its errors or to mend them."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.chance import ChanceModel, wide_hash
from muzero.core.distributions import Distribution
from muzero.core.env import Env
from muzero.core.kernel import map_lanes
from muzero.core.types import Edge, Identity, Leaf, Position, SearchModel
from muzero.dynamics.networked import Dynamics
from muzero.dynamics.simulator import simulator_identity, simulator_model
from muzero.networks.network import Network, Weights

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
class PairedDynamics:
    """Takes from the simulator what `truth` names. Below an illegal move there is none to take."""

    inner: Dynamics
    simulator: Env  # with the policy's history
    truth: str  # one of PARTS, "all" or "none"
    gamma: float
    clips: bool  # true rewards to their signs, as the model learned them
    measures: bool = False  # keep each node's errors

    @property
    def network(self) -> Network:
        return self.inner.network

    @property
    def parts(self) -> list[str]:
        return [part for part in PARTS if self.truth in (part, "all")]

    @property
    def identity(self) -> Identity | None:
        imagined, real = self.inner.identity, simulator_identity(self.simulator)
        if "dynamics" in self.parts:
            return lambda pair: jax.vmap(wide_hash)((real(pair.true), pair.status))
        if imagined is None:
            return None
        return lambda pair: jax.vmap(wide_hash)((imagined(pair.imagined), real(pair.true)))

    def leaf(self, weights: Weights, positions: Position) -> Leaf:
        leaf = self.inner.leaf(weights, positions)
        zero, count = jnp.zeros_like(leaf.value), jnp.zeros(leaf.value.shape, jnp.int32)
        errors = Errors(zero, zero, zero) if self.measures else None
        return leaf._replace(state=Paired(leaf.state, positions.state, count, count, errors))

    def model(self, weights: Weights) -> SearchModel:
        """With the simulator's chance nodes, once any part of it is swapped in."""
        truth = simulator_model(
            self.simulator, lambda seeds, *_: (None, jnp.zeros(seeds.shape)), clips=self.clips
        )
        step = partial(self._step, self.network.prepare(weights), self.inner.model(weights), truth)
        if not (self.parts and isinstance(truth, ChanceModel)):
            return step
        label = truth.label
        of_pair = label and (lambda pair, action, draw: label(pair.true, action, draw))
        return ChanceModel(step, truth.outcomes, of_pair)

    def _real(self, weights: Weights, states: Any) -> Leaf:
        """Real states, as the model's own network sees them."""
        env = self.simulator
        seen = jax.vmap(env.observe)(states).astype(jnp.float32)
        return self.inner.leaf(weights, Position(states, seen, jax.vmap(env.legal)(states)))

    def _status(self, before: Paired, action: Array, ends: Array) -> Array:
        env, status = self.simulator, jnp.where(ends, ENDED, GOING)
        if env.num_actions:
            allowed = map_lanes(lambda state, a: env.legal(state)[a], before.true, action)
            status = jnp.where(allowed, status, ILLEGAL)
        return jnp.where(before.status == GOING, status, jnp.maximum(before.status, BEYOND))

    def _step(self, weights: Weights, model: SearchModel, truth: Any, *given: Any) -> Any:
        key, before, action, *draws = given
        edge, leaf = model(key, before.imagined, action)
        true_edge, reached = (truth.step if draws else truth)(key, before.true, action, *draws)
        status = self._status(before, action, true_edge.terminal)
        going, ended = status == GOING, status == ENDED
        true = _choose(going | ended, reached.state, before.true)
        real, errors = self._real(weights, true), None
        if self.measures:
            errors = step_errors(self.network.distribution, (edge, leaf), (true_edge, real))

        if "dynamics" in self.parts:
            # A network is never shown a finished state, so that one stays imagined.
            leaf = _choose(going, real._replace(legal=leaf.legal), leaf)
        if "rewards" in self.parts:
            reward = jnp.where(going | ended, true_edge.reward, 0)
            edge = edge._replace(reward=jnp.where(status == ILLEGAL, edge.reward, reward))
        if "legal" in self.parts and self.simulator.num_actions:
            leaf = leaf._replace(legal=jnp.where(going[:, None], reached.legal, leaf.legal))
        if "terminals" in self.parts:
            discount = jnp.where(going | ended, self.gamma * true_edge.discount, edge.discount)
            edge = Edge(edge.reward, discount, jnp.where(going, False, edge.terminal | ended))
        edge = edge._replace(odds=true_edge.odds if draws else None, expected=None)
        state = Paired(leaf.state, true, status, before.depth + 1, errors)
        return edge, leaf._replace(state=state)
