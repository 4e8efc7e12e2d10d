"""A bonus for novelty: counts of hashed observations (SimHash; Tang et al., 2017).

    muzero train gym --set env=gym:MountainCar-v0 --set targets.bonus=py:novelty:Counts

The environment's rewards, and so every reported return, never include the bonus. It falls to 0
before the run ends, so the finished agent's model and values do not include it either.
"""

import jax
import jax.numpy as jnp
from jax import Array

import muzero

State = dict[str, Array]


class Counts(muzero.Bonus):
    """bonus = scale / √(visits of the observation's hash)"""

    def __init__(self, scale: float = 1.0, bits: int = 12, until: float = 0.7) -> None:
        self.scale, self.bits, self.until = scale, bits, until

    def init(self, key: Array, observation_shape: tuple[int, ...]) -> State:
        planes = jax.random.normal(key, (*observation_shape, self.bits))
        return {"planes": planes.reshape(-1, self.bits), "counts": jnp.zeros(2**self.bits)}

    def _hash(self, state: State, observation: Array) -> Array:
        flat = observation.reshape(len(observation), -1)
        # A sine tells near from far, where a plane through 0 would tell only the direction.
        return (jnp.sin(8 * flat @ state["planes"]) > 0) @ (1 << jnp.arange(self.bits))

    def update(self, state: State, observation: Array, action: Array) -> State:
        return state | {"counts": state["counts"].at[self._hash(state, observation)].add(1)}

    def __call__(self, state: State, observation: Array, action: Array, progress: Array) -> Array:
        visits = state["counts"][self._hash(state, observation)]
        fade = jnp.maximum(1 - progress / self.until, 0)
        return fade * self.scale / jnp.sqrt(jnp.maximum(visits, 1))
