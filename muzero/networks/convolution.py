"""A 3×3 convolution whose gradient is quick on a CPU."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax


def _convolved(x: Array, kernel: Array) -> Array:
    axes = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=axes)


def _with_neighbours(x: Array, axis: int) -> Array:
    """[B, rows, columns, C] -> [cells, 3 · C] Each cell between its two neighbours on `axis`."""
    padded = jnp.pad(x, [(1, 1) if i == axis else (0, 0) for i in range(4)])
    shifts = [lax.slice_in_dim(padded, i, i + x.shape[axis], axis=axis) for i in range(3)]
    return jnp.concatenate(shifts, -1).reshape(-1, 3 * x.shape[-1])


@jax.custom_vjp
def convolve(x: Array, kernel: Array) -> Array:
    """[B, rows, columns, C] and [3, 3, C, D] -> [B, rows, columns, D], padded with zeros."""
    return _convolved(x, kernel)


def _backward(given: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    """XLA's own gradient of the kernel is slow. Here it is one product of two narrow matrices."""
    x, kernel = given
    products = _with_neighbours(slope, 1).T @ _with_neighbours(x, 2)
    of_kernel = products.reshape(3, -1, 3, x.shape[-1])[::-1].transpose(0, 2, 3, 1)
    return _convolved(slope, kernel[::-1, ::-1].swapaxes(2, 3)), of_kernel


convolve.defvjp(lambda x, kernel: (_convolved(x, kernel), (x, kernel)), _backward)


class Conv3x3(nn.Module):
    channels: int
    kernel_init: Any = nn.initializers.lecun_normal()

    @nn.compact
    def __call__(self, x: Array) -> Array:
        # The weights are stored as those of a dense layer on each patch.
        def product(_: Array, kernel: Array, *unused: Any, **options: Any) -> Array:
            return convolve(x.astype(kernel.dtype), kernel.reshape(3, 3, x.shape[-1], -1))

        layer = nn.Dense(self.channels, kernel_init=self.kernel_init, dot_general=product)
        return layer(jnp.zeros((1, 1, 1, 9 * x.shape[-1])))
