"""Reductions over one node's actions [A].

Inside a kernel XLA vectorises elementwise work but reduces one number at a time. So a long row is
first folded, elementwise, to the width of one vector register, and a short one is unrolled. An
accelerator needs no such help.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from muzero.core.kernel import on_cpu

T = TypeVar("T")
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


def _is_short(row: Array) -> bool:
    return len(row) <= 2 * _WIDTH and on_cpu()


def _pairwise(combine: Callable[[T, T], T], items: list[T]) -> T:
    """As a balanced tree, in order. One after another, each step would wait for the last."""
    if not (half := len(items) // 2):
        return items[0]
    return combine(_pairwise(combine, items[:half]), _pairwise(combine, items[half:]))


def _higher(a: Array, b: Array) -> Array:
    return lax.select(a > b, a, b)


def _lower(a: Array, b: Array) -> Array:
    return lax.select(a < b, a, b)


def _better(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
    """Of two (value, index), the higher, or else the first."""
    return jnp.where(b[0] > a[0], b[0], a[0]), jnp.where(b[0] > a[0], b[1], a[1])


def total(row: Array) -> Array:
    return _pairwise(lax.add, list(row)) if _is_short(row) else _fold(lax.add, row, blank=0).sum()


def highest(row: Array) -> Array:
    return _pairwise(_higher, list(row)) if _is_short(row) else _fold(_higher, row).max()


def lowest(row: Array) -> Array:
    return _pairwise(_lower, list(row)) if _is_short(row) else _fold(_lower, row).min()


def argmax(row: Array) -> Array:
    """The first index of the highest value."""
    length = row.shape[0]
    if _is_short(row):
        return _pairwise(_better, [(x, jnp.int32(i)) for i, x in enumerate(row)])[1]
    if not on_cpu():
        return jnp.argmax(row).astype(jnp.int32)
    row = lax.optimization_barrier(row)
    return lowest(jnp.where(row < highest(row), length - 1, jnp.arange(length, dtype=jnp.int32)))
