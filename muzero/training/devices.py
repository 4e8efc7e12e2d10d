"""One run over several devices. Weights are replicated; environments and replay are split."""

from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from jax import Array, lax
from jax.experimental import multihost_utils
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from muzero.core.errors import UserError
from muzero.core.kernel import on_cpu, on_one_device

_AXIS = "devices"
WHOLE = PartitionSpec()
FIRST_AXIS = PartitionSpec(_AXIS)
SECOND_AXIS = PartitionSpec(None, _AXIS)

# On a CPU an update's time goes to a library's matrix products, which these leave alone.
_QUICK = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}


class Devices:
    """With one device every method is the plain operation, so there is one code path."""

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self.mesh = Mesh(np.array(jax.devices()[:count]), (_AXIS,))

    @classmethod
    def for_run(cls, count: int) -> Self:
        """A run over several processes must use the devices of them all."""
        visible, hosts = jax.device_count(), jax.process_count()
        if count > visible or (hosts > 1 and count != visible):
            raise UserError(
                f"devices = {count}, but JAX sees {visible} in {hosts} process(es). "
                "To split one CPU into N devices, set JAX_NUM_CPU_DEVICES=N"
            )
        return cls(count)

    def compile(
        self,
        function: Callable[..., Any],
        inputs: Any,
        outputs: Any,
        donate: tuple[int, ...] = (),
        searches: bool = False,
    ) -> Any:
        """Jit `function`, which sees one device's share of the arrays split by `inputs`.

        Unless it `searches`, it is optimised less, to compile sooner. It cannot then be nested.
        """
        if self.count > 1:
            function = jax.shard_map(
                function, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
            )
        else:
            function = on_one_device()(function)
        is_lower_already = jax.config.values.get("jax_disable_most_optimizations")
        options = None if searches or is_lower_already or not on_cpu() else _QUICK
        return jax.jit(function, donate_argnums=donate, compiler_options=options)

    def mean(self, values: Any) -> Any:
        """Inside a compiled function: the mean over devices."""
        if self.count == 1:
            return values
        # One exchange for all arrays: each costs a round trip between hosts.
        flat, unflatten = ravel_pytree(values)
        return unflatten(lax.pmean(flat, _AXIS))

    def gathered(self, values: Array) -> Array:
        """Inside a compiled function: those of all devices, joined along the first axis."""
        return lax.all_gather(values, _AXIS, tiled=True) if self.count > 1 else values

    def own_key(self, key: Array) -> Array:
        """Inside a compiled function: a different key on each device."""
        return jax.random.fold_in(key, lax.axis_index(_AXIS)) if self.count > 1 else key

    def put(self, values: Any, split: PartitionSpec) -> Any:
        """Place arrays that every process holds whole."""
        if self.count == 1:
            return jax.device_put(values)
        sharding = NamedSharding(self.mesh, split)
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding, np.asarray(x).__getitem__),
            values,
        )


def fetch(values: Any) -> Any:
    """Whole NumPy arrays on every process. All processes must call it together."""
    if jax.process_count() > 1:
        return multihost_utils.process_allgather(values, tiled=True)
    return jax.device_get(values)


def highest_on_any_host(number: int) -> int:
    """Lets processes agree on what only one has seen, such as a signal."""
    if jax.process_count() > 1:
        return int(multihost_utils.process_allgather(np.int32(number)).max())
    return number
