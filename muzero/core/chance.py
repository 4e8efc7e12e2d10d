"""Random steps, as search and the models share them. A draw is a uint32 that decides an outcome."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core.kernel import random_word, read, scramble
from muzero.core.types import Edge, Leaf


class ChanceModel(NamedTuple):
    """A search model whose steps are random. Search gives each of its actions a chance node."""

    step: Callable[[Array, Any, Array, Array], tuple[Edge, Leaf]]
    """(key, states, actions, draws [B]) -> the step taken and the states reached."""
    outcomes: int = 0
    """C, if they are listed. Each edge then has their `odds`, and its own is `pick(odds, draw)`."""
    label: Callable[[Any, Array, Array], Array] | None = None
    """Otherwise: (one state, action, draw) -> a uint32 that is equal only for equal outcomes."""
    estimates: bool = False
    """Whether each edge also has an `expected` value, which stands in for unvisited outcomes."""

    def __call__(self, key: Array, states: Any, actions: Array) -> tuple[Edge, Leaf]:
        """One step with draws of its own, for callers that keep no chance nodes."""
        return self.step(key, states, actions, lane_seeds(key, len(actions)))


def lane_seeds(key: Array, lanes: int) -> Array:
    words = jax.random.key_data(key)
    return random_word(words[0] ^ words[1], jnp.arange(lanes))


def pick(odds: Array, draw: Array) -> Array:
    """[C] -> the outcome whose share of [0, 2³²) holds the draw. Never one of probability 0."""
    mass = (draw >> 8).astype(jnp.int32) * 2.0**-24 * odds.sum()

    def consider(i: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        chosen, before = found
        own = read(odds, i)
        return jnp.where((own > 0) & (before <= mass), i, chosen), before + own

    return lax.fori_loop(0, len(odds), consider, (jnp.int32(0), jnp.zeros((), odds.dtype)))[0]


def hash_of(tree: Any, seed: int = 0) -> Array:
    """A uint32 of all the numbers in a pytree, keys apart."""
    total = jnp.uint32(seed)
    for leaf in map(jnp.asarray, jax.tree.leaves(tree)):
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            continue
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            leaf = lax.bitcast_convert_type(leaf.astype(jnp.float32), jnp.uint32)
        words = leaf.astype(jnp.uint32).ravel()
        total = scramble(
            total
            + scramble(words ^ random_word(total, jnp.arange(len(words)) + 1)).sum(dtype=jnp.uint32)
        )
    return total


def wide_hash(tree: Any) -> Array:
    """[2] uint32. Among the states of one search, 64 bits never collide in practice."""
    return jnp.stack([hash_of(tree), hash_of(tree, 0x2545F491)])
