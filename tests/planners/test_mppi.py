import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import muzero
from muzero.core.actions import Choice
from muzero.core.distributions import distribution_for
from muzero.core.types import Edge, Leaf
from muzero.envs.names import make_task
from muzero.planners.mppi import Mppi
from muzero.runs.planner_names import make_planner
from tests.helpers import python


class Target(muzero.Env):
    """Each of three moves pays minus its squared distance from a point."""

    action_space, max_steps = gymnasium.spaces.Box(-2, 2, (2,)), 3

    def reset(self, key):
        return jnp.zeros(())

    def step(self, state, action, key):
        return muzero.Step(state + 1, -((action - jnp.array([1, -0.5])) ** 2).sum(), state < 2)

    def observe(self, state):
        return state[None]


def test_returns_stop_at_the_end_flip_sides_and_replace_illegal_moves():
    def step(key, state, action):
        """Action a pays a + 1, the other player moves, and the third move ends the game."""
        over, legal = state == 2, jnp.tile(jnp.array([False, True]), (len(state), 1))
        edge = Edge(action + 1.0, jnp.where(over, 0, -0.5), over)
        return edge, Leaf(state + 1, None, jnp.full(len(state), 8.0), legal)

    model = muzero.PlanningModel(step, distribution_for(Choice(2)), None)
    root = Leaf(jnp.zeros(1, int), None, jnp.zeros(1), jnp.ones((1, 2), bool))
    found = [model.returns(jax.random.key(0), root, jnp.zeros((1, 1, h), int)) for h in (1, 2, 5)]
    assert np.ravel(found).tolist() == [1 - 4, 1 - 1 + 2, 1 - 1 + 0.5]


@pytest.mark.parametrize("simulations", [2, 7, 16, 100, 999, 5000])
def test_the_budget_is_nearly_used_and_never_passed(simulations):
    assert 0.85 * simulations <= np.prod(Mppi(0, 0, 0.3).budget(simulations)) <= simulations


def test_it_finds_the_best_continuous_action():
    found = muzero.evaluate("mppi:horizon=3,simulations=3000", env=Target(), episodes=3)
    assert found["mean_return"] > -0.2  # Random play gets −11.75.
    assert found["nodes_per_move"] == 3000


class Ledge(muzero.Env):
    """After action 0 only one of three moves pays. After any other, all do."""

    num_actions, max_steps = 3, 2

    def reset(self, key):
        return jnp.int32(-1)

    def step(self, state, action, key):
        pays = (state > 0) | ((state == 0) & (action == 0))
        return muzero.Step(jnp.int32(action), jnp.float32(pays), jnp.float32(state < 0))

    def observe(self, state):
        return jnp.float32(state)[None]


def test_among_equally_good_sequences_it_keeps_off_the_narrow_path():
    planner = make_planner("mppi:horizon=2,simulations=256", task := make_task(Ledge()))
    assert 0 not in set(planner.choose([task.open().reset(0)] * 50, seed=0))


def test_it_plans_on_gymnasium_copies():
    env = "gym:CartPole-v1:max_episode_steps=60"
    assert (
        muzero.evaluate("mppi:horizon=12,simulations=144", env=env, episodes=1)["mean_return"] == 60
    )


def test_it_plays_on_a_trained_model_with_the_calls_that_tree_search_has():
    found = muzero.evaluate("pretrained/cartpole:planner=mppi,simulations=40", episodes=2)
    assert (found["nodes_per_move"], found["mean_return"] > 400) == (40, True)


TRAINS = """
import tempfile, muzero
from tests.helpers import TINY

changes = {"search.planner": "mppi", "search.simulations": 16, "replay.reanalyse": 0.5}
changes["targets.lookahead"] = 0
for preset in ("cartpole-alphazero", "pendulum"):
    with tempfile.TemporaryDirectory() as out:
        muzero.train(preset, out, overrides=TINY | changes, callbacks=(rows := []).append)
    assert rows[-1]["value_loss"] < rows[0]["value_loss"]
"""


@pytest.mark.long
@pytest.mark.optimised
def test_it_trains_with_the_compiler_that_users_have():
    python(TRAINS)
