"""Rewards and values keep one meaning where features meet."""

import jax
import numpy as np
import pytest
from gymnasium.wrappers import TransformReward

import muzero
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from muzero.runs.train import first_weights
from tests.helpers import TINY
from tests.host.test_gymnasium import Doors

KEY = np.zeros(2, np.uint32)


def doors(scale):
    return lambda: TransformReward(Doors(), lambda reward: scale * reward)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Powers of two scale without rounding."""
    folder = tmp_path_factory.mktemp("units")
    for scale in (1, 1024):
        muzero.train("gym", folder / str(scale), env=doors(scale), overrides=TINY)
    return folder


@pytest.mark.long
def test_visits_under_fixed_limits_do_not_depend_on_the_unit(runs):
    options = "search=puct,q_range=limits,simulations=60"
    small, large = (
        muzero.load(f"{runs / str(scale)}:{options}", env=doors(scale)).search(np.eye(4)[1])
        for scale in (1, 1024)
    )
    assert large.value == pytest.approx(1024 * small.value, rel=1e-3)
    np.testing.assert_array_equal(small.visits, large.visits)


def test_a_run_from_other_weights_finds_its_own_unit(runs, tmp_path):
    muzero.train("gym", tmp_path, env=doors(1), overrides=TINY | {"init": str(runs / "1024")})
    assert muzero.load(tmp_path, env=doors(1)).weights.moments.rewards.unit(20) == 1


def test_weights_for_another_spacing_of_values_give_a_warning(tiny_run, capsys):
    config = load_config("cartpole", TINY | {"init": str(tiny_run), "network.value_spacing": "log"})
    first_weights(config, make_trainer(config))
    assert "value_spacing" in capsys.readouterr().err


@pytest.mark.parametrize("is_clipped", [False, True])
def test_search_in_the_simulator_clips_rewards_as_the_targets_do(is_clipped):
    changes = {"env": "py:tests.training.test_units:Lavish", "targets.clip_rewards": is_clipped}
    policy = make_trainer(load_config("cartpole-alphazero", TINY | changes)).policy
    plan = jax.jit(policy.plan)(policy.network.init(KEY), KEY, policy.blank_position())
    assert plan.q.max() == pytest.approx(1 if is_clipped else 50)


class Lavish(muzero.Env):
    num_actions, max_steps = 2, 1

    def reset(self, key):
        return jax.numpy.zeros(1)

    def step(self, state, action, key):
        return muzero.Step(state, 50.0 + 0 * state[0], 0 * state[0])

    def observe(self, state):
        return state
