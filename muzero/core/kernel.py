"""Scalar loops at native speed on the CPU.

XLA's CPU runtime dispatches each operation separately, which costs far more than a step of a tree
walk. A call tagged `xla_cpu_small_call` is instead emitted as one machine-code function, loops and
branches included. The tag changes speed only: where it cannot be used, the same code runs untagged.
"""

import contextlib
import contextvars
import functools
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend import core

from muzero.core.progress import say

T = TypeVar("T")

# What the single-function emitter is known to handle. It fails on scatter, sort, callbacks and
# library calls, and users' games and rules end up in here, so anything unlisted turns it off.
_EMITTABLE = frozenset(
    """abs add and argmax argmin bitcast_convert_type broadcast_in_dim clamp closed_call clz
    concatenate cond convert_element_type copy cos custom_jvp_call custom_vmap_call div
    dynamic_slice dynamic_update_slice eq exp floor gather ge gt integer_pow iota is_finite jit le
    log log1p lt max min mul ne neg not optimization_barrier or pad population_count pow random_bits
    random_fold_in random_seed random_split random_unwrap random_wrap reduce_and reduce_max
    reduce_min reduce_or reduce_sum rem reshape rev rsqrt scan select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin slice split sqrt square squeeze stack
    stop_gradient sub tanh transpose unstack while xla_metadata_value xor""".split()  # noqa: SIM905
)
# XLA hands larger reductions to a library.
_LARGEST_REDUCTION = 1024
_SMALL = 64


def on_cpu() -> bool:
    """Whether the device in use is a CPU. `MUZERO_KERNELS=0` selects the accelerator path."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    platform = getattr(device, "platform", device) or jax.default_backend()
    return platform == "cpu" and os.environ.get("MUZERO_KERNELS") != "0"


_on_one_device = contextvars.ContextVar("on_one_device", default=False)


@contextlib.contextmanager
def on_one_device() -> Iterator[None]:
    """A promise that what is traced inside is never spread over devices, however many there are."""
    token = _on_one_device.set(True)
    try:
        yield
    finally:
        _on_one_device.reset(token)


@contextlib.contextmanager
def using_cpu() -> Iterator[None]:
    """For scalar loops, which an accelerator would run far more slowly."""
    is_there = jax.default_backend() == "cpu"
    with on_one_device(), contextlib.nullcontext() if is_there else jax.default_device("cpu"):
        yield


def enabled() -> bool:
    """Whether loops run as scalar CPU kernels."""
    if not on_cpu():
        return False
    # Outside `shard_map` the partitioner might put a collective inside the kernel.
    is_alone = jax.device_count() == 1 or _on_one_device.get()
    return is_alone or bool(jax.sharding.get_abstract_mesh().manual_axes)


def _is_matrix_by_vector(equation: core.JaxprEqn) -> bool:
    """XLA emits these products itself, so the search of a single root can hold its network."""
    if equation.primitive.name != "dot_general":
        return False
    (summed, _), (batched, _) = equation.params["dimension_numbers"]
    arrays: list[Any] = [variable.aval for variable in (*equation.invars, *equation.outvars)]
    length = math.prod(arrays[0].shape[axis] for axis in summed)
    is_plain = not batched and all(x.dtype == jnp.float32 for x in arrays)
    # It may turn one into a reduction.
    return is_plain and length <= _LARGEST_REDUCTION and length in (arrays[0].size, arrays[1].size)


def _obstacle(jaxpr: core.Jaxpr) -> str | None:
    """The first operation that a kernel cannot hold."""
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        operands: list[Any] = [variable.aval for variable in equation.invars]
        if name not in _EMITTABLE and not _is_matrix_by_vector(equation):
            return name
        if name.startswith("reduce_") and operands[0].size > _LARGEST_REDUCTION:
            return f"{name} of over {_LARGEST_REDUCTION:,} numbers"
        for inner in core.jaxprs_in_params(equation.params):
            if found := _obstacle(inner):
                return found
    return None


@functools.cache
def _note_once(holder: str, obstacle: str) -> None:
    say(f"note: {holder} uses the operation {obstacle}, so the search runs on its slower path")


def fused(
    function: Callable[..., T],
    *updated: Any,
    otherwise: Callable[..., T] | None = None,
    holds: str = "",
) -> T:
    """Return `function(*updated)`, compiled as one kernel where possible. No gradient flows.

    Pass the arrays that it changes in place as `updated`, and close over those that it only reads.
    `otherwise` is an equivalent function, for where there can be no kernel. `holds` names the
    part inside it, if the user should be told when that prevents one.
    """
    if not enabled():
        return (otherwise or function)(*updated)
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*updated)
    count, obstacle = len(closed.consts), _obstacle(closed.jaxpr)
    if obstacle and holds:
        _note_once(holds, obstacle)
    if obstacle and otherwise:
        return lax.stop_gradient(otherwise(*updated))

    def plain(*inputs: Array) -> list[Array]:
        return jax.core.eval_jaxpr(closed.jaxpr, inputs[:count], *inputs[count:])

    def kernel(*inputs: Array) -> tuple[Array, list[Array]]:
        # jax 0.10 aborts on a kernel argument that optimisation has left unused, so touch them.
        # Large updated arrays stay in use anyway, and a second reader would force a copy.
        touched = [x for i, x in enumerate(inputs) if x.size and (i < count or x.size <= _SMALL)]
        return sum(map(_first_number, touched), jnp.zeros(())), plain(*inputs)

    @jax.custom_batching.custom_vmap
    def tagged(*inputs: Array) -> list[Array]:
        # The barrier stops constants from being folded in, which would leave arguments unused too.
        flag, outputs = jax.jit(kernel)(*map(lax.optimization_barrier, inputs))
        # The tag goes on whatever produced a value, and only the flag surely comes from the call.
        set_xla_metadata(flag, xla_cpu_small_call="true", inlineable="false")
        return outputs

    @tagged.def_vmap
    def _(size: int, batched: list[bool], *inputs: Array) -> tuple[list[Array], list[bool]]:
        # Batching turns slices into scatters, which a kernel cannot hold.
        axes = [0 if has_axis else None for has_axis in batched]
        outputs = jax.vmap(plain, tuple(axes), axis_size=size)(*inputs)
        return outputs, [True] * len(outputs)

    run = plain if obstacle else tagged
    inputs = lax.stop_gradient([*closed.consts, *jax.tree.leaves(updated)])
    return jax.tree.unflatten(jax.tree.structure(shapes), run(*map(jnp.asarray, inputs)))


def _first_number(array: Array) -> Array:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return array[(0,) * array.ndim].real.astype(float)


def map_lanes(function: Callable[..., T], *inputs: Any, holds: str = "") -> T:
    """Map over the leading axis: one lane after another on the CPU, all at once elsewhere."""
    return fused(
        lambda: lax.map(lambda lane: function(*lane), inputs),
        otherwise=lambda: jax.vmap(function)(*inputs),
        holds=holds,
    )


def update_lanes(
    function: Callable[..., tuple[T, Any]], arrays: T, fixed: Any, *inputs: Any, holds: str = ""
) -> tuple[T, Any]:
    """Apply `function(arrays, fixed, lane, *lane_inputs) -> (arrays, output)` to every lane.

    Each of `arrays` and `fixed` is [N, B, ...]. `lane` indexes axis 1 of those two and of nothing
    else, and `function` may change only its own lane.
    """

    def in_turn(arrays: T) -> tuple[T, Any]:
        lanes = jnp.arange(jax.tree.leaves(arrays)[0].shape[1], dtype=jnp.int32)
        return lax.scan(lambda own, x: function(own, fixed, *x), arrays, (lanes, *inputs))

    def alone(own: T, own_fixed: Any, lane_inputs: Any) -> tuple[T, Any]:
        own, own_fixed = jax.tree.map(lambda x: x[:, None], (own, own_fixed))
        own, output = function(own, own_fixed, 0, *lane_inputs)
        return jax.tree.map(lambda x: x[:, 0], own), output

    if enabled():
        return fused(in_turn, arrays, holds=holds)
    return jax.vmap(alone, (1, 1, 0), (1, 0))(arrays, fixed, inputs)


def _corner(array: Array, index: tuple[Any, ...]) -> list[Array]:
    return [jnp.asarray(i, jnp.int32) for i in (*index, *[0] * (array.ndim - len(index)))]


def read(array: Array, *index: Any) -> Array:
    """`array[index]` for non-negative scalar indices, without the cost of wrapping them."""
    rest = array.shape[len(index) :]
    sizes = (1,) * len(index) + rest
    block = lax.dynamic_slice(array, _corner(array, index), sizes, allow_negative_indices=False)
    return block.reshape(rest)


def write(array: Array, value: Any, *index: Any) -> Array:
    """`array.at[index].set(value)` as a store in place rather than a scatter."""
    if not jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        value = jnp.asarray(value, array.dtype)
    block = value.reshape((1,) * len(index) + array.shape[len(index) :])
    corner = _corner(array, index)
    return lax.dynamic_update_slice(array, block, corner, allow_negative_indices=False)


def scramble(x: Array) -> Array:
    """Mix the bits of uint32 values: counter-based random numbers at two multiplications each."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def random_word(seed: Array, counter: Any) -> Array:
    """The `counter`-th uint32 of the stream `seed`."""
    return scramble(seed + jnp.asarray(counter).astype(jnp.uint32) * jnp.uint32(0x9E3779B9))


def random_below(word: Array, limit: Array) -> Array:
    """Turn a random uint32 into an integer in [0, limit), for limits under 2**16."""
    return (((word >> 16) * limit.astype(jnp.uint32)) >> 16).astype(jnp.int32)


def random_shares(seed: Array, shape: tuple[int, ...]) -> Array:
    """Uniform numbers strictly between 0 and 1, from the stream `seed`."""
    words = random_word(seed, jnp.arange(math.prod(shape)).reshape(shape))
    return ((words >> 9).astype(jnp.int32) + 0.5) * 2.0**-23
