import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import muzero
from muzero.core.actions import Box, Choice, MultiChoice
from muzero.core.distributions import distribution_for
from muzero.core.kernel import random_shares
from muzero.core.types import Edge, Leaf
from muzero.dynamics.sampled import Sampling, by_action, in_slot
from muzero.search import loop
from muzero.search.rules.gumbel import Gumbel
from muzero.search.rules.puct import Puct
from muzero.search.tree import tree_bytes

KEY = jax.random.key(0)
PRIOR = np.array([0.5, 0.3, 0.15, 0.05])


def bandit(logits, rewards, legal, batch):
    """Roots, and a model in which every action pays its reward and ends the episode."""
    rows = (jnp.broadcast_to(jnp.asarray(x), (batch, len(x))) for x in (logits, legal))
    root = Leaf(jnp.zeros(batch), next(rows), jnp.zeros(batch), next(rows))

    def model(key, state, action):
        return Edge(jnp.asarray(rewards)[action], jnp.zeros(batch), jnp.ones(batch, bool)), root

    return root, model


def sampled_search(root, model, rule, simulations, **options):
    count = root.legal.shape[1]
    sampling = Sampling(distribution_for(Choice(count)), **options)

    @jax.jit
    def run(root):
        slots = sampling.slots(KEY, root)
        found, tree = loop.search(KEY, slots, sampling.wrap(model), rule, simulations)
        return (
            in_slot(slots.state, found.action),
            by_action(slots.state, found.weights, count),
            tree,
        )

    return run(root)


@pytest.mark.parametrize(("rule", "temperature"), [(Puct(), 1.0), (Gumbel(), 2.0)])
def test_with_many_samples_the_policy_is_that_of_the_full_search(rule, temperature):
    root, model = bandit(np.log(PRIOR), [0.0, 0, 0, 0], [True] * 4, 8)
    full = jax.jit(lambda: loop.search(KEY, root, model, rule, 60)[0].weights)()
    options = {"count": 512, "temperature": temperature}
    np.testing.assert_allclose(
        sampled_search(root, model, rule, 60, **options)[1].mean(0), full[0], atol=0.03
    )


@pytest.mark.parametrize(("correction", "share"), [(True, 0.8), (False, 0.64 + 0.32 * 0.8)])
def test_only_the_corrected_prior_is_unbiased(correction, share):
    """Two draws from (0.8, 0.2) are both the first with chance 0.64, and differ with 0.32."""
    root, _ = bandit(np.log([0.8, 0.2]), [0, 0], [True] * 2, 20_000)
    slots = Sampling(distribution_for(Choice(2)), 2, correction=correction).slots(KEY, root)
    prior = by_action(slots.state, jax.nn.softmax(slots.logits, where=slots.legal), 2)
    assert prior[:, 0].mean() == pytest.approx(share, abs=0.01)


def test_the_target_lands_on_the_drawn_actions_of_a_thousand():
    legal, rewards = np.isin(np.arange(1000), [7, 500, 998]), np.arange(1000) / 1000
    root, model = bandit(np.zeros(1000), rewards, legal, 64)
    action, weights, tree = sampled_search(root, model, Gumbel(), 8, count=4)
    drawn, used = np.asarray(tree.leaf.state.actions[0]), np.asarray(tree.leaf.legal[0])
    np.testing.assert_array_equal(action, drawn.max(1))
    np.testing.assert_allclose(weights.sum(1), 1, rtol=1e-5)
    for row, slots, first in zip(weights, drawn, used, strict=True):
        assert sorted(slots[first]) == sorted(set(slots)) == np.flatnonzero(row).tolist()
        assert legal[slots].all()


@pytest.mark.parametrize("count", [5, 64, 65, 362, 4096])
def test_draws_invert_the_distribution_as_numpy_does(count):
    random = np.random.default_rng(count)
    logits, shares = random.normal(size=(3, count)), random.random((3, 200))
    legal = random.random((3, count)) < 0.7
    drawn = jax.jit(distribution_for(Choice(count)).draw)(logits, legal, shares)
    below = np.cumsum(np.exp(logits) * legal, 1)
    wanted = [np.searchsorted(row / row[-1], u) for row, u in zip(below, shares, strict=True)]
    assert np.mean(drawn == np.array(wanted)) > 0.99


def test_a_tree_grows_with_the_samples_and_not_with_the_actions():
    def size(actions, count):
        root, _ = bandit(np.zeros(actions), [], np.ones(actions, bool), 1)
        sampling = Sampling(distribution_for(Choice(actions)), count)
        return tree_bytes(jax.eval_shape(sampling.slots, KEY, root), 10)

    assert size(4096, 16) == size(20, 16) < size(20, 32)


def test_the_squashed_gaussian_agrees_with_scipy():
    policy = distribution_for(Box((1.0,), (5.0,)))
    outputs = policy.tempered(jnp.array([[0.4, np.log(0.3)]]), 4.0)
    drawn = policy.draw(outputs, None, random_shares(jnp.uint32(1), (1, 4000, 1)))
    before = np.arctanh((np.asarray(drawn, float).ravel() - 3) / 2)
    assert stats.kstest(before, stats.norm(0.4, 0.6).cdf).pvalue > 0.01
    density = stats.norm(0.4, 0.6).logpdf(before) + 2 * np.log(np.cosh(before))
    assert np.ptp(policy.log_prob(outputs, drawn)[0] - density) < 1e-2
    assert policy.mode(outputs)[0, 0] == pytest.approx(3 + 2 * np.tanh(0.4))


def test_a_gaussian_stays_finite_at_its_bounds_and_where_they_are_equal():
    policy = distribution_for(Box((0.0, 2.0), (1.0, 2.0)))
    actions = jnp.array([[0.0, 2], [1, 2]])
    gradient = jax.grad(lambda raw: policy.log_prob(policy.from_raw(raw), actions).sum())
    assert np.isfinite(gradient(jnp.array([1e4, -1e4, -1e4, 1e4]))).all()


@pytest.mark.parametrize(
    ("actions", "values"),
    [
        (MultiChoice((5, -1), (6, 1)), [[5, 6], [-1, 0, 1]]),
        (Box((0, -4), (1, 4)), [[0, 0.5, 1], [-4, 0, 4]]),
    ],
)
def test_each_dimension_is_drawn_and_scored_by_its_own_categorical(actions, values):
    policy, odds = distribution_for(actions, bins=3), np.array([[1, 3, 4], [5, 2, 1]])
    outputs = jnp.log(odds).reshape(1, 6)
    drawn = policy.draw(
        outputs, np.ones((1, 0), bool), random_shares(jnp.uint32(2), (1, 20_000, 2))
    )
    pairs, counts = np.unique(drawn[0], axis=0, return_counts=True)
    assert pairs.tolist() == [[a, b] for a in values[0] for b in values[1]]
    wanted = np.outer(odds[0, : len(values[0])], odds[1]).ravel()
    np.testing.assert_allclose(counts / counts.sum(), wanted / wanted.sum(), atol=0.012)
    np.testing.assert_allclose(
        np.exp(policy.log_prob(outputs[0], pairs)), wanted / wanted.sum(), rtol=1e-5
    )


@pytest.mark.parametrize("env", ["pendulum", "gym:tests.toys:Dials-v0"])
def test_uct_plans_with_drawn_actions(env, tmp_path):
    planner = (
        "uct:simulations=200,samples=60"
        if "gym" in env
        else "uct:simulations=60,samples=4,horizon=15,trees=2"
    )
    found = muzero.evaluate(planner, env, episodes=3)["mean_return"]
    assert found > (-0.1 if "gym" in env else -700)
    (report,) = muzero.analyze(planner, env, moves="", tree=tmp_path / "tree.svg")
    assert report["move"] in [move["move"] for move in report["moves"]]
    assert report["move"] in (tmp_path / "tree.svg").read_text("utf-8")
    with pytest.raises(muzero.UserError, match="no notation"):
        muzero.analyze("random", env, moves="1")


def test_exact_search_refuses_vectors_of_actions():
    with pytest.raises(muzero.UserError, match="try every action"):
        muzero.evaluate("alphabeta:depth=2", "pendulum")


def test_with_mode_the_first_slot_holds_the_likeliest_legal_action():
    root, _ = bandit(np.log(PRIOR), [0] * 4, [False, True, True, True], 200)
    first = [
        Sampling(distribution_for(Choice(4)), 3, with_mode=on).slots(KEY, root).state.actions[:, 0]
        for on in (True, False)
    ]
    assert (set(first[0].tolist()), set(first[1].tolist())) == ({1}, {1, 2, 3})

    gaussian = distribution_for(Box((-2.0,), (2.0,)))
    leaf = Leaf(None, jnp.array([[0.5, 0.0]]), jnp.zeros(1), jnp.zeros((1, 0), bool))
    drawn = Sampling(gaussian, 3, with_mode=True).slots(KEY, leaf).state.actions
    assert drawn[0, 0, 0] == pytest.approx(2 * np.tanh(0.5))
    assert len(np.unique(drawn)) == 3
