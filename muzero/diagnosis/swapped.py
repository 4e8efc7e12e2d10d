"""Dynamics with parts of the true simulator swapped in. For diagnosis, not training."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp

from muzero.core.chance import wide_hash
from muzero.core.distributions import Distribution
from muzero.core.types import Env, Identity, Leaf, Position, SearchModel
from muzero.diagnosis.paired import PARTS, Pairing
from muzero.dynamics.networked import Dynamics
from muzero.dynamics.simulator import simulator_identity
from muzero.networks.network import Network, Weights
from muzero.planners.policy import SearchPolicy


@dataclass(frozen=True)
class SwappedDynamics:
    network: Network
    inner: Dynamics
    simulator: Env  # with the policy's history
    parts: tuple[str, ...]
    measured_as: Distribution | None
    gamma: float
    clips: bool

    @property
    def identity(self) -> Identity | None:
        imagined, real = self.inner.identity, simulator_identity(self.simulator)
        if "dynamics" in self.parts:
            return lambda pair: jax.vmap(wide_hash)((real(pair.true), pair.status))
        if imagined is None:
            return None
        return lambda pair: jax.vmap(wide_hash)((imagined(pair.imagined), real(pair.true)))

    def _pairing(self, weights: Weights) -> Pairing:
        weights, env = self.network.prepare(weights), self.simulator

        def encode(states: Any) -> Leaf:
            seen = jax.vmap(env.observe)(states).astype(jnp.float32)
            return self.inner.leaf(weights, Position(states, seen, jax.vmap(env.legal)(states)))

        return Pairing(
            self.inner.model(weights),
            encode,
            env,
            self.parts,
            self.measured_as,
            self.gamma,
            self.clips,
        )

    def leaf(self, weights: Weights, positions: Position) -> Leaf:
        return self._pairing(weights).root(self.inner.leaf(weights, positions), positions.state)

    def model(self, weights: Weights) -> SearchModel:
        return self._pairing(weights).as_model()


def swapped(
    policy: SearchPolicy, env: Env, gamma: float, clips: bool = False, measures: bool = False
) -> SearchPolicy:
    """Swap in what `search.truth` names. With `measures`, each node keeps the model's errors."""
    parts = tuple(part for part in PARTS if policy.settings.truth in (part, "all"))
    measured_as = policy.network.distribution if measures else None
    dynamics = SwappedDynamics(
        policy.network, policy.dynamics, policy.history.wrap(env), parts, measured_as, gamma, clips
    )
    return replace(policy, dynamics=dynamics)
