"""Planning under chance, against values that are known."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import muzero
from muzero.core.chance import ChanceModel
from muzero.core.types import Leaf
from muzero.dynamics.simulator import simulator_model
from muzero.envs.names import make_task
from muzero.runs.planner_names import make_planner
from muzero.search import loop
from muzero.search.rules.gumbel import Gumbel
from muzero.search.rules.puct import Puct
from muzero.search.rules.ucb import Ucb
from tests import toys


def value(planner, env, moves=""):
    return muzero.analyze(planner, env, moves=moves)[0]["value"]


@pytest.mark.parametrize(
    ("goal", "wins"),
    [(10, 0.709424), (20, 0.615559), pytest.param(100, 0.530593, marks=pytest.mark.long)],
)
def test_expectimax_gives_pigs_values(goal, wins):
    """Neller and Presser, 2004, give 0.5306 for a goal of 100."""
    assert (1 + value("expectimax", f"pig:goal={goal}")) / 2 == pytest.approx(wins, abs=1e-6)


def test_expectimax_exactly_and_to_a_depth():
    totals = np.zeros(32)
    for total in range(21, -1, -1):
        totals[total] = max(total, totals[total + 1 : total + 11].mean())
    assert value("expectimax", toys.ListedCards()) == pytest.approx(totals[0], rel=1e-6)
    # One card, then stop.
    assert value("expectimax:depth=2", toys.ListedCards()) == pytest.approx(5.5)
    assert value("expectimax", toys.rewards_on_the_way()) == 3


class Wager(muzero.Env):
    """1 for certain, or a uniform draw that then pays its square: 1/3 on average."""

    num_actions, max_steps, deterministic = 2, 2, False

    def reset(self, key):
        return jnp.float32(-1)

    def step(self, drawn, action, key):
        starts = drawn < 0
        reward = jnp.where(starts, 1.0 - action, drawn**2)
        return muzero.Step(jax.random.uniform(key), reward, 1.0 * (starts & (action == 1)))

    def observe(self, drawn):
        return drawn[None]


def search(env, rule, simulations, lanes=8):
    def evaluate(seeds, states, terminal):
        return jnp.zeros((lanes, 2)), jnp.zeros(lanes)

    model, states = simulator_model(env, evaluate), jnp.full(lanes, env.reset(None))
    assert isinstance(model, ChanceModel)
    root = Leaf(states, *evaluate(None, None, None), jnp.ones((lanes, 2), bool))
    return jax.jit(lambda key: loop.search(key, root, model, rule, simulations))(jax.random.key(0))


@pytest.mark.parametrize("kind", [toys.Cards, toys.ListedCards])
@pytest.mark.parametrize(
    ("rule", "kernels"), [(Ucb(), "1"), (Puct(), "1"), (Gumbel(), "1"), (Gumbel(), "0")]
)
def test_a_gamble_is_worth_its_expectation(kind, rule, kernels, monkeypatch):
    monkeypatch.setenv("MUZERO_KERNELS", kernels)
    # From 20 one card in ten gives 21, so drawing is worth 2.1 at best.
    found, tree = search(kind(20), rule, 600)
    visits = tree.stats.visits
    assert (found.action == 0).all() and np.allclose(found.q[:, 0], 20)
    assert (found.visits.sum(1) == 600).all() and ((visits > 0).sum(0) < 50).all()
    if isinstance(rule, Gumbel):
        assert found.q[:, 1].mean() == pytest.approx(2.1, abs=0.35)


def test_outcomes_that_never_repeat_still_let_the_tree_grow_deeper():
    found, tree = search(Wager(), Gumbel(), 6000, lanes=16)
    assert found.q[:, 1].mean() == pytest.approx(1 / 3, abs=0.04)
    assert ((tree.parent == 0) & (tree.action == 1) & (tree.stats.visits > 0)).sum(
        0
    ).max() <= 0.7 * 3010**0.75


def test_uct_does_not_gamble():
    assert (
        muzero.evaluate("uct:simulations=2000", toys.Cards(17), episodes=20)["returns"] == [17] * 20
    )


class Gamble(gymnasium.Env):
    """1 for certain, or 3 one time in five."""

    action_space = observation_space = gymnasium.spaces.Discrete(2)

    def __init__(self, own=True):
        self.own = own

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.np_random.random()
        return 0, {}

    def step(self, action):
        luck = (self.np_random if self.own else np.random).random() < 0.2
        return 0, 3.0 * luck if action else 1.0, True, False, {}


@pytest.mark.parametrize("own", [True, False])
def test_uct_samples_a_random_gymnasium_step_afresh(own):
    np.random.seed(0)
    assert muzero.evaluate("uct:simulations=200,c=4", Gamble(own), episodes=8)["returns"] == [1] * 8


def test_a_deterministic_gymnasium_task_keeps_its_plain_tree():
    task = make_task("gym:CartPole-v1")
    planner = make_planner("uct:simulations=8,horizon=5", task)
    tree = planner.watch(task.open().reset(0))[1]
    assert tree.outcomes is None


@pytest.mark.parametrize("planner", ["alphabeta", "alphabeta:depth=5", "minimax", "expectimax"])
def test_exact_search_takes_the_quicker_win(planner):
    env = toys.shuttle()
    (report,) = muzero.analyze(planner, env, moves="")
    assert (report["move"], report["value"]) == ("1", 1)


@pytest.mark.parametrize("planner", ["alphabeta", "expectimax"])
def test_exact_search_is_right_where_positions_repeat_and_time_runs_out(planner):
    # The win takes the moves 1, 0, 1. Move 0 wastes two steps, and the table meets it first.
    env = toys.Table(
        {
            0: [(1, 0, -1), (2, 0, -1)],
            1: [(0, 0, -1), None],
            2: [(3, 0, -1), None],
            3: [None, (0, 1, 0)],
        },
        max_steps=6,
    )
    env.__class__ = type(
        "Keyed", (toys.Table,), {"key": lambda _, s: jnp.stack([s, s]).astype(jnp.uint32)}
    )
    assert [value(planner, env, "0 0 " * wasted) for wasted in range(3)] == [1, 1, 0]
    assert muzero.grade(planner, env)["worst_results"] == [1, -1]


def test_grading_under_chance_counts_the_value_lost():
    assert muzero.grade("expectimax", "pig:goal=10")["mistakes"] == 0
    # Looking one move ahead it always stops, which from 13 earns 13 in place of 14.
    report = muzero.grade("expectimax:depth=1", toys.ListedCards(13))
    lost = sum(range(14, 22)) / 10 - 13
    assert (report["positions"], report["mistakes"]) == (9, 1)
    assert report["value_lost"] == pytest.approx(lost / 9, rel=1e-5)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"outcome_probabilities": lambda *_: jnp.full(10, 0.11)}, "sum to 1, not to 1.1"),
        ({"outcome_probabilities": lambda *_: jnp.arange(1.0, 11) / 55}, "as often"),
        ({"step_with_outcome": lambda s, t, a, o: s._after(t, a, o + 1)}, "none of the listed"),
        ({"step_with_outcome": muzero.Env.step_with_outcome}, "go together"),
        ({"deterministic": True}, "deterministic = False"),
    ],
)
def test_outcomes_that_are_wrong_are_refused(changes, complaint):
    with pytest.raises(muzero.UserError, match=complaint):
        muzero.check_env(type("Faulty", (toys.ListedCards,), changes)())


def test_what_expectimax_cannot_list_is_refused(monkeypatch):
    with pytest.raises(muzero.UserError, match="lists its outcomes"):
        value("expectimax", toys.Cards())
    monkeypatch.setattr("muzero.search.exact.expectimax.MOST_STATES", 500)
    with pytest.raises(muzero.UserError, match="too many states.*Add depth="):
        value("expectimax", "pig:goal=20")


@pytest.mark.parametrize("planner", ["uct:simulations=100", "expectimax"])
def test_trees_show_their_chance_nodes(planner, tmp_path):
    muzero.analyze(planner, "pig:goal=10", moves="", tree=tmp_path / "a.svg")
    assert all(f"die {face}" in (tmp_path / "a.svg").read_text("utf-8") for face in range(1, 7))
