"""The solver, several leaves at once, and a trained agent's reuse and time limit."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import muzero
from muzero.core.types import Leaf
from muzero.dynamics.rollout import rollout_evaluator
from muzero.dynamics.simulator import simulator_model
from muzero.envs.builtin.explicit_tree import ExplicitTree
from muzero.envs.names import make_task
from muzero.evaluation.grading import Judge
from muzero.planners import lasting
from muzero.runs.planner_names import make_planner
from muzero.search import loop
from muzero.search.rules.gumbel import Gumbel
from muzero.search.rules.puct import Puct
from muzero.search.rules.ucb import Ucb

pytestmark = pytest.mark.optimised

AGENT = "pretrained/connect-four"


def searched(env, states, rule, simulations, limits):
    def evaluate(seeds, states, terminal):
        value = rollout_evaluator(env)(seeds, states, terminal)[1]
        return jnp.zeros((len(seeds), env.num_actions)), value

    legal = jax.vmap(env.legal)(states)
    root = Leaf(states, 0.0 * legal, 0.0 * legal[:, 0], legal)
    run = partial(loop.search, model=simulator_model(env, evaluate), rule=rule, limits=limits)
    return jax.jit(partial(run, simulations=simulations))(jax.random.key(0), root)


@pytest.mark.long
def test_what_is_proved_equals_alpha_beta_in_every_tictactoe_position():
    task = make_task("tictactoe")
    judge = Judge(task)
    planners = [make_planner(f"uct:solver=true,simulations={n}", task) for n in (500, 100_000)]
    for case in judge.all_cases(5000):
        for planner in planners:
            planner.reset(0)
            found = planner.plan(case.position)
            for action, word in enumerate(found.moves["proved"]):
                if word:
                    wanted = judge.move_value(case.position, action)
                    assert word == ["draw", "win", "loss"][int(wanted)], case.moves
            if found.extra["exact"]:
                break
        assert found.extra["exact"] and found.value == judge.value(case.position), case.moves
        assert not judge.value_lost(case, found.action)


@pytest.mark.parametrize("leaves", [1, 3])
def test_proved_values_equal_minimax_on_random_trees(leaves):
    random = np.random.default_rng(leaves)

    def grown(depth):
        if not depth or random.random() < 0.2:
            return float(random.integers(-9, 10))
        return [grown(depth - 1) for _ in range(random.integers(1, 4))]

    def minimax(tree, sign=1):
        return sign * tree if isinstance(tree, float) else max(-minimax(t, -sign) for t in tree)

    trees = [[grown(2), grown(2)] for _ in range(20)]
    env = ExplicitTree(trees)
    found, _ = searched(env, jnp.arange(1, 21), Ucb(20.0), 300, loop.Limits(None, 1, 9.0, leaves))
    assert found.solved.all()
    assert found.value.tolist() == [minimax(tree, -1) for tree in trees]
    chosen = [-minimax(tree[a]) for tree, a in zip(trees, found.action.tolist(), strict=True)]
    assert chosen == found.value.tolist()


@pytest.mark.parametrize("rule", [Ucb(), Puct(), Gumbel()], ids=["ucb", "puct", "gumbel"])
def test_leaves_spend_every_simulation_on_new_nodes_and_leave_nothing_pending(rule):
    env = muzero.make_env("connect-four")
    states = jax.vmap(env.reset)(jax.random.split(jax.random.key(0), 2))
    found, tree = searched(env, states, rule, 62, loop.Limits(leaves=4))
    assert found.visits.sum(1).tolist() == [62, 62] and not tree.stats.pending.any()
    assert (tree.stats.visits == 1 + tree.stats.child_visits.sum(2)).all()
    if isinstance(rule, Gumbel):
        alone, _ = searched(env, states, rule, 62, loop.Limits())
        assert (np.sort(found.visits) == np.sort(alone.visits)).all()


def test_more_leaves_than_moves_share_their_nodes():
    env = ExplicitTree([[1, 2], [0, 5]])
    found, tree = searched(env, jnp.zeros(1, int), Ucb(), 64, loop.Limits(leaves=16))
    assert (found.visits.sum(), (tree.stats.visits > 0).sum(), found.action[0]) == (64, 7, 0)


def test_analyze_and_the_drawing_show_proofs(tmp_path):
    tree = tmp_path / "tree.svg"
    for planner in ("uct:solver=true,simulations=3000", f"{AGENT}:solver=true,simulations=200"):
        found = muzero.analyze(planner, "connect-four", moves="4455", tree=tree)[0]
        assert found["exact"] and found["value"] == 1 and found["move"] in "36"
        assert {m["move"] for m in found["moves"] if m["proved"] == "win"} <= {"3", "6"}
        assert "win<" in tree.read_text() and "loss<" in tree.read_text()


def test_an_agent_keeps_its_subtree_and_searches_on_for_its_time():
    task = make_task("connect-four")
    agent, episode = make_planner(f"{AGENT}:reuse=true,simulations=64,leaves=4", task), task.open()
    first = agent.plan(episode.reset(0))
    second = agent.plan(episode.step(first.action).position)
    assert first.moves["visits"].sum() == 64 == second.nodes
    assert 64 < second.moves["visits"].sum() <= 63 + first.moves["visits"][first.action]
    agent.reset()
    assert agent.plan(episode.position).moves["visits"].sum() == 64

    timed = make_planner(f"{AGENT}:seconds=0.2,simulations=8", task)
    timed.compile(episode.position)
    found = timed.plan(episode.position)
    assert found.nodes == found.moves["visits"].sum() > 8


@pytest.mark.parametrize(
    ("planner", "env", "words"),
    [
        ("uct:solver=true", "pig:goal=5", "without chance"),
        ("uct:solver=true", "gym:CartPole-v1", "need a simulator"),
        ("uct:solver=true,trees=2", "tictactoe", "one tree"),
        ("pretrained/connect-four-muzero:solver=true", "connect-four", "model = 'simulator'"),
        (f"{AGENT}:leaves=2,backend=mctx", "connect-four", "backend = 'native'"),
    ],
)
def test_what_cannot_be_proved_or_batched_is_refused(planner, env, words):
    with pytest.raises(muzero.UserError, match=words):
        make_planner(planner, make_task(env))


def test_the_reported_value_is_that_of_best_play_and_not_of_the_moves_tried():
    # O must block at c1, which draws. Every other move loses.
    (found,) = muzero.analyze("pretrained/tictactoe:simulations=64", moves="a1 b2 b1")
    assert found["move"] == "c1" and abs(found["value"]) < 0.2
    tried = [move for move in found["moves"] if move["visits"]]
    assert sum(move["visits"] * move["q"] for move in tried) / 64 < -0.4


@pytest.mark.parametrize(
    ("env", "option"), [("tictactoe", "solver"), ("tictactoe", "graph"), ("pig:goal=20", "reuse")]
)
def test_no_simulation_copies_an_array_of_the_whole_tree(env, option):
    planner = make_planner(f"uct:simulations=3500,{option}=true", task := make_task(env))
    search, key, one = planner._lasting, planner.next_key(), np.int32(1)
    at = planner._batch([task.open().reset(0)], key)
    tree, _ = lasting._start.eval_shape(search.policy, search.rows, None, key, at, None, one)
    text = lasting._grow.lower(search.policy, None, key, tree, one, one).compile().as_text()
    assert f"[{search.rows},1" in text
    assert not re.findall(rf"\[{search.rows},1.* copy\(.*while", text)
