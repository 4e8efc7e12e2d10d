"""The loss's arithmetic, on a model of two numbers whose gradients are worked by hand."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import muzero
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from muzero.training.learner import Sample
from muzero.training.replay import ring
from tests.helpers import TINY

KEY = jax.random.key(0)


class Scalar(muzero.Model):
    """h(o) = a · o and g(s) = b · s, from a = 2 and b = 3."""

    def setup(self):
        self.a = self.param("a", nn.initializers.constant(2.0), ())
        self.b = self.param("b", nn.initializers.constant(3.0), ())

    def represent(self, observation):
        return self.a * observation[:, :1]

    def dynamics(self, state, action):
        return self.b * state, state

    def predict(self, state):
        return state


def learner(**changes):
    fixed = {"network.model": Scalar, "network.normalize_observations": False, "discount": 1}
    fixed |= {"targets.unroll": 2, "network.learned_discount": False}
    sizes = {"network.value_bins": 3, "network.value_limit": 10, "targets.n_step": 1}
    return make_trainer(load_config("cartpole", TINY | fixed | sizes | changes)).learner


def window(one, batch=1, **fields):
    """Every observation is 1, every policy (1, 0), and no episode ends."""
    steps = ring.empty_steps(one.window, batch, one.step)
    return steps._replace(
        **{
            "observation": steps.observation + 1,
            "discount": steps.discount + 1,
            "policy": steps.policy.at[..., 0].set(1),
        }
        | {name: jnp.array(value) for name, value in fields.items()}
    )


def metrics_and_gradient(one, steps, of="loss", weight=None):
    def run(params):
        # The batch is made inside, so that a gradient through a target would show.
        weights = first._replace(params=params)
        batch = one.make_batch(weights, KEY, Sample(steps))._replace(weight=weight)
        metrics = one.loss(weights, batch)[1][0]
        return metrics[of], metrics

    first = one.network.init(KEY)
    gradient, metrics = jax.jit(jax.grad(run, has_aux=True))(first.params)
    return metrics, gradient


@pytest.mark.parametrize("unroll", [1, 4])
def test_the_real_step_weighs_as_much_as_all_imagined_ones(unroll):
    # The heads start at zero, so each step's cross-entropy is ln(number of classes).
    weights = {"learn.value_weight": 0.25, "learn.reward_weight": 3, "learn.consistency_weight": 0}
    one = learner(**{"targets.unroll": unroll}, **weights)
    found, _ = metrics_and_gradient(one, window(one))
    wanted = {"policy_loss": 2 * math.log(2), "value_loss": 2 * math.log(3)}
    wanted |= {"reward_loss": math.log(3), "loss": 2 * math.log(2) + 3.5 * math.log(3)}
    wanted |= {"policy_entropy": math.log(2), "policy_kl": math.log(2)}
    assert {name: found[name] for name in wanted} == pytest.approx(wanted, rel=1e-5)


def test_the_gradient_is_halved_between_imagined_steps():
    # s₂ = b·s₁ = b·b·a. In full, ∂s₂/∂a = b² = 9 and ∂s₂/∂b = s₁ + b·s₀ = 6 + 6.
    # What flows through s₁ is halved: 4.5, and 6 + 3.
    last = muzero.Loss("last", lambda unroll: unroll.embedding[2].sum())
    one = learner(**{"learn.losses": last})
    found, gradient = metrics_and_gradient(one, window(one), "last_loss")
    assert (found["last_loss"], gradient["a"], gradient["b"]) == (18, 4.5, 9)


def test_no_gradient_flows_into_the_encoding_of_the_real_observation():
    # (a·b − a)² = 16. With the second a held fixed, ∂/∂a = 2·4·b = 24. Otherwise it would be 16.
    one = learner(**{"targets.unroll": 1})
    found, gradient = metrics_and_gradient(one, window(one), "consistency_loss")
    assert (found["consistency_loss"], gradient["a"], gradient["b"]) == (16, 24, 16)


def test_no_gradient_flows_into_the_value_target():
    target = muzero.Loss("target", lambda unroll: unroll.targets.value.sum())
    one = learner(
        **{"learn.losses": target, "learn.consistency_weight": 0, "learn.weight_decay": 0}
    )
    one_head = {"kernel": jnp.array([[0.0, 0, 1]]), "bias": jnp.zeros(3)}
    weights = one.network.init(KEY)
    params = weights.params | {"value_head": one_head}

    def target_sum(params):
        now = weights._replace(params=params)
        return one.loss(now, one.make_batch(now, KEY, Sample(window(one))))[1][0]["target_loss"]

    value, gradient = jax.jit(jax.value_and_grad(target_sum))(params)
    assert value > 1 and not any(np.any(x) for x in jax.tree.leaves(gradient))


def test_importance_weights_scale_each_position():
    # Chances of 1 and 4 with β = 0.5 give 1 and 1/2, or 4/3 and 2/3 at a mean of 1.
    weight = ring.importance(jnp.array([1.0, 4]), 0.5)
    np.testing.assert_allclose(weight, [4 / 3, 2 / 3], rtol=1e-6)
    one = learner(**{"targets.unroll": 1})
    steps = window(one, 2)
    steps = steps._replace(observation=steps.observation * jnp.array([1, 2])[:, None])
    found, _ = metrics_and_gradient(one, steps, weight=weight)
    assert found["consistency_loss"] == pytest.approx((4 / 3 * 16 + 2 / 3 * 64) / 2)


def test_after_the_end_value_and_reward_are_learned_and_after_a_truncation_nothing():
    one = learner()
    ended, _ = metrics_and_gradient(one, window(one, discount=[[0.0], [1], [1], [1]]))
    cut, _ = metrics_and_gradient(one, window(one, truncated=[[True], [False], [False], [False]]))
    names, two, three = ("policy_loss", "value_loss", "reward_loss"), math.log(2), math.log(3)
    assert [ended[name] for name in names] == pytest.approx([two, 2 * three, three])
    assert [cut[name] for name in names] == pytest.approx([two, three, three / 2])
    assert ended["consistency_loss"] == cut["consistency_loss"] == 0


@pytest.mark.long
def test_a_truncated_step_bootstraps_from_the_current_network():
    trainer = make_trainer(
        load_config("cartpole", TINY | {"env": "pendulum", "replay.capacity": 80})
    )
    one, store = trainer.learner, trainer.start().replay
    steps = ring.empty_steps(10, 4, one.step)
    steps = steps._replace(truncated=steps.truncated.at[3, 1].set(True), next_value=steps.value + 7)
    reached = jax.random.normal(KEY, steps.observation.shape)
    # Rows 30 to 39 of a ring of 20.
    store = ring.add(store, 30, steps, reached)
    weights = one.network.init(KEY)
    weights = weights._replace(
        params=jax.tree.map(lambda x: jnp.sin(7 * x + x.size), weights.params)
    )
    head = {"kernel": jax.random.normal(KEY, (8, 31)), "bias": jnp.zeros(31)}
    weights = weights._replace(params=weights.params | {"value_head": head})
    found = one.sample(weights, store, ring.Starts(jnp.array([31, 31]), jnp.array([1, 2]))).steps
    wanted = np.full((one.window, 2), 7.0)
    wanted[2, 0] = one.network(weights, reached[3, 1][None])[1][0]
    np.testing.assert_allclose(found.next_value, wanted, rtol=1e-4)


def test_episodes_that_are_cut_at_a_resume_are_worth_what_search_found():
    one = learner()
    steps = window(one, reward=[[1.0]] * 4, value=[[5.0]] * 4)
    cut = ring.cut_episodes(steps, 7, 0.5)
    assert cut.truncated[:, 0].tolist() == [False, False, True, False]
    assert 1 + 0.5 * cut.next_value[2, 0] == 5
