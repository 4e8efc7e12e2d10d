"""Calling Python from a compiled search."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback

from muzero.core.kernel import on_cpu


def by_batch(function: Callable[..., None], size: int, dtype: Any, *inputs: Array) -> Array:
    """Call `function(rows, *inputs)` to fill [N, size] zeros, with all lanes of a vmap at once.

    It gets each vector of `inputs` as a NumPy array [N, n], which it must not keep.
    """

    def in_place(context: Any, output: Any, *given: Any) -> None:
        (rows := np.asarray(output).reshape(-1, size)).fill(0)
        function(rows, *(np.asarray(x).reshape(len(rows), -1) for x in given))

    def anew(*given: np.ndarray) -> np.ndarray:
        in_place(None, rows := np.empty((*given[0].shape[:-1], size), dtype), *given)
        return rows

    shape = jax.ShapeDtypeStruct((size,), dtype)
    # The other callback queues a copy of its inputs behind the program that waits for it, which
    # can hang on one core. It is also slower.
    if on_cpu():
        return buffer_callback(in_place, shape, vmap_method="broadcast_all")(*inputs)
    return jax.pure_callback(anew, shape, *inputs, vmap_method="broadcast_all")


def from_cpu(function: Callable[..., None], size: int, dtype: Any, inputs: Array) -> Array:
    """As `by_batch` at the least cost a call: for `inputs` [N, ...] on a CPU, outside any vmap."""

    def in_place(context: Any, output: Any, given: Any) -> None:
        (rows := output.__array__()).fill(0)
        function(rows, given.__array__())

    return buffer_callback(in_place, jax.ShapeDtypeStruct((len(inputs), size), dtype))(inputs)


def by_lane(function: Callable[..., None], size: int, dtype: Any, *inputs: Array) -> Array:
    """As `by_batch`, for a function of one row and its inputs."""

    def each(*arrays: np.ndarray) -> None:
        for lane in zip(*arrays, strict=True):
            function(*lane)

    return by_batch(each, size, dtype, *inputs)
