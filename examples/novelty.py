"""A bonus for novelty: counts of hashed observations (SimHash; Tang et al., 2017).

    muzero train gym --set env=gym:MountainCar-v0 --set targets.bonus=py:novelty:Counts

The environment's rewards, and so every reported return, never include the bonus. It falls to 0
before the run ends, so the finished agent's model and values do not include it either.
"""

import jax
import jax.numpy as jnp

import muzero


class Counts(muzero.Bonus):
    """bonus = scale / √(visits of the observation's hash)"""

    def __init__(self, scale=1.0, bits=12, until=0.7):
        self.scale, self.bits, self.until = scale, bits, until

    def init(self, key, observation_shape):
        planes = jax.random.normal(key, (*observation_shape, self.bits))
        return {"planes": planes.reshape(-1, self.bits), "counts": jnp.zeros(2**self.bits)}

    def _hash(self, state, observation):
        flat = observation.reshape(len(observation), -1)
        # A sine tells near from far, where a plane through 0 would tell only the direction.
        return (jnp.sin(8 * flat @ state["planes"]) > 0) @ (1 << jnp.arange(self.bits))

    def update(self, state, observation, action):
        return state | {"counts": state["counts"].at[self._hash(state, observation)].add(1)}

    def __call__(self, state, observation, action, progress):
        visits = state["counts"][self._hash(state, observation)]
        fade = jnp.maximum(1 - progress / self.until, 0)
        return fade * self.scale / jnp.sqrt(jnp.maximum(visits, 1))
