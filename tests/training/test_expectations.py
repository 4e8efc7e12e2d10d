"""Values and rewards are expectations in the task's own units, and their range follows the task."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import muzero
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config, presets
from muzero.networks.support import Support
from muzero.training.optimizer import built_in
from muzero.training.targets.bonus import Counts
from tests.helpers import TINY
from tests.toys import Boxes


@pytest.mark.parametrize("is_log", [False, True])
@pytest.mark.parametrize("bins", [2, 3, 31, 64])
def test_the_mean_of_encoded_numbers_decodes_to_their_mean(is_log, bins):
    support, random = Support(500.0, bins, 0.25, is_log), np.random.default_rng(bins)
    samples = np.float32(random.standard_cauchy((50, 40)).clip(-125, 125))
    learned = support.encode(samples).mean(1)
    np.testing.assert_allclose(learned.sum(-1), 1, rtol=1e-5)
    np.testing.assert_allclose(support.decode(jnp.log(learned)), samples.mean(1), atol=1e-3)


class Skewed(muzero.Env):
    """Two moves. The second is a sure 1, a rare prize worth 3, or a rare loss worth −2."""

    num_actions, max_steps, deterministic = 3, 2, False

    def reset(self, key):
        return jnp.zeros(())

    def step(self, time, action, key):
        is_rare = jax.random.uniform(key) < 0.1
        paid = jnp.array([1, 40 * is_rare - 1, 3 - 50 * is_rare])[action]
        return muzero.Step(time + 1, time * paid, 1 - time)

    def observe(self, time):
        return jnp.stack([time, 1 - time])


@pytest.mark.long
def test_a_learned_q_is_the_expectation_of_skewed_rewards(tmp_path):
    changes = {
        "steps": 24_000,
        "collect.random_moves": 0.6,
        "collect.steps": 40,
        "monitor.times": 0,
    }
    changes |= {
        "learn.updates": 15,
        "learn.batch_size": 128,
        "network.width": 32,
        "targets.unroll": 1,
    }
    muzero.train("gym", tmp_path, env=Skewed(), overrides=changes)
    agent = muzero.load(tmp_path, Skewed())
    last = agent.search(np.float32([1, 0]))
    np.testing.assert_allclose(last.q, [1, 3, -2], atol=0.8)
    assert last.action == 1
    assert agent.predict(agent.represent(np.float32([0, 1])))[1] == pytest.approx(0.99 * 3, abs=0.8)


def test_only_the_preset_of_the_paper_averages_squashed_values():
    names = [name for name in presets() if not name.startswith("offline")]
    assert [name for name in names if load_config(name).network.squashed_mean] == ["cartpole-paper"]


@pytest.mark.parametrize(
    ("preset", "changes", "largest_return"),
    [
        ("game", {"env": "openspiel:maedn"}, 3),
        ("game", {"env": Boxes()}, 2),
        ("gym", {"discount": 0.9995}, 2000),
        ("gym", {"discount": 1}, 500),
        ("puzzle", {"env": "gym:CliffWalking-v1"}, 20),
    ],
)
def test_the_range_follows_the_task(preset, changes, largest_return):
    """With `scale_rewards` a return counts in the largest reward."""
    size = load_config(preset, changes).network
    assert size.value_limit >= largest_return * (size.largest_reward if size.scale_rewards else 1)


@pytest.mark.long
def test_a_limit_that_real_returns_pass_stops_the_run(tmp_path):
    with pytest.raises(muzero.UserError, match="pass network.value_limit = 2"):
        muzero.train("cartpole", tmp_path, overrides=TINY | {"network.value_limit": 2})


@pytest.mark.parametrize("preset", ["gym", "explore", "puzzle"])
def test_the_discount_does_not_depend_on_the_kind_of_observation(preset):
    envs = ("cartpole", "slide", "gym:tests.toys:Lamp-v0")
    assert len({load_config(preset, {"env": env}).discount for env in envs}) == 1


def test_counts_stay_with_their_states_when_the_range_grows():
    bonus, moves = Counts(), np.zeros(1, np.int32)
    state, visits = (
        bonus.init(None, (2,)),
        {(5, 7): 3, (6, 7): 2, (-40, 7): 4, (5, 2): 1, (90, 7): 5},
    )
    for cell, times in visits.items():
        for _ in range(times):
            state = bonus.update(state, np.float32([cell]), moves)
    counted = [1 / bonus(state, np.float32([cell]), moves, 0.0)[0] - 1 for cell in visits]
    np.testing.assert_allclose(counted, list(visits.values()))


def test_muon_takes_every_hidden_layer_and_no_output():
    config = load_config("gym", {"env": gym.make("MountainCar-v0")})
    params = make_trainer(config)._shapes.weights.params
    state = jax.eval_shape(built_in(config.learn).transformation.init, params)
    taken = state[1].inner_states["muon"].inner_state[0].mu
    assert jax.tree.leaves(taken["encoder"])[0].shape[0] == 2
    assert not jax.tree.leaves([taken[x] for x in ("value_head", "reward_head", "auxiliary")])
