"""A transformer over the episode so far, in the manner of UniZero (Pu et al., 2024).

muzero train memory --set network.memory=py:examples.transformer:Transformer

A token is an observation with the action that led to it. Search starts from the output, so the keys
and values stay out of its tree.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

import muzero

Cache = dict[str, Array]


class Transformer(muzero.Memory):
    """One layer, in which the newest token attends to the last `context`."""

    context: int = 64  # each is set by a `user.` key
    heads: int = 4
    size: int = 8  # of a head

    @nn.nowrap
    def first(self, batch: int) -> Cache:
        blank = jnp.zeros((batch, 2, self.heads, self.size, self.context))
        return {"tokens": blank, "seen": jnp.zeros((batch, 1, self.context), bool)}

    @nn.compact
    def __call__(self, cache: Cache, features: Array) -> tuple[Cache, Array]:
        made = nn.Dense(3 * self.heads * self.size)(nn.LayerNorm()(features))
        made = made.reshape(-1, 3, self.heads, self.size, 1)
        tokens = jnp.concatenate([made[:, 1:], cache["tokens"][..., :-1]], -1)
        seen = jnp.roll(cache["seen"], 1, -1).at[..., 0].set(True)
        # The newest token comes first, so a place in the cache is an age.
        by_age = self.param("by_age", nn.initializers.normal(1), (self.heads, self.context))
        scores = (made[:, 0] * tokens[:, 0]).sum(2) / self.size**0.5 + 2 * by_age
        attended = (nn.softmax(scores, where=seen)[:, :, None] * tokens[:, 1]).sum(-1)
        return {"tokens": tokens, "seen": seen}, attended.reshape(len(features), -1)
