"""The one place where an observation is prepared for a model."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.networks.encoding import BoardEncoding
from muzero.networks.moments import Moments


@dataclass(frozen=True)
class Inputs:
    shape: tuple[int, ...]  # of one observation, with the axis of past ones if there is a history
    standardizes: bool = False
    encoding: BoardEncoding | None = None
    pixels: int = 0  # how many of the leading numbers are scaled to [0, 1], from 0 to `brightest`
    brightest: int = 1

    def prepare(self, moments: Moments, observation: Array) -> tuple[Array, Array | None]:
        """[B, *shape] -> what the model sees, and [B] whether the board was transposed for it."""
        observation = observation.astype(jnp.float32)
        if self.encoding:
            return self.encoding.planes(observation)
        if self.pixels == math.prod(self.shape):
            return observation / self.brightest, None  # quicker than by an array
        if self.pixels:
            is_pixel = np.arange(math.prod(self.shape)).reshape(self.shape) < self.pixels
            return observation / np.where(is_pixel, np.float32(self.brightest), 1), None
        return moments.normalize(observation) if self.standardizes else observation, None

    def blank(self, batch: int) -> Array:
        """Something with the shape of what the model sees."""
        return self.prepare(Moments.empty(self.shape), jnp.zeros((batch, *self.shape)))[0]

    def turn(self, by_action: Array, transposed: Array | None) -> Array:
        """[B, A] From the environment's actions to the model's, or back."""
        if self.encoding is None or transposed is None:
            return by_action
        return self.encoding.turn(by_action, transposed)
