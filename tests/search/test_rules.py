import math
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from muzero.core.types import Leaf
from muzero.dynamics.simulator import simulator_model
from muzero.search import backup as backups
from muzero.search import interleaved, loop, rowwise
from muzero.search.reuse import reroot
from muzero.search.rules import qscale
from muzero.search.rules.gumbel import Gumbel, halving_schedule
from muzero.search.rules.puct import Noise, Puct
from muzero.search.rules.ucb import Ucb
from tests import toys

RULES = [Puct(), Gumbel(), Ucb()]


def search(
    env,
    rule,
    simulations,
    value=lambda terminal: 0.0 * terminal,
    batch=1,
    prior=None,
    limits=loop.NO_LIMITS,
    backup=backups.mean,
):
    logits = jnp.zeros((batch, env.num_actions)) + (
        0 if prior is None else jnp.log(jnp.array(prior))
    )
    model = simulator_model(env, lambda seeds, states, terminal: (logits, value(terminal)))
    states = jnp.zeros(batch, jnp.int32)
    root = Leaf(states, logits, jnp.zeros(batch), jax.vmap(env.legal)(states))
    return jax.jit(lambda key: loop.search(key, root, model, rule, simulations, limits, backup))(
        jax.random.key(0)
    )


def node(**fields):
    fields = {
        "index": 0,
        "legal": [True] * 3,
        "visits": 10,
        "child_visits": [6, 3, 0],
        "q": [0.5, -0.2, 0],
    } | fields
    return SimpleNamespace(**{name: jnp.array(value) for name, value in fields.items()})


def test_puct_scores_match_the_formula():
    rule = Puct(scale=partial(qscale.by_bounds, min_value=-1, max_value=1))
    c = 1.25 + math.log((10 + 19653) / 19652)
    wanted = [
        q + c * p * math.sqrt(10) / (1 + n)
        for q, p, n in [(0.75, 0.2, 6), (0.4, 0.5, 3), (0, 0.3, 0)]
    ]
    np.testing.assert_allclose(
        rule.score(node(prior=[0.2, 0.5, 0.3]), Noise(jnp.uint32(0), None)), wanted, atol=1e-5
    )


def test_ucb_scores_match_the_formula_and_put_unvisited_moves_first():
    scores = Ucb(1.4).score(node(return_spread=20.0), jnp.uint32(0))
    wanted = [q + 1.4 * 10 * math.sqrt(math.log(10) / n) for q, n in [(0.5, 6), (-0.2, 3)]]
    np.testing.assert_allclose(scores[:2], wanted, rtol=1e-5)
    assert scores[2] > 1e20


def test_sequential_halving_has_the_visits_of_the_paper():
    schedule = halving_schedule(16, 200)
    survivors = [schedule.count(visits) for visits in (2, 3, 8, 9, 20, 21, 48)]
    assert survivors == [16, 8, 8, 4, 4, 2, 2]


def test_gumbel_improves_on_the_prior_where_the_likeliest_moves_do_not():
    bandit = toys.Table({0: [(0, 0, 0), (0, 0, 0), (0, 1, 0)]}, players=1)
    found, _ = search(bandit, Gumbel(2, 1.0), 2, batch=2000, prior=[0.5, 0.3, 0.2])
    assert np.mean(found.action == 2) > 0.4
    assert search(bandit, Gumbel(2, 0.0), 2, prior=[0.5, 0.3, 0.2])[0].action != 2


@pytest.mark.parametrize("rule", RULES)
def test_rewards_on_the_way_are_backed_up_for_their_own_player(rule):
    found, _ = search(toys.rewards_on_the_way(), rule, 3000)
    assert found.action[0] == 1
    assert found.q[0, 1] == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("rule", RULES)
def test_an_extra_turn_keeps_the_sign(rule):
    found, _ = search(toys.extra_turn(), rule, 300)
    assert found.action[0] == 1 and found.q[0, 1] > 0.9


@pytest.mark.parametrize("rule", RULES)
def test_nothing_grows_or_counts_below_a_terminal_and_no_edge_is_illegal(rule):
    env = toys.Table({0: [(1, 0, -1), None, (1, 0, -1)], 1: [None, (0, -1, 0), None]})
    clean, _ = search(env, rule, 40)
    junk, tree = search(env, rule, 40, value=lambda terminal: jnp.where(terminal, jnp.nan, 0))
    np.testing.assert_array_equal(clean.q, junk.q)
    assert (tree.stats.visits > 0).sum() <= 5
    assert not (tree.stats.child_visits * ~tree.leaf.legal).any()


def test_limits_stop_the_tree_from_growing():
    endless = toys.Table({0: [(0, 0, 1), (0, 0, 1)]}, players=1)
    sizes = [
        int((search(endless, Ucb(), 20, limits=limits)[1].stats.visits > 0).sum())
        for limits in (loop.NO_LIMITS, loop.Limits(max_depth=2), loop.Limits(expand_after=9))
    ]
    # With expand_after, each child of the root waits out 9 of its 10 visits.
    assert sizes == [21, 7, 5]


def test_a_reused_subtree_keeps_its_statistics():
    _, tree = search(toys.nim(), Ucb(), 60, batch=2)
    children = tree.stats.children[0, :, 1]
    kept, free = reroot(tree, children, 61)
    for lane, child in enumerate(children):
        np.testing.assert_array_equal(kept.stats.q[0, lane], tree.stats.q[child, lane])
        assert kept.stats.visits[0, lane] == tree.stats.visits[child, lane]
        for row in range(1, int((kept.stats.visits[:, lane] > 0).sum())):
            assert kept.stats.children[kept.parent[row, lane], lane, kept.action[row, lane]] == row
    assert not kept.stats.visits[int(free) :].any()


@pytest.mark.parametrize("length", [1, 7, 16, 17, 82, 129, 1000])
def test_folded_reductions_equal_numpys(length):
    row = np.random.default_rng(length).integers(-9, 9, length).astype(np.float32)
    found = jax.jit(
        lambda x: [f(x) for f in (rowwise.total, rowwise.highest, rowwise.lowest, rowwise.argmax)]
    )(row)
    assert found == [row.sum(), row.max(), row.min(), row.argmax()]


@pytest.mark.parametrize("kernels", ["1", "0"])
def test_the_max_backup_gives_minimax_values_and_the_tree_knows_its_range(kernels, monkeypatch):
    monkeypatch.setenv("MUZERO_KERNELS", kernels)
    found, tree = search(toys.rewards_on_the_way(), Ucb(9.0), 200, backup=backups.highest, batch=2)
    assert found.q.tolist() == [[2, 3]] * 2 and found.value.tolist() == [3, 3]
    assert (tree.q_range.low <= -2).all() and (tree.q_range.high >= 4).all()


@pytest.mark.parametrize("reliability", [0.0, 0.6, 1.0])
def test_fading_values_follow_their_recursion(reliability):
    def estimate(terminal):
        return 0.5 * ~terminal

    game, faded = toys.nim(), backups.fading(jnp.float32(reliability))
    _, tree = search(game, Ucb(), 60, estimate, backup=faded)
    stats, edge = jax.tree.map(lambda x: np.asarray(x)[:, 0], (tree.stats, tree.edge))

    def value(row):
        own = float(tree.leaf.value[row, 0])
        below = [
            visits * (edge.reward[child] + edge.discount[child] * value(child))
            for child, visits in zip(stats.children[row], stats.child_visits[row], strict=True)
            if visits
        ]
        mean = (own + sum(below)) / (1 + stats.child_visits[row].sum())
        return (1 - reliability) * own + reliability * mean

    assert stats.value[0] == pytest.approx(value(0), abs=1e-5)
    if reliability == 1:
        plain = search(game, Ucb(), 60, estimate)[1]
        assert stats.value[0] == pytest.approx(float(plain.stats.value[0, 0]), abs=1e-5)


def test_q_is_scaled_by_the_whole_tree_once_two_values_differ():
    np.testing.assert_allclose(qscale.by_tree(node(q_range=[-1.0, 3])), [0.375, 0.2, 0])
    np.testing.assert_allclose(qscale.by_tree(node(q_range=[0.5, 0.5])), [0.5, -0.2, 0])


def test_a_node_that_waited_for_its_children_still_counts_one_visit_of_its_own():
    class Counting(Ucb):
        def score(self, node, noise):
            is_right = node.visits == 1 + node.child_visits.sum()
            return jnp.array([1.0, 0]) * jnp.where(is_right, 1, -1)

    endless = toys.Table({0: [(0, 0, 1), (0, 0, 1)]}, players=1)
    _, tree = search(endless, Counting(), 20, limits=loop.Limits(expand_after=3))
    assert tree.stats.child_visits[1:, :, 0].any() and not tree.stats.child_visits[..., 1].any()


def test_interleaved_walks_grow_the_trees_of_walks_one_by_one(monkeypatch):
    limits = loop.Limits(max_depth=3, expand_after=2, best_return=1.0)
    together, _ = search(toys.nim(), Ucb(), 60, batch=35, limits=limits)
    monkeypatch.setattr(interleaved, "LEAST_ROOTS", 36)
    alone, _ = search(toys.nim(), Ucb(), 60, batch=35, limits=limits)
    assert len(np.unique(alone.visits, axis=0)) > 1
    np.testing.assert_array_equal(together.visits, alone.visits)
    np.testing.assert_allclose(together.q, alone.q, atol=1e-6)


def test_a_score_of_zero_over_zero_puts_unvisited_moves_first():
    class Dividing(Ucb):
        def score(self, node, noise):
            return node.child_visits / node.child_visits

    found, _ = search(toys.rewards_on_the_way(), Dividing(), 2)
    assert found.visits.tolist() == [[1, 1]]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="kernels are for the CPU")
def test_a_rule_that_loses_the_fast_path_is_told_why_once(capsys):
    class Sorting(Ucb):
        def score(self, node, noise):
            return jnp.sort(node.q)

    for rule in (Ucb(), Sorting(), Sorting(2.0)):
        search(toys.nim(), rule, 2)
    (note,) = capsys.readouterr().err.splitlines()
    assert "the rule uses the operation sort" in note
