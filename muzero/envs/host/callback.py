"""Calling Python from a compiled search."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

from muzero.core.kernel import on_cpu


def call_host(
    function: Callable[..., Any], shapes: Any, *inputs: Array, vmap_method: str | None = None
) -> Any:
    """`function(*inputs)` on NumPy arrays, which it must not keep.

    Without a `vmap_method` the call has side effects, and is never dropped or merged.
    """

    def on_arrays(*values: Any) -> Any:
        return function(*map(np.asarray, values))

    def in_place(context: Any, outputs: Any, *buffers: Any) -> None:
        jax.tree.map(lambda out, x: np.copyto(np.asarray(out), x), outputs, on_arrays(*buffers))

    # The other callbacks queue a copy of their inputs behind the program that waits for them,
    # which can hang on one core. They are also slower.
    if on_cpu():
        effect = vmap_method is None
        call = buffer_callback(in_place, shapes, has_side_effect=effect, vmap_method=vmap_method)
        return call(*inputs)
    if vmap_method is None:
        return io_callback(on_arrays, shapes, *inputs)
    return jax.pure_callback(on_arrays, shapes, *inputs, vmap_method=vmap_method)


def by_batch(function: Callable[..., None], size: int, dtype: Any, inputs: Array) -> Array:
    """Call `function(rows, inputs)` on [N, size] zeros, with all lanes of a vmap at once."""
    shape, width = jax.ShapeDtypeStruct((size,), dtype), len(inputs)

    def in_place(context: Any, output: Any, given: Any) -> None:
        rows = np.asarray(output).reshape(-1, size)
        rows.fill(0)
        function(rows, np.asarray(given).reshape(-1, width))

    def anew(given: np.ndarray) -> np.ndarray:
        in_place(None, rows := np.empty((*given.shape[:-1], size), dtype), given)
        return rows

    if on_cpu():
        return buffer_callback(in_place, shape, vmap_method="broadcast_all")(inputs)
    return call_host(anew, shape, inputs, vmap_method="broadcast_all")


def from_cpu(function: Callable[..., None], size: int, dtype: Any, inputs: Array) -> Array:
    """As `by_batch` at the least cost a call: for `inputs` [N, ...] on a CPU, outside any vmap."""

    def in_place(context: Any, output: Any, given: Any) -> None:
        (rows := output.__array__()).fill(0)
        function(rows, given.__array__())

    return buffer_callback(in_place, jax.ShapeDtypeStruct((len(inputs), size), dtype))(inputs)


def by_lane(function: Callable[..., None], size: int, dtype: Any, *inputs: Array) -> Array:
    """Call `function(row, *inputs)` to fill a row of zeros. Under vmap, one callback serves all."""

    def each(*arrays: np.ndarray) -> np.ndarray:
        rows = np.zeros((*arrays[0].shape[:-1], size), dtype)
        for lane in zip(*(x.reshape(-1, x.shape[-1]) for x in (rows, *arrays)), strict=True):
            function(*lane)
        return rows

    shape = jax.ShapeDtypeStruct((size,), dtype)
    return call_host(each, shape, *inputs, vmap_method="broadcast_all")
