"""The convolution, against the product of each patch with the stored matrix."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from muzero.networks.convolution import Conv3x3


def by_patches(weights, x):
    rows, columns = x.shape[1:3]
    padded, layer = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), weights["params"]["Dense_0"]
    shifts = [padded[:, r : r + rows, c : c + columns] for r in range(3) for c in range(3)]
    return jnp.concatenate(shifts, -1) @ layer["kernel"] + layer["bias"]


@pytest.mark.parametrize("shape", [(2, 4, 5, 3), (1, 1, 2, 1)])
def test_the_result_and_both_gradients_are_those_of_a_dense_layer_on_patches(shape):
    x, layer = jax.random.normal(jax.random.key(0), shape), Conv3x3(2)
    weights = jax.tree.map(lambda w: w + 0.1, layer.init(jax.random.key(1), x))

    def figures(function):
        loss = jax.value_and_grad(lambda w, x: jnp.sin(function(w, x)).sum(), (0, 1))
        return jax.tree.leaves(jax.jit(loss)(weights, x))

    for ours, plain in zip(figures(layer.apply), figures(by_patches), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-4)
