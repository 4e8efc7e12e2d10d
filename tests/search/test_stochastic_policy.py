"""The drop-in's `stochastic_muzero_policy`, and the rest of mctx's names."""

import functools
import importlib.util
import unittest
from pathlib import Path

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pytest

from muzero.search import mctx_api

pytestmark = pytest.mark.optimised

KEY = jax.random.key(0)
WEIGHTS = [jax.random.normal(k, (8, 8)) for k in jax.random.split(KEY, 3)]


def decision(params, key, action, state):
    after = jnp.tanh(state @ params[0] + params[2][action % 8])
    return mctx.DecisionRecurrentFnOutput(
        chance_logits=after[:, :4], afterstate_value=after[:, 4]
    ), after


def chance(params, key, outcome, after):
    state = jnp.tanh(after @ params[1] + params[2][outcome % 8])
    step = mctx.ChanceRecurrentFnOutput(
        action_logits=state[:, :3],
        value=state[:, 3],
        reward=state[:, 4],
        discount=0.9 + 0 * state[:, 0],
    )
    return step, state


@pytest.mark.parametrize("wrapped", [False, True])
def test_the_tree_equals_mctxs(wrapped):
    state = jax.random.normal(KEY, (5, 8))
    root = mctx.RootFnOutput(prior_logits=state[:, :3], value=state[:, 3], embedding=state)
    options = {"dirichlet_fraction": 0.0, "invalid_actions": jnp.eye(5, 3)}
    if wrapped:
        options["qtransform"] = lambda *args: mctx.qtransform_by_parent_and_siblings(*args)
    ours, theirs = (
        jax.jit(
            functools.partial(
                m.stochastic_muzero_policy, WEIGHTS, KEY, root, decision, chance, 30, **options
            )
        )()
        for m in (mctx_api, mctx)
    )
    np.testing.assert_array_equal(ours.action, theirs.action)
    for name in ("node_visits", "node_values", "parents", "action_from_parent", "children_visits"):
        np.testing.assert_allclose(
            *(getattr(x.search_tree, name) for x in (ours, theirs)), atol=1e-4
        )
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)


@pytest.mark.long
def test_mctxs_own_test_passes():
    path = Path(mctx.__file__).parent / "_src/tests/policies_test.py"
    spec = importlib.util.spec_from_file_location("policies_test", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.mctx = mctx_api
    result = module.PoliciesTest("test_stochastic_muzero_policy").run(unittest.TestResult())
    assert result.testsRun == 1 and result.wasSuccessful(), result.errors + result.failures


def test_every_name_is_served_and_bfloat16_stays_bfloat16():
    assert sorted(mctx_api.__all__) == sorted(mctx.__all__)
    zeros = jnp.zeros((2, 3), jnp.bfloat16)
    root = mctx.RootFnOutput(prior_logits=zeros, value=zeros[:, 0], embedding=zeros)

    def recurrent(params, key, action, state):
        one = zeros[:, 0]
        return mctx.RecurrentFnOutput(
            reward=one, discount=one, prior_logits=zeros, value=one
        ), state

    ours, theirs = (
        jax.eval_shape(functools.partial(m.gumbel_muzero_policy, (), KEY, root, recurrent, 4))
        for m in (mctx_api, mctx)
    )
    assert [x.dtype for x in jax.tree.leaves(ours)] == [x.dtype for x in jax.tree.leaves(theirs)]
