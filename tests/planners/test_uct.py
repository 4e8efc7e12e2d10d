import numpy as np
import pytest

import muzero
from muzero.envs.names import make_task
from muzero.runs.planner_names import make_planner

pytestmark = pytest.mark.optimised


def visits(report):
    return sum(move["visits"] for move in report["moves"])


@pytest.mark.parametrize(
    ("options", "total"),
    [("", 300), (",trees=3", 900), (",rollouts=4,expand_after=5,depth=4", 300)],
)
def test_uct_blocks_a_threat(options, total):
    (report,) = muzero.analyze(f"uct:simulations=300{options}", "connect-four", moves="15252 5")
    assert (report["move"], visits(report)) == ("5", total)


def test_a_budget_in_seconds_is_used():
    (report,) = muzero.analyze("uct:seconds=0.1", "tictactoe", moves="")
    assert visits(report) == report["nodes"] > 9


def test_the_subtree_is_kept_between_moves():
    task = make_task("tictactoe")
    planner, episode = make_planner("uct:simulations=300", task), task.open()
    first = planner.plan(episode.reset(0))
    second = planner.plan(episode.step(first.action).position)
    assert second.moves["visits"].sum() == 300 + first.moves["visits"].max() - 1


def test_uct_balances_the_pole_with_the_default_c():
    assert muzero.evaluate("uct:simulations=400", "cartpole", episodes=3)["mean_return"] > 400


def test_copies_of_a_gymnasium_environment_cannot_foresee_its_coin():
    returns = muzero.evaluate("uct:simulations=8,horizon=1", "gym:tests.toys:Coin-v0", episodes=12)[
        "returns"
    ]
    assert 3.5 < np.mean(returns) < 6.5


def test_uct_plans_on_copies_of_gymnasiums_cartpole():
    assert muzero.evaluate("uct:simulations=30", "gym:CartPole-v0", episodes=1)["mean_return"] > 100


@pytest.mark.parametrize(
    ("planner", "env", "complaint"),
    [
        ("uct", "gym:tests.toys:LockedCoin-v0", "cannot be copied"),
        ("uct", "gym:tests.toys:NanCoin-v0", "NaN"),
        ("uct:simulations=50000000,trees=4000", "connect-four", "GB of memory"),
        ("uct:simulation=5", "cartpole", "Did you mean 'simulations'"),
        ("utc", "cartpole", "Did you mean 'uct'"),
        ("alphabeta:depth=2", "gym:CartPole-v1", "deterministic JAX environment"),
        ("alphabeta", "cartpole", "too long"),
        ("random", "hex:size=14", "sizes 2 to 13"),
        ("random", "conect-four", "Did you mean 'connect-four'"),
        ("random", "gym:Acrobat-v1", "Did you mean 'Acrobot-v1'"),
        ("random", "py:no_such_module:make", "cannot import"),
        ("uct", "pgx:kuhn_poker", "hidden information"),
    ],
)
def test_misfits_are_refused(planner, env, complaint):
    with pytest.raises(muzero.UserError, match=complaint):
        muzero.evaluate(planner, env, episodes=1)
