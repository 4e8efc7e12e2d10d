"""Targets from one step of lookahead, and the exploration that goes with them."""

import math
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import muzero
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from muzero.core.actions import Box, Choice
from muzero.core.distributions import SquashedGaussian
from muzero.core.types import Position
from muzero.networks.support import SquashedSupport
from muzero.training.acting.actors import Move, Phase, Turn, explore
from muzero.training.learner import Sample
from muzero.training.losses import actor_loss
from muzero.training.settings.collect import CollectSettings
from muzero.training.targets.lookahead import Lookahead, soft_greedy
from tests.helpers import TINY
from tests.training.test_loss import learner, window

KEY = jax.random.key(0)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_the_softmax_is_in_units_of_the_mean_gap(scale):
    """The gaps that count are 1 and 3, so their mean is 2."""
    q, counted = (
        scale * jnp.array([[5.0, 4, 99], [-3, 0, 0]]),
        jnp.array([[1, 1, 0], [1, 1, 1]]) > 0,
    )
    odds = np.array([[1, math.exp(-1), 0], [math.exp(-3), 1, 1]])
    np.testing.assert_allclose(soft_greedy(q, counted, 0.5), (odds.T / odds.sum(1)).T, rtol=1e-4)


@pytest.mark.parametrize("value", [0, -1e-6, 300])
def test_values_that_differ_only_by_rounding_share_the_policy(value):
    q = np.full((1, 2), value, np.float32)
    q[0, 1] = np.nextafter(q[0, 1], np.float32("inf"))
    np.testing.assert_allclose(soft_greedy(q, np.ones((1, 2), bool), 0.1), 0.5, atol=0.05)


def counting(actions):
    """A network whose action a pays a, and leads to a state worth 10 · a."""
    return SimpleNamespace(
        actions=Choice(actions),
        learns_discount=False,
        chance=None,
        predict=lambda _, state: (jnp.zeros((len(state), actions)), None),
        state_and_reward=lambda _, state, action: (10.0 * action, 1.0 * action),
        policy_and_value=lambda _, state: (None, state),
    )


@pytest.mark.parametrize("actions", [4, 40])
@pytest.mark.parametrize(("discount", "best", "value"), [(0.5, 2, 12), (-0.5, 1, -4)])
def test_the_best_legal_action_is_found_for_one_player_and_two(actions, discount, best, value):
    legal = jnp.isin(jnp.arange(actions), jnp.array([1, 2]))[None]
    found = Lookahead(discount, 0.01, 1)(counting(actions), None, KEY, jnp.zeros(1), legal)
    np.testing.assert_allclose(found.policy[0], np.eye(actions)[best], atol=1e-6)
    assert found.value[0] == pytest.approx(value)


@pytest.mark.long
def test_the_value_target_mixes_lookahead_and_return_but_not_at_a_random_move():
    """An untrained model's Q is 0, and each real reward is 4."""
    one = learner(**{"targets.lookahead": 0.25})
    steps = window(one, reward=[[4.0]] * 4, explored=[[False], [True], [False], [False]])
    steps = steps._replace(legal=jnp.ones((3, 1, 2), bool))
    targets = one.make_batch(one.init(KEY).weights, KEY, Sample(steps)).targets
    np.testing.assert_allclose(targets.value[:, 0], [3, 0, 3], atol=1e-5)
    np.testing.assert_allclose(targets.policy, 0.5)


@pytest.mark.parametrize(("scale", "schedule"), [(1e-3, 1.0), (1e3, 0.25)])
def test_climbing_finds_the_peak_and_keeps_a_spread_whatever_the_size_of_q(scale, schedule):
    policy = SquashedGaussian(Box((0.0,), (10.0,)), 0.01)

    def step(raw, key):
        def loss(raw):
            unroll = SimpleNamespace(
                distribution=policy,
                policy_outputs=jnp.tile(policy.from_raw(raw), (1, 256, 1)),
                q=lambda actions: -scale * ((actions - 7) ** 2).sum(-1),
                targets=SimpleNamespace(legal=jnp.zeros((1, 256, 0), bool)),
                key=key,
                importance=None,
                schedule=schedule,
            )
            return actor_loss(unroll, 0.1 / schedule)

        return raw - jnp.array([0.03, 1]) * jax.grad(loss)(raw), None

    outputs = policy.from_raw(jax.lax.scan(step, jnp.zeros(2), jax.random.split(KEY, 500))[0])
    drawn = policy.draw(outputs[None], None, jnp.linspace(0.001, 0.999, 999)[None, :, None])
    assert drawn.mean() == pytest.approx(7, abs=0.15)
    assert drawn.std() / 5 == pytest.approx(0.1, abs=0.025)


def test_log_bins_by_hand():
    support = SquashedSupport(math.e**2 - 1, 5, is_log=True)
    np.testing.assert_allclose(support.encode(1 - math.e**1.25), [0.25, 0.75, 0, 0, 0], atol=1e-5)
    assert support.decode(jnp.log(jnp.array([0, 0, 0, 0.5, 0.5]))) == pytest.approx(math.e**1.5 - 1)


def random_moves(progress, **settings):
    """[8 steps, 2000 episodes] The actions played, where the actor always chooses 0 of 100."""
    count, legal = 2000, jnp.ones((2000, 100), bool).at[:, 50:].set(False)

    def at(time):
        move = Move(jnp.zeros(count, int), None, None, None)
        turn = Turn(Position(None, None, legal), jnp.full(count, time), jnp.arange(count))
        key, phase = jax.random.fold_in(KEY, time), Phase(progress)
        return explore(key, move, turn, phase, CollectSettings(**settings), Choice(100)).action

    return np.array(jax.vmap(at)(jnp.arange(8)))


def test_random_moves_fall_over_the_start_of_a_run():
    for progress, share in ((0, 1), (0.1, 0.6), (0.9, 0.2)):
        played = random_moves(progress, random_start=0.2, random_moves=0.2)
        assert (played > 0).mean() == pytest.approx(share * 49 / 50, abs=0.02)


def test_a_quarter_of_episodes_hold_each_length_of_spell():
    played = random_moves(0, random_start=1, random_hold=8)
    assert played.max() == 49
    for length, share in ((2, 0.75), (4, 0.5), (8, 0.25)):
        spells = played.reshape(-1, length, 2000)
        assert (spells == spells[:, :1]).all((0, 1)).mean() == pytest.approx(share, abs=0.04)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"targets.lookahead": 1, "model": "simulator"}, "needs model = 'learned'"),
        ({"learn.policy": "gradient"}, "needs a Gaussian, targets.lookahead"),
        ({"learn.policy": "gradient", "targets.lookahead": 1}, "needs a Gaussian"),
        ({"network.separate_policy": True, "model": "simulator"}, "learned vector model"),
    ],
)
def test_what_cannot_apply_is_refused(changes, words):
    with pytest.raises(muzero.UserError, match=words):
        make_trainer(load_config("cartpole", TINY | changes))
