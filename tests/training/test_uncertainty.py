"""The ensemble of values, the bonus for counts, and the tasks that need them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import muzero
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from muzero.envs.names import make_task
from muzero.networks.heads import Ensemble
from muzero.networks.moments import RewardSizes
from muzero.training.targets.bonus import Counts
from tests.helpers import TINY

KEY = jax.random.key(0)


def test_the_ensemble_counts_as_its_mean_less_its_spread():
    heads = Ensemble(policy_size=2, bins=5, members=2, pessimism=0.5)
    weights = heads.init(KEY, jnp.ones((3, 4)), method="value")
    weights = jax.tree.map(lambda x: x + 0.1, weights)  # The last layer starts at 0.
    logits = heads.apply(weights, jnp.ones((3, 4)), method="value")
    assert logits.shape == (3, 2, 5) and not np.allclose(logits[:, 0], logits[:, 1])
    assert heads.combine(jnp.float32([[1, 5]])) == 3 - 0.5 * 2


def test_members_that_agree_have_a_finite_slope():
    heads = Ensemble(policy_size=2, bins=5, members=2, pessimism=1.0)
    assert jax.grad(lambda values: heads.combine(values).sum())(jnp.zeros((1, 2))).tolist() == [
        [0.5, 0.5]
    ]


def test_the_bonus_falls_with_visits_and_ends_before_the_run_does():
    bonus, seen, action = Counts(), jnp.eye(3)[jnp.int32([0, 0, 0, 0, 1])], jnp.zeros(5, jnp.int32)
    state = bonus.update(bonus.init(KEY, (3,)), seen, action)
    assert bonus(state, seen, action, 0.0).tolist() == pytest.approx([0.2] * 4 + [0.5])
    assert bonus(state, seen, 1 - action, 0.0).tolist() == [1] * 5
    assert not bonus(state, seen, action, 0.9).any()


@pytest.mark.parametrize("model", ["learned", "simulator"])
@pytest.mark.long
def test_search_sees_the_exact_bonus_of_an_untried_move_and_only_in_training(model):
    changes = {"env": "deepsea:size=4", "model": model, "targets.bonus_weight": 8.0}
    trainer = make_trainer(load_config("explore", TINY | changes))
    learner, dynamics = trainer.learner, trainer.policy.dynamics
    state, start = learner.init(KEY), trainer.task.open().reset(0)
    start = jax.tree.map(lambda x: jnp.stack([x, x]), start._replace(time=None))
    counts = learner.bonus.update(
        state.bonus, start.observation[:1].repeat(3, 0), jnp.zeros(3, int)
    )
    state = state._replace(bonus=counts)

    @jax.jit
    def rewards(weights):
        step, root = dynamics.model(weights), dynamics.leaf(weights, start)
        edge, leaf = step(KEY, root.state, jnp.arange(2))
        return jnp.stack([edge.reward, step(KEY, leaf.state, jnp.arange(2))[0].reward])

    extra = rewards(learner.exploring(state, 0.0)) - rewards(state.weights)
    # A learned model has no observation to count below the root.
    below = [0, 0] if model == "learned" else [8, 8]
    np.testing.assert_allclose(extra, [[8 / 4, 8], below], atol=1e-5)


@pytest.mark.parametrize("env", ["deepsea:size=30", "gym:MiniGrid-Empty-5x5-v0"])
def test_a_rare_reward_outweighs_the_bonus_of_explore(env):
    config = load_config("explore", {"env": env})
    unit = RewardSizes.of(jnp.array([1.0] + [-1e-4] * 9999)).unit(config.network.largest_reward)
    assert config.targets.bonus_weight * unit < 1


@pytest.mark.long
def test_explore_trains_with_an_ensemble_and_slow_targets(tmp_path):
    changes = {"env": "deepsea:size=4", "network.value_heads": 3, "learn.target_rate": 0.1}
    muzero.train("explore", tmp_path, overrides=TINY | changes)
    # The bonus is no part of what an episode earns.
    assert -0.01 <= muzero.evaluate(tmp_path, episodes=1)["mean_return"] <= 0.9901


def test_deepmind_control_holds_each_action_twice():
    ours = make_task("dmc:cartpole-swingup").open()
    from dm_control import suite

    theirs = suite.load("cartpole", "swingup", task_kwargs={"random": 3})
    ours.reset(3), theirs.reset()
    outcome, steps = ours.step(np.float32([1])), [theirs.step([1]) for _ in range(2)]
    assert outcome.reward == pytest.approx(sum(step.reward for step in steps), rel=1e-5)
    assert sum(ours.step(np.float32([0])).truncated for _ in range(499)) == 1
