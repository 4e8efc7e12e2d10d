"""A record of how a tree grew."""

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.kernel import write
from muzero.search.tree import Film, Tree

_MOST_FRAMES, _MOST_BYTES = 256, 2**25
# Each simulation copies the statistics, so a larger search is shown only as it ended.
_MOST_COPIED = 2**32


def filmed(tree: Tree, first_row: Array | int, simulations: int) -> Tree:
    """The tree, set to record the next `simulations`."""
    size = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree.stats))
    if size * simulations > _MOST_COPIED:
        return tree
    stride = -(-simulations // max(1, min(_MOST_FRAMES, _MOST_BYTES // size)))
    count = 1 + -(-simulations // stride)
    frames = jax.tree.map(lambda x: jnp.repeat(x[None], count, 0), tree.stats)
    done = jnp.full(count, -1, jnp.int32).at[0].set(0)
    return tree._replace(film=Film(frames, done, jnp.int32(first_row), jnp.int32(stride)))


def with_frame(film: Film | None, tree: Tree, free_row: Array) -> Tree:
    if film is None:
        return tree
    done = free_row - film.first_row
    frame = jnp.minimum((done + film.stride - 1) // film.stride, len(film.simulations) - 1)
    frames = jax.tree.map(lambda old, now: write(old, now, frame), film.frames, tree.stats)
    return tree._replace(
        film=film._replace(frames=frames, simulations=write(film.simulations, done, frame))
    )
