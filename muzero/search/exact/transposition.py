"""The transposition table of alpha-beta: bounds and a best move, one position per slot."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from muzero.core.kernel import read, scramble, write


class Entry(NamedTuple):
    stamp: Array  # which search stored it, so that the table never needs clearing
    depth: Array
    low: Array
    high: Array
    action: Array


def new_table(bits: int) -> Array:
    """2**bits slots of 32 bytes, and a last one that absorbs writes which are not wanted."""
    return jnp.zeros((2**bits + 1, 8), jnp.uint32)


def _slot(table: Array, key: Array) -> Array:
    return (scramble(key[0] ^ scramble(key[1])) & (table.shape[0] - 2)).astype(jnp.int32)


def store(table: Array, key: Array, entry: Entry, wanted: Array) -> Array:
    words = [key[0], key[1], *(lax.bitcast_convert_type(x, jnp.uint32) for x in entry), key[0]]
    return write(table, jnp.stack(words), jnp.where(wanted, _slot(table, key), table.shape[0] - 1))


def probe(table: Array, key: Array) -> tuple[Array, Entry]:
    """Whether the key's slot holds that key, and what the slot holds."""
    words = read(table, _slot(table, key))
    kinds = (jnp.int32, jnp.int32, jnp.float32, jnp.float32, jnp.int32)
    entry = Entry(*(lax.bitcast_convert_type(words[2 + i], k) for i, k in enumerate(kinds)))
    return (words[0] == key[0]) & (words[1] == key[1]), entry
