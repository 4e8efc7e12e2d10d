"""The board models keep what their designs promise, whatever their weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from muzero.networks.lines import LinesModel
from muzero.networks.torsos import Windows

KEY = jax.random.key(0)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(4, 4), (3, 5)])
def test_lines_keeps_odds_in_each_cell_and_looks_only_along_its_row_and_column(shape):
    model, action = LinesModel(6, 8, 0, 8), jnp.eye(4)[:2]
    boards = jax.nn.one_hot(jax.random.randint(KEY, (1, *shape), 0, 5), 6).repeat(2, 0)
    boards = boards.at[1, 1, 2].set(jnp.eye(6)[5])
    weights = jax.jit(lambda: model.init(KEY, boards, action, method="dynamics"))()
    after, _ = jax.jit(
        lambda: model.apply(weights, boards, action[:1].repeat(2, 0), method="dynamics")
    )()
    np.testing.assert_allclose(after.sum(-1), 1, atol=1e-5)
    rows, columns = np.indices(shape)
    changed = np.abs(after[0] - after[1]).max(-1) > 1e-6
    np.testing.assert_array_equal(changed, (rows == 1) | (columns == 2))


@pytest.mark.parametrize(("shape", "windows"), [((4, 4), 8 + 9), ((3, 5), 3 + 5 + 8)])
def test_windows_reads_every_row_column_and_square(shape, windows):
    weights = jax.eval_shape(Windows(8, 0, 7).init, KEY, jnp.zeros((1, *shape, 2)))
    assert weights["params"]["ResidualMlp_0"]["Dense_0"]["kernel"].shape == (7 * windows, 8)
