"""An auxiliary target for results/self-play: who will play where."""

import flax.linen as nn
import optax
from jax import Array

import muzero


class Ownership(nn.Module):
    """The binary cross-entropy of each player's later moves, read off the board torso's cells."""

    @nn.compact
    def __call__(self, unroll: muzero.Unroll) -> Array:
        cells, _ = unroll.state
        wanted = unroll.later_moves.transpose(1, 2, 0).astype(float)
        logits = nn.Dense(2, kernel_init=nn.initializers.zeros)(cells)
        return unroll.mean(optax.sigmoid_binary_cross_entropy(logits, wanted).mean((2, 3)))


def loss(weight: float = 4.0) -> muzero.Loss:
    return muzero.Loss("ownership", Ownership(), weight)
