from functools import partial

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pytest

from muzero.core.kernel import fused
from muzero.search import mctx_api
from tests.helpers import python

pytestmark = pytest.mark.optimised

QUIET = {
    "muzero_policy": {"dirichlet_fraction": 0.0},
    "gumbel_muzero_policy": {"gumbel_scale": 0.0},
}


def problem(batch, actions, seed=0):
    keys = jax.random.split(jax.random.key(seed), 5)
    params = jax.random.normal(keys[0], (actions, 6)), jax.random.normal(keys[1], (6, actions + 2))
    root = mctx.RootFnOutput(
        prior_logits=jax.random.normal(keys[2], (batch, actions)),
        value=jax.random.normal(keys[3], (batch,)),
        embedding={"x": jax.random.normal(keys[4], (batch, 6)), "depth": jnp.zeros(batch, int)},
    )
    return params, root


def recurrent_fn(params, key, action, state):
    x = jnp.sin(2 * state["x"] + params[0][action])
    out = x @ params[1]
    step = mctx.RecurrentFnOutput(
        reward=0.3 * out[:, 0],
        discount=jnp.full(len(x), -0.9),
        prior_logits=out[:, 2:],
        value=out[:, 1],
    )
    return step, {"x": x, "depth": state["depth"] + 1}


def run(library, policy, params, root, simulations=24, **options):
    search = partial(
        getattr(library, policy), recurrent_fn=recurrent_fn, num_simulations=simulations
    )
    # The reference need not be fast, and compiles sooner this way.
    quick = {"xla_backend_optimization_level": 0} if library is mctx else None
    compiled = jax.jit(partial(search, **QUIET[policy] | options), compiler_options=quick)
    return compiled(params, jax.random.key(1), root)


def halved(tree, node):
    return mctx.qtransform_by_parent_and_siblings(tree, node) / 2


@pytest.mark.parametrize(
    ("policy", "actions", "options"),
    [
        ("muzero_policy", 5, {}),
        ("muzero_policy", 37, {"max_depth": 2, "pb_c_init": 2.0}),
        (
            "muzero_policy",
            3,
            {"qtransform": partial(mctx.qtransform_by_min_max, min_value=-9, max_value=9)},
        ),
        ("muzero_policy", 4, {"qtransform": halved}),
        ("gumbel_muzero_policy", 5, {}),
        ("gumbel_muzero_policy", 150, {"max_num_considered_actions": 6, "max_depth": 2}),
        (
            "gumbel_muzero_policy",
            4,
            {
                "gumbel_scale": 1.0,
                "qtransform": partial(mctx.qtransform_completed_by_mix_value, rescale_values=False),
            },
        ),
    ],
)
def test_trees_equal_those_of_mctx(policy, actions, options):
    params, root = problem(6, actions)
    invalid = (np.random.default_rng(0).random((6, actions)) < 0.3) & (np.arange(actions) > 0)
    ours, theirs = (
        run(x, policy, params, root, invalid_actions=jnp.float32(invalid), **options)
        for x in (mctx_api, mctx)
    )
    assert isinstance(ours, mctx.PolicyOutput) and isinstance(ours.search_tree, mctx.Tree)
    np.testing.assert_array_equal(ours.action, theirs.action)
    np.testing.assert_allclose(ours.action_weights, theirs.action_weights, atol=1e-4)
    for (path, a), b in zip(
        jax.tree.leaves_with_path(ours.search_tree),
        jax.tree.leaves(theirs.search_tree),
        strict=True,
    ):
        np.testing.assert_allclose(a, b, atol=1e-4, rtol=1e-4, err_msg=str(path))


@pytest.mark.parametrize("policy", QUIET)
def test_a_root_is_the_same_alone_batched_permuted_and_under_vmap(policy):
    params, root = problem(5, 4)
    whole = run(mctx_api, policy, params, root).action_weights
    order = np.array([3, 0, 4, 1, 2])
    permuted = run(mctx_api, policy, params, jax.tree.map(lambda x: x[order], root))
    np.testing.assert_allclose(permuted.action_weights, whole[order], atol=1e-5)
    alone = jax.vmap(lambda r: run(mctx_api, policy, params, r).action_weights[0])
    np.testing.assert_allclose(alone(jax.tree.map(lambda x: x[:, None], root)), whole, atol=1e-5)


@pytest.mark.parametrize("policy", QUIET)
def test_the_accelerator_path_gives_the_same_tree(policy, monkeypatch):
    inputs = problem(4, 20)
    kernels = run(mctx_api, policy, *inputs)
    monkeypatch.setenv("MUZERO_KERNELS", "0")
    plain = run(mctx_api, policy, *inputs)
    np.testing.assert_array_equal(
        kernels.search_tree.children_visits, plain.search_tree.children_visits
    )


@pytest.mark.parametrize("policy", QUIET)
def test_every_mask_gives_finite_weights_and_none_to_illegal_moves(policy):
    invalid = (np.arange(15)[:, None] >> np.arange(4)) & 1
    noise = {"dirichlet_fraction": 0.25} if policy == "muzero_policy" else {"gumbel_scale": 1.0}
    with jax.debug_nans():
        out = run(mctx_api, policy, *problem(15, 4), invalid_actions=jnp.asarray(invalid), **noise)
    np.testing.assert_allclose(out.action_weights.sum(-1), 1, atol=1e-5)
    assert not (out.action_weights * invalid).any()
    assert not invalid[np.arange(15), out.action].any()


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="kernels are for the CPU")
def test_the_walks_compile_to_kernels():
    search = partial(mctx_api.gumbel_muzero_policy, recurrent_fn=recurrent_fn, num_simulations=50)
    params, root = problem(64, 7)
    text = jax.jit(search).lower(params, jax.random.key(0), root).compile().as_text()
    # XLA would have inlined any call that it does not emit as one kernel.
    assert sum(" call(" in line and "xla_cpu_small_call" in line for line in text.split("\n")) >= 2


@pytest.mark.parametrize(
    ("policy", "batch", "actions", "options"),
    [
        ("muzero_policy", 1, 3, {}),
        ("gumbel_muzero_policy", 37, 3, {}),
        ("muzero_policy", 33, 20, {"max_depth": 3}),
    ],
)
@pytest.mark.long
def test_one_root_in_one_kernel_and_many_interleaved_equal_mctx(policy, batch, actions, options):
    inputs = problem(batch, actions)
    ours, theirs = (run(x, policy, *inputs, **options).search_tree for x in (mctx_api, mctx))
    np.testing.assert_array_equal(ours.children_index, theirs.children_index)
    np.testing.assert_array_equal(ours.children_visits, theirs.children_visits)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="kernels are for the CPU")
@pytest.mark.parametrize(
    ("rows", "length", "dtype", "is_kernel"),
    [
        (1, 1024, "float32", True),
        (1, 8192, "float32", False),
        (2, 8, "float32", False),
        (1, 8, "bfloat16", False),
    ],
)
def test_a_kernel_takes_only_the_products_that_xla_emits_itself(rows, length, dtype, is_kernel):
    def twice(x, matrix):
        return fused(lambda x: jax.lax.fori_loop(0, 2, lambda _, x: x @ matrix @ matrix.T, x), x)

    inputs = jnp.ones((rows, length), dtype), jnp.full((length, 2), 1 / length, dtype)
    lowered = jax.jit(twice).lower(*inputs)
    assert ("xla_cpu_small_call" in lowered.as_text()) == is_kernel
    assert (lowered.compile()(*inputs) == 4 / length**2).all()


@pytest.mark.long
def test_sharded_roots_give_the_same_policy():
    python(
        """
import jax, numpy as np
from tests.search.test_against_mctx import *
params, root = problem(4, 5)
mesh = jax.sharding.Mesh(np.array(jax.devices()), ("x",))
split = jax.device_put(root, jax.NamedSharding(mesh, jax.P("x")))
ours = run(mctx_api, "muzero_policy", params, split)
theirs = run(mctx, "muzero_policy", params, root)
np.testing.assert_allclose(ours.action_weights, theirs.action_weights)
""",
        JAX_NUM_CPU_DEVICES="2",
        JAX_PLATFORMS="cpu",
    )
