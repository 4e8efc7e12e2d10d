"""The board models keep what their designs promise, whatever their weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import convolve2d

import muzero
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from muzero.networks.architectures.board import Depthwise
from muzero.networks.architectures.grid import GridModel
from muzero.networks.architectures.lines import LinesModel
from muzero.networks.settings import NetworkSettings
from muzero.networks.torsos import Windows

KEY = jax.random.key(0)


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


def test_depthwise_is_a_convolution_and_its_prepared_matrix_is_the_same():
    layer, x = Depthwise(3, 4), jax.random.normal(KEY, (2, 12, 1))
    weights = jax.jit(layer.init)(KEY, x)
    down, across = np.mgrid[-2:3, -3:4]
    kernel = weights["params"]["kernel"] / (2 + 2 * (down**2 + across**2))
    wanted = [
        convolve2d(k, plane.reshape(3, 4), "valid") for k, plane in zip(kernel, x, strict=True)
    ]
    for given in (weights, {"params": weights["params"]}):
        np.testing.assert_allclose(layer.apply(given, x).reshape(2, 3, 4), wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("env", "model", "actions", "by_cell"),
    [
        ("hex:size=3", "simulator", 9, True),
        ("hex:size=3,swap=true", "simulator", 10, False),
        ("hex:size=3", "learned", 9, False),
        ("connect-four", "simulator", 7, False),
    ],
)
def test_the_board_torso_reads_logits_off_cells_only_where_moves_are_cells(
    env, model, actions, by_cell
):
    network = make_trainer(load_config("hex7", {"env": env, "model": model})).policy.network
    weights = jax.eval_shape(network.init, KEY)
    logits, _ = jax.eval_shape(network, weights, jnp.zeros((2, *network.inputs.shape)))
    assert logits.shape == (2, actions)
    assert weights.params["policy_head"]["bias"].shape == (1 if by_cell else actions,)


@pytest.mark.parametrize("env", ["cartpole", "openspiel:hex:board_size=21"])
def test_the_board_torso_refuses_what_is_no_board_or_too_large(env):
    with pytest.raises(muzero.UserError, match="board torso"):
        make_trainer(load_config("game", {"env": env, "network.torso": "board"}))


def test_with_extra_turns_a_gate_decides_whether_the_grid_swaps_sides():
    settings = NetworkSettings(width=4, blocks=0, channels=2, cell_size=2, extra_turns=True)
    model, action = GridModel(settings, (4, 4), 2, True, False), jnp.eye(2)[:1]

    def step(model):
        before = model.represent(jax.random.normal(KEY, (1, 4, 4, 2)))
        return before.planes, model.dynamics(before, action)[0].planes

    weights = jax.jit(lambda: model.init(KEY, method=step))()
    for bias, shift in ((-99.0, 0), (99.0, 16)):
        weights["params"]["turn_gate"]["bias"] = jnp.full(1, bias)
        before, after = jax.jit(lambda weights: model.apply(weights, method=step))(weights)
        np.testing.assert_allclose(after, np.roll(before, shift), atol=1e-3)
