"""What makes any model a Stochastic MuZero: afterstates, and codes for what chance then does."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core.chance import pick
from muzero.networks.torsos import ResidualMlp


class ChanceCodes(nn.Module):
    """The model's g takes two steps: by the action to an afterstate, and from there by a code.

    An afterstate has a value, and odds σ of the codes. Search draws a code from σ. Training draws
    it from an encoder that sees what happened next.
    """

    codes: int
    width: int
    blocks: int
    bins: int

    def setup(self) -> None:
        zeros = nn.initializers.zeros
        self.chance_odds = nn.Dense(self.codes, kernel_init=zeros)
        self.chance_value = nn.Dense(self.bins, kernel_init=zeros)
        self.chance_encoder = nn.Sequential(
            [ResidualMlp(self.width, self.blocks), nn.Dense(self.codes)]
        )

    def __call__(
        self, features: Array, afterstate: Array, draws: Array, happened: Array | None
    ) -> tuple[Array, dict[str, Array]]:
        """[B, codes] one-hot, and the logits behind it. `happened` [B, n] is the real step.

        `features` are what f and g make of the afterstate, and `afterstate` is its embedding.
        """
        prior = posterior = self.chance_odds(jnp.concatenate([features, afterstate], -1))
        if happened is not None:
            seen = jnp.concatenate([happened, lax.stop_gradient(afterstate)], -1)
            posterior = self.chance_encoder(seen)
        odds = jax.nn.softmax(posterior)
        code = jax.nn.one_hot(jax.vmap(pick)(lax.stop_gradient(odds), draws), self.codes)
        # Straight through: the code is one-hot, and its gradient goes to the odds.
        code += odds - lax.stop_gradient(odds)
        return code, {"chance": prior, "code": posterior, "afterstate": self.chance_value(features)}

    @nn.nowrap
    def blank(self, batch: int) -> dict[str, Array]:
        sizes = {"chance": self.codes, "code": self.codes, "afterstate": self.bins}
        return {name: jnp.zeros((batch, size)) for name, size in sizes.items()}
