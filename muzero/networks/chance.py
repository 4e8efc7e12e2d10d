"""What makes any model a Stochastic MuZero: afterstates, and codes for what chance then does."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core.chance import pick
from muzero.networks.model import with_action
from muzero.networks.torsos import ResidualMlp


class ChanceCodes(nn.Module):
    """An afterstate is a state and an action, before chance. It has a value, and odds σ of codes.

    Search draws a code from σ. Training draws it from an encoder that sees what happened next.
    The model's dynamics get the code beside the action.
    """

    codes: int
    width: int
    blocks: int
    bins: int

    def setup(self) -> None:
        zeros = nn.initializers.zeros
        self.chance_afterstate = ResidualMlp(self.width, self.blocks)
        self.chance_odds = nn.Dense(self.codes, kernel_init=zeros)
        self.chance_value = nn.Dense(self.bins, kernel_init=zeros)
        self.chance_encoder = nn.Sequential(
            [ResidualMlp(self.width, self.blocks), nn.Dense(self.codes)]
        )

    def __call__(
        self, embedding: Array, action: Array, draws: Array, happened: Array | None
    ) -> tuple[Array, dict[str, Array]]:
        """[B, codes] one-hot, and the logits behind it. `happened` [B, n] is the real step."""
        afterstate = self.chance_afterstate(with_action(embedding, action, 1))
        prior = posterior = self.chance_odds(afterstate)
        if happened is not None:
            posterior = self.chance_encoder(jnp.concatenate([happened, action], -1))
        odds = jax.nn.softmax(posterior)
        code = jax.nn.one_hot(jax.vmap(pick)(lax.stop_gradient(odds), draws), self.codes)
        # Straight through: the code is one-hot, and its gradient goes to the odds.
        code += odds - lax.stop_gradient(odds)
        return code, {
            "chance": prior,
            "code": posterior,
            "afterstate": self.chance_value(afterstate),
        }

    @nn.nowrap
    def blank(self, batch: int) -> dict[str, Array]:
        sizes = {"chance": self.codes, "code": self.codes, "afterstate": self.bins}
        return {name: jnp.zeros((batch, size)) for name, size in sizes.items()}
