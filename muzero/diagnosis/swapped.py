"""A policy whose search has parts of the true simulator swapped in. For diagnosis, not training."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from muzero.core.types import Env, Leaf, Position, SearchModel
from muzero.diagnosis.paired import PARTS, Pairing
from muzero.networks.network import Weights
from muzero.planners.policy import Policy


@dataclass(frozen=True, kw_only=True)
class Swapped(Policy):
    inner: Policy
    env: Env  # with the policy's history
    measures: bool

    @classmethod
    def of(cls, policy: Policy, env: Env, measures: bool = False) -> "Swapped":
        """Swaps in what `search.truth` names.

        With `measures`, each node keeps the model's errors.
        """
        return cls(**vars(policy), inner=policy, env=policy.history.wrap(env), measures=measures)

    @property
    def needs_state(self) -> bool:
        return True

    def _pairing(self, weights: Weights) -> Pairing:
        weights = self.network.prepare(weights)

        def encode(states: Any) -> Leaf:
            seen = jax.vmap(self.env.observe)(states).astype(jnp.float32)
            return self.inner.leaf(
                weights, Position(states, seen, jax.vmap(self.env.legal)(states))
            )

        parts = tuple(part for part in PARTS if self.settings.truth in (part, "all"))
        measured_as = self.network.distribution if self.measures else None
        return Pairing(self.inner.model(weights), encode, self.env, parts, measured_as)

    def leaf(self, weights: Weights, positions: Position) -> Leaf:
        return self._pairing(weights).root(self.inner.leaf(weights, positions), positions.state)

    def model(self, weights: Weights) -> SearchModel:
        return self._pairing(weights)
