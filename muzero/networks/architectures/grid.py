"""A model whose state keeps the cells of a board."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from muzero.networks.model import Model, standardize, with_action
from muzero.networks.settings import NetworkSettings
from muzero.networks.torsos import CellEmbedding, GridReader, ResidualMlp


class Grid(NamedTuple):
    planes: Array  # [B, planes · rows · columns]
    features: Array  # [B, width] what reward, policy and value are read from


class GridModel(Model):
    """A win is a pattern on the board reached, so even the reward is read off it by convolution."""

    settings: NetworkSettings
    grid: tuple[int, ...]
    action_size: int
    flips_sides: bool  # observations are from the side of a mover who changes at each step
    transposes: bool  # and the second player sees the board transposed

    def setup(self) -> None:
        size = self.settings
        self.encoder = CellEmbedding(size.cell_size)
        self.transition = ResidualMlp(size.width, 0)
        self.state_change = nn.Dense(
            math.prod(self.grid) * size.cell_size, kernel_init=nn.initializers.zeros
        )
        self.turn_gate = nn.Dense(1)
        self.predictor = GridReader(self.grid, size.channels, size.width, size.blocks)

    def represent(self, observation: Array) -> Grid:
        planes = standardize(self.encoder(observation).reshape(len(observation), -1))
        return Grid(planes, self.predictor(planes))

    def dynamics(self, state: Grid, action: Array) -> tuple[Grid, Array]:
        change = self.transition(with_action(state.planes, action, self.action_size))
        planes = standardize(state.planes + self.state_change(change))
        if self.flips_sides:
            swapped = self._from_the_other_side(planes)
            # The consistency loss teaches the gate whether the turn has passed.
            passes = nn.sigmoid(self.turn_gate(change)) if self.settings.extra_turns else None
            planes = swapped if passes is None else planes + passes * (swapped - planes)
        features = self.predictor(planes)
        return Grid(planes, features), features

    def predict(self, state: Grid) -> Array:
        return state.features

    def embedding(self, state: Grid) -> Array:
        return state.planes

    def _from_the_other_side(self, flat: Array) -> Array:
        """The first half of the planes is the mover's. Swapping here spares g from learning it."""
        planes = flat.reshape(len(flat), -1, *self.grid)
        planes = jnp.roll(planes, planes.shape[1] // 2, 1)
        return (planes.swapaxes(2, 3) if self.transposes else planes).reshape(flat.shape)
