"""What makes any model a Stochastic MuZero: afterstates, and codes for what chance then does."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core.chance import pick
from muzero.networks.model import standardize
from muzero.networks.support import squash
from muzero.networks.torsos import ResidualMlp


class Happened(NamedTuple):
    """All that is observed of B real steps."""

    seen: Array  # [B, n] the change of the observation, the reward and the discount
    embedding: Array  # [B, n] of the observation reached
    goes_on: Array  # [B] false where that belongs to another episode

    @classmethod
    def of(cls, change: Array, embedding: Array, reward: Array, discount: Array) -> "Happened":
        change = change.reshape(len(change), -1) * (discount != 0)[:, None]
        rest = jnp.stack([squash(reward), jnp.sign(discount), discount == 0], -1)
        return cls(jnp.concatenate([change, rest], -1), embedding, discount != 0)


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
        self, features: Array, afterstate: Array, draws: Array, happened: Happened | None
    ) -> tuple[Array, dict[str, Array]]:
        """[B, codes] one-hot, and the logits behind it.

        `features` are what f and g make of the afterstate, and `afterstate` is its embedding.
        """
        prior = posterior = self.chance_odds(jnp.concatenate([features, afterstate], -1))
        if happened is not None:
            # What the afterstate did not foresee is what chance did.
            surprise = happened.goes_on[:, None] * (happened.embedding - afterstate)
            surprise = lax.stop_gradient(standardize(surprise))
            posterior = self.chance_encoder(jnp.concatenate([happened.seen, surprise], -1))
        odds = jax.nn.softmax(posterior)
        code = jax.nn.one_hot(jax.vmap(pick)(lax.stop_gradient(odds), draws), self.codes)
        # Straight through: the code is one-hot, and its gradient goes to the odds.
        code += odds - lax.stop_gradient(odds)
        found = {"chance": prior, "code": posterior, "afterstate": self.chance_value(features)}
        unforeseen = (
            0 * odds[:, 0]
            if happened is None
            else ((happened.embedding - afterstate) ** 2).mean(-1)
        )
        return code, found | {"unforeseen": unforeseen[:, None]}

    @nn.nowrap
    def blank(self, batch: int) -> dict[str, Array]:
        sizes = {"chance": self.codes, "code": self.codes, "afterstate": self.bins, "unforeseen": 1}
        return {name: jnp.zeros((batch, size)) for name, size in sizes.items()}
