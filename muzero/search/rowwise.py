"""Reductions over one node's actions [A].

Inside a kernel XLA vectorises elementwise work but reduces one number at a time. So a long row is
first folded, elementwise, to the width of one vector register. An accelerator needs no such help.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from muzero.core.kernel import on_cpu

_WIDTH = 8
_LONGEST_FOLD = 16


def _fold(combine: Callable[[Array, Array], Array], row: Array, blank: int | None = None) -> Array:
    """Shorten a row. The last piece overlaps its neighbour; `blank` replaces what it repeats."""
    while (length := row.shape[0]) > 2 * _WIDTH and on_cpu():
        width = _WIDTH * -(-length // (_WIDTH * _LONGEST_FOLD))
        # The barriers keep XLA from merging the fold back into a scalar loop.
        row = lax.optimization_barrier(row)
        pieces = [row[i : i + width] for i in range(0, length - width, width)]
        last = row[-width:]
        if blank is not None:
            last = jnp.where(jnp.arange(length - width, length) < len(pieces) * width, blank, last)
        pieces.append(last)
        while len(pieces) > 1:
            pieces = [*pieces[2:], combine(pieces[0], pieces[1])]
        row = lax.optimization_barrier(pieces[0])
    return row


def total(row: Array) -> Array:
    return _fold(lax.add, row, blank=0).sum()


def highest(row: Array) -> Array:
    return _fold(lambda a, b: lax.select(a > b, a, b), row).max()


def lowest(row: Array) -> Array:
    return _fold(lambda a, b: lax.select(a < b, a, b), row).min()


def argmax(row: Array) -> Array:
    """The first index of the highest value."""
    length = row.shape[0]
    if length <= 2 * _WIDTH or not on_cpu():
        return jnp.argmax(row).astype(jnp.int32)
    row = lax.optimization_barrier(row)
    return lowest(jnp.where(row < highest(row), length - 1, jnp.arange(length, dtype=jnp.int32)))


def argmax_of_numbers(row: Array) -> Array:
    """`argmax` for a row with no NaN.

    A short one is unrolled, which needs no loop and no branch.
    """
    if row.shape[0] > 2 * _WIDTH:
        return argmax(row)
    index, best = jnp.int32(0), row[0]
    for i in range(1, row.shape[0]):
        index, best = jnp.where(row[i] > best, i, index), jnp.where(row[i] > best, row[i], best)
    return index
