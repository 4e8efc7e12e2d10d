"""Rewards of any size, and what a run says when it does not learn."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest

import muzero
from muzero.networks.moments import RewardSizes
from muzero.runs.callbacks import Symptoms
from tests.host.test_gymnasium import Doors


def test_the_unit_is_the_mean_size_unless_one_reward_is_far_larger():
    sizes = RewardSizes(*jnp.zeros(3))
    assert sizes.unit(200) == 1
    for rewards in ([0, -2, 0], [0, 0], [1, 6]):
        sizes = sizes.merged(RewardSizes.of(jnp.float32(rewards)))
    assert sizes.unit(200) == 3
    assert RewardSizes.of(jnp.ones(9999).at[0].set(1e5)).unit(200) == 500


@pytest.mark.parametrize("scale", [0.001, 1000])
@pytest.mark.long
def test_rewards_of_any_size_are_learned_and_valued_in_their_own_terms(scale, tmp_path):
    def env():
        return gymnasium.wrappers.TransformReward(Doors(), lambda reward: scale * reward)

    changes = {"steps": 4000, "search.simulations": 4, "monitor.times": 1}
    assert muzero.train("gym", tmp_path, env=env, overrides=changes)[
        "eval_return"
    ] == pytest.approx(3 * scale)
    agent = muzero.load(tmp_path, env=env)
    rewards = [agent.dynamics(agent.represent(np.eye(4)[1]), action)[1] for action in (0, 1)]
    assert rewards == pytest.approx([0, scale], abs=0.15 * scale)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, ""),
        ({"policy_entropy": 0.0}, ""),
        ({"episodes": 0}, "no episode has ended"),
        ({"rewarded_steps": 0}, "every reward so far was 0"),
        ({"policy_entropy": 0.0, "return": 9.0}, "the policy has collapsed"),
    ],
)
def test_a_run_says_once_what_looks_wrong(changes, words, capsys):
    watch = Symptoms(30_000, is_discrete=True, is_game=False)
    for steps in range(0, 30_000, 500):
        sound = {"episodes": 5, "rewarded_steps": 5, "policy_entropy": 0.5, "return": steps}
        watch({"env_steps": steps, **sound, **changes})
    said = capsys.readouterr().err
    assert words in said and said.count("warning") == bool(words)
