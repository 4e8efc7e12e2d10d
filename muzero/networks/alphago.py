"""AlphaGo's networks: one for the value, and frozen copies for the policies."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from muzero.networks.moments import Moments
from muzero.networks.network import Network, Weights


class AlphaGoWeights(NamedTuple):
    """`Weights` of the network in training, which ends as the value network, and the policies."""

    params: Any
    moments: Moments
    kept: dict[str, Any]  # the supervised and reinforced parameters, and a stack of snapshots
    prepared: Any = None
    bonus: Any = None

    @classmethod
    def starting_from(cls, weights: Any, snapshots: int) -> "AlphaGoWeights":
        params = weights.params
        stack = jax.tree.map(lambda x: jnp.stack([x] * snapshots), params)
        kept = {"supervised": params, "reinforced": params, "snapshots": stack}
        return cls(params, weights.moments, kept)

    def of(self, name: str) -> Weights:
        return Weights(self.kept[name], self.moments)


@dataclass(frozen=True, kw_only=True)
class AlphaGoNetwork(Network):
    """Its state is a pair: that of the policy named `prior`, and that of the value network."""

    snapshots: int
    prior: str

    __hash__ = Network.__hash__

    def init(self, key: Array) -> Any:
        return AlphaGoWeights.starting_from(super().init(key), self.snapshots)

    def represent(self, weights: Any, observation: Array) -> Any:
        one = super().represent
        return one(weights.of(self.prior), observation), one(weights, observation)

    def predict(self, weights: Any, state: Any) -> tuple[Array, Array]:
        one = super().predict
        return one(weights.of(self.prior), state[0])[0], one(weights, state[1])[1]
