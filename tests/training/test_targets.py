from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import muzero
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from muzero.core.actions import Choice
from muzero.core.types import Leaf
from muzero.envs.names import make_task
from muzero.networks.encoding import BoardEncoding
from muzero.networks.moments import Moments
from muzero.networks.prefix import prefix_sums
from muzero.networks.support import Support, squash
from muzero.search.loop import Result
from muzero.training.acting.actors import EVALUATION, Move, Phase, PlayoutCap
from muzero.training.acting.reanalyse import reanalyse
from muzero.training.learner import Sample
from muzero.training.replay import ring
from muzero.training.targets.returns import (
    lambda_return,
    later_moves,
    unroll_targets,
    value_targets,
)

KEY = jax.random.key(0)


THREE = Choice(3)


def empty(length, lanes=1, observation=(1,), actions=THREE):
    return ring.empty_steps(length, lanes, ring.blank_step(jnp.zeros(observation), actions))


def steps(length, **fields):
    blank = empty(length)._replace(discount=jnp.ones((length, 1)))
    return blank._replace(**{name: jnp.array(x)[:, None] for name, x in fields.items()})


def returns(record, gamma=1.0, n=1, lam=1.0):
    return value_targets(partial(lambda_return, lam=lam), record, record.value, gamma, n)[
        :, 0
    ].tolist()


def test_a_win_in_five_plies_alternates():
    record = steps(
        10, reward=[0, 0, 0, 0, 1.0] * 2, discount=[-1, -1, -1, -1, 0.0] * 2, value=[7.0] * 10
    )
    assert returns(record, n=5) == [1, -1, 1, -1, 1]


@pytest.mark.parametrize(
    ("discount", "truncated", "target"), [(1.0, True, 10), (0.0, False, 1), (0.0, True, 1)]
)
def test_a_time_limit_bootstraps_and_an_end_does_not(discount, truncated, target):
    record = steps(
        2,
        reward=[1.0, 5],
        discount=[discount, 1],
        truncated=[truncated, False],
        next_value=[10.0, 0],
        value=[3.0, 3],
    )
    assert returns(record, gamma=0.9) == pytest.approx([target])


def test_lambda_mixes_one_and_two_step_returns():
    record = steps(3, reward=[1.0, 2, 0], value=[0.0, 10, 20])
    assert returns(record, 0.5, 2, 0.25) == [0.75 * (1 + 5) + 0.25 * (1 + 1 + 5)]


def test_a_value_target_stops_at_a_random_move():
    record = steps(
        4,
        reward=[0, 0, 1.0, 0],
        discount=[-1, -1, 0.0, 0],
        value=[0, 0.5, 0, 0],
        explored=[False, True, False, False],
    )
    assert returns(record, n=3) == [-0.5]


def test_the_unroll_keeps_the_last_reward_and_then_absorbs():
    record = steps(5, action=[2, 1, 0, 0, 0], reward=[1.0, 2, 3, 4, 5], discount=[1, 0.0, 1, 1, 1])
    targets = jax.tree.map(
        lambda x: x[:, 0].tolist(), unroll_targets(KEY, record, jnp.full((5, 1), 9.0), THREE)
    )
    assert targets.action[:2] == [2, 1]
    assert (targets.reward, targets.value) == ([1, 2, 0, 0], [9, 9, 0, 0, 0])
    assert all(targets.value_known) and targets.in_episode == [True, True, False, False, False]


def test_a_value_prefix_starts_afresh_where_search_will():
    rewards = jnp.array([[1.0] * 3, [2] * 3, [4] * 3])
    assert prefix_sums(rewards, jnp.arange(3)).T.tolist() == [[1, 3, 7], [1, 3, 4], [1, 2, 6]]


def test_older_steps_get_shorter_value_targets():
    changes = {
        "discount": 1,
        "targets": {
            "n_step": 3,
            "td_lambda": 1,
            "bootstrap": "search",
            "shorten_every": 100,
        },
    }
    learner = make_trainer(load_config("cartpole-alphazero", changes)).learner
    record = empty(4, 4, (4,), Choice(2))._replace(
        reward=jnp.ones((4, 4)), discount=jnp.ones((4, 4)), value=jnp.full((4, 4), 0.5)
    )
    targets = jax.jit(
        lambda age: learner.make_batch(learner.init(KEY).weights, KEY, Sample(record), age).targets
    )
    assert targets(jnp.array([99, 100, 250, 9000])).value[0].tolist() == [3.5, 2.5, 1.5, 1.5]


def test_an_overrated_random_move_is_not_reported_as_a_clipped_target():
    learner = make_trainer(
        load_config("tictactoe", {"targets.unroll": 1, "targets.n_step": 1})
    ).learner
    record = empty(3, 1, (3, 3, 3), Choice(9))._replace(value=jnp.full((3, 1), 1.5))

    @jax.jit
    def clipped(record):
        weights = learner.network.init(KEY)
        batch = learner.make_batch(weights, KEY, Sample(record))
        return learner.loss(weights, batch)[1][0]["clipped_targets"]

    assert clipped(record._replace(explored=~record.explored)) == 0
    assert clipped(record._replace(reward=record.value)) > 0


def test_prioritised_replay_draws_in_proportion_and_learns_new_errors():
    # Rows 3 to 6 of a ring of 4. With a window of 2 the newest, at index 2, starts no run.
    stored = empty(4)._replace(priority=jnp.array([[4.0], [9], [100], [1]]))
    starts = ring.prioritised_starts(stored, jnp.array([3, 7]), KEY, (6000,), 2, 0.5)
    np.testing.assert_allclose(np.bincount(starts.row)[3:] / 6000, [1 / 6, 2 / 6, 3 / 6], atol=0.02)
    np.testing.assert_allclose(starts.chance, starts.row - 2, rtol=1e-5)
    seen = ring.Starts(jnp.array([5, 5, 3]), jnp.zeros(3, int))
    after = ring.with_errors(stored, seen, jnp.array([2.0, 0.5, 0]))
    np.testing.assert_allclose(after[:, 0], [4, 2.001, 100, 0.001])
    assert ring.add(ring.Replay(stored), 7, steps(1), None).steps.priority[:, 0].tolist() == [
        4,
        9,
        100,
        100,
    ]


def test_reanalyse_renews_policy_and_value_of_usable_rows_and_nothing_else():
    learner = make_trainer(load_config("cartpole", {"discount": 0.5})).learner

    def actor(weights, key, turn, progress):
        seen = turn.position.observation[:, 0]
        return Move(None, jax.nn.one_hot(seen.astype(int), 3), 10 * seen, None)

    old = steps(4, reward=[1.0] * 4, action=[2] * 4)._replace(
        observation=jnp.array([0.0, 1, 2, 2]).reshape(4, 1, 1)
    )
    new = reanalyse(actor, learner, 3, None, ring.Replay(old), jnp.array([1, 3]), KEY, 0.0).steps
    assert new.value[:, 0].tolist() == [0, 10, 20, 0]
    assert new.policy[:, 0].tolist() == [[0, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]]
    assert (new.action == 2).all() and (new.reward == 1).all()
    assert returns(new._replace(truncated=jnp.ones((4, 1), bool)), gamma=0.5)[1:] == [10, 20]


def test_nothing_is_learned_past_a_truncation():
    targets = unroll_targets(KEY, steps(3, truncated=[True, False, False]), jnp.ones((3, 1)), THREE)
    assert targets.value_known[:, 0].tolist() == [True, False, False]
    assert targets.reward_known[:, 0].tolist() == [True, False]


def test_two_hot_round_trips():
    support, values = Support(300.0, 61), jnp.array([-300, -17.5, -1, 0, 1e-3, 1, 3, 100, 300])
    weights = support.encode(values)
    np.testing.assert_allclose(weights.sum(-1), 1, atol=1e-5)
    np.testing.assert_allclose(support.decode(jnp.log(weights)), values, rtol=1e-4, atol=1e-4)
    assert squash(100.0) == pytest.approx(9.1499, abs=1e-4)


def test_replay_gives_unbroken_recent_runs_over_ten_wraps():
    stored = empty(8)
    add = jax.jit(lambda stored, *new: ring.add(ring.Replay(stored), *new, None).steps)

    @jax.jit
    def sample(stored, usable):
        return ring.runs_from(stored, ring.uniform_starts(stored, usable, KEY, 200, 3), 3, 1)

    for written in range(3, 84, 3):
        stored = add(stored, written - 3, steps(3, reward=np.arange(written - 3.0, written)))
        drawn = sample(stored, jnp.array([max(0, written - 8), written])).reward
        assert (np.diff(drawn, axis=0) == 1).all()
        assert (drawn.min(), drawn.max(), len(stored.reward)) == (
            max(0, written - 8),
            written - 1,
            8,
        )


def test_running_moments_equal_those_of_all_the_data():
    data, moments = np.random.default_rng(0).normal(5, 3, (60, 2)), Moments.empty((2,))
    for part in np.split(data, [10, 45]):
        moments = moments.merged(Moments(len(part), part.mean(0), part.var(0)))
    np.testing.assert_allclose(moments[1:3], [data.mean(0), data.var(0)], rtol=1e-5)


def test_a_symmetry_moves_board_policy_and_action_together():
    cell = jnp.broadcast_to(jnp.arange(9) == 1, (1, 64, 9))
    blank = empty(1, 64, (3, 3, 3), Choice(9))
    record = blank._replace(
        observation=blank.observation.at[:, :, 0, 1].set(1),
        policy=cell,
        legal=cell,
        action=blank.action + 1,
    )
    image = ring.Symmetries(*muzero.make_env("tictactoe").symmetries()).applied(KEY, record)
    assert set(image.action[0].tolist()) == {1, 3, 5, 7}
    for field in (image.policy, image.legal, image.observation[..., 0].reshape(1, 64, 9)):
        np.testing.assert_array_equal(field.argmax(-1), image.action)


def test_board_encodings():
    task = make_task("hex:size=2")
    episode = task.open()
    episode.reset(0)
    seen = [episode.step(action) for action in (1, 3, 0)][-1].position.observation[None]

    def planes(name):
        encoding = BoardEncoding(name, task.simulator.transposed_actions())
        return np.moveaxis(encoding.planes(seen)[0][0], -1, 0).tolist()

    assert planes("digits") == [[[1, 1], [0, 2]]]
    assert planes("signs") == [[[1, 1], [0, -1]]]
    assert planes("players") == [[[1, 1], [0, 0]], [[0, 0], [0, 1]]]
    assert planes("mover") == [[[0, 0], [0, 1]], [[1, 0], [1, 0]]]


@pytest.mark.parametrize(
    ("kind", "odds"),
    [
        ("visits", [3, 1, 0]),
        ("values", [np.e, 1, 0]),
        ("completed", np.exp(5.3 * np.array([0.1, 0, 0.04]))),
    ],
)
def test_policy_targets(kind, odds):
    changes = {"targets.policy": kind, "search.c_scale": 0.1}
    actor = make_trainer(load_config("cartpole", changes)).actor
    root = Leaf(None, jnp.zeros((1, 3)), jnp.zeros(1), jnp.ones((1, 3), bool))
    found = Result(None, None, None, jnp.array([[3, 1, 0]]), jnp.array([[0.1, 0, 0]]))
    np.testing.assert_allclose(actor.policy_target(root, found)[0], odds / np.sum(odds), rtol=1e-5)


def test_the_temperature_falls_over_the_run_and_ends_within_an_episode():
    changes = {"collect": {"temperature": 2, "final_temperature": 0.25, "temperature_moves": 3}}
    actor = make_trainer(load_config("cartpole-puct", changes)).actor
    assert actor.temperature(jnp.array([2, 3]), 0.5).tolist() == [1.25, 0]


def test_later_moves_follow_extra_turns_and_stop_at_the_end():
    record = steps(5, action=[0, 1, 2, 3, 4], discount=[-1.0, 1.0, -1.0, 0.0, -1.0])
    assert later_moves(record, 5)[:, 0].tolist() == [[1, 0, 0, 1, 0], [0, 1, 1, 0, 0]]
    cut = record._replace(truncated=jnp.arange(5)[:, None] == 1)
    assert later_moves(cut, 5)[:, 0].tolist() == [[1, 0, 0, 0, 0], [0, 1, 0, 0, 0]]


def test_quick_moves_have_their_share_teach_no_policy_and_are_left_out_of_evaluation():
    def actor(value):
        return lambda *_: Move(jnp.zeros(1), jnp.full((1, 2), 0.5), jnp.full(1, value), None)

    def moves(phase):
        act = partial(PlayoutCap(actor(1.0), actor(2.0), 0.75), None, turn=None, phase=phase)
        return jax.vmap(act)(jax.random.split(KEY, 2000))

    found = moves(Phase(0.0))
    assert 0.72 < (found.value == 2).mean() < 0.78
    np.testing.assert_array_equal(found.policy.sum(-1), found.value == 1)
    assert (moves(EVALUATION).value == 1).all()
