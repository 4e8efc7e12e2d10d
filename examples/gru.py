"""GRU dynamics: a model whose state is the memory of a recurrent cell.

muzero train cartpole --set network.model=py:examples.gru:Gru --set user.memory=48
"""

import flax.linen as nn
from jax import Array

import muzero


class Gru(muzero.Model):
    memory: int = 32  # set by `user.memory`

    def setup(self) -> None:
        self.encoder = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(self.memory), nn.tanh])
        self.cell = nn.GRUCell(self.memory)
        self.predictor = nn.Sequential([nn.Dense(64), nn.relu])

    def represent(self, observation: Array) -> Array:
        return self.encoder(observation.reshape(len(observation), -1))

    def dynamics(self, state: Array, action: Array) -> tuple[Array, Array]:
        state, features = self.cell(state, action)
        return state, features

    def predict(self, state: Array) -> Array:
        return self.predictor(state)
