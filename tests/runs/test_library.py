"""Training and playing from Python: mappings, environment objects, callbacks and agents."""

import json
import pickle
import shutil

import gymnasium
import jax
import numpy as np
import pytest

import muzero
from muzero.envs.names import make_task
from tests import toys
from tests.helpers import ROOT, TINY


def lake():
    env = gymnasium.make("FrozenLake-v1", is_slippery=False, max_episode_steps=7)
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward + 2)


@pytest.mark.long
def test_a_mapping_a_factory_callbacks_and_snapshots(tmp_path):
    rows = []
    config = {"preset": "gym", **TINY, "monitor.times": 5, "monitor": {"snapshots": True}}
    callbacks = [lambda row: {"twice": 2 * row["env_steps"]}, rows.append]
    stop = [lambda row: row["env_steps"] >= 240]
    summary = muzero.train(config, tmp_path, env=lake, callbacks=callbacks + stop)
    assert (summary["finished"], summary["env_steps"]) == (False, 240)
    assert muzero.train(config, tmp_path, env=lake, callbacks=callbacks, resume=True)["finished"]

    assert rows == [json.loads(x) for x in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert pickle.loads(pickle.dumps(rows)) == rows and rows[-1]["twice"] == 800
    evaluated = {row["env_steps"]: row for row in rows if "eval_return" in row}
    assert list(evaluated) == [80, 160, 240, 320, 400]
    assert rows[-1]["return"] == pytest.approx(2 * rows[-1]["episode_length"], abs=0.2)
    documented = (ROOT / "docs/training.md").read_text("utf-8")
    assert [key for key in rows[-1] if f"`{key}`" not in documented] == ["twice"]

    with pytest.raises(muzero.UserError, match="env was the Python object lake"):
        muzero.load(tmp_path)
    with pytest.raises(muzero.UserError, match="only at 80, 160"):
        muzero.load(f"{tmp_path}:at=100", lake)
    early = muzero.load(f"{tmp_path}:at=160", lake)
    loaded, live = jax.device_get([early.weights, evaluated[160].agent.weights])
    del live.params["auxiliary"]  # Only training needs these.
    np.testing.assert_equal(loaded, live)
    # The lake is deterministic, so a noise-free agent has one return.
    assert muzero.evaluate(early, episodes=2)["returns"] == [evaluated[160]["eval_return"]] * 2


def test_evaluation_changes_nothing_and_a_failing_callback_loses_nothing(tiny_run, tmp_path):
    def fail(row):
        if row["env_steps"] == 200:
            raise ZeroDivisionError

    changes = TINY | {"monitor.times": 3}
    with pytest.raises(ZeroDivisionError):
        muzero.train("cartpole", tmp_path, overrides=changes, callbacks=[fail])
    assert json.loads((tmp_path / "summary.json").read_text())["env_steps"] == 200
    summary = muzero.train("cartpole", tmp_path, overrides=changes, resume=True)
    wanted = json.loads((tiny_run / "summary.json").read_text())
    assert summary["params_sha256"] == wanted["params_sha256"] and summary["eval_return"] >= 8


def test_init_starts_from_another_run_and_is_not_needed_to_resume(tiny_run, tmp_path):
    source = shutil.copytree(tiny_run, tmp_path / "source")
    changes = TINY | {"init": source, "learn.learning_rate": 1e-9, "steps": 80}
    muzero.train("cartpole", tmp_path / "run", seed=5, overrides=changes)
    old, new = (muzero.load(run) for run in (tiny_run, tmp_path / "run"))
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6),
        old.weights.params,
        new.weights.params,
    )
    assert new.weights.moments.samples == 480
    shutil.rmtree(source)
    muzero.train(
        "cartpole", tmp_path / "run", seed=5, overrides=changes | {"steps": 120}, resume=True
    )


def test_the_agents_model_is_the_one_that_its_search_uses():
    agent = muzero.load("pretrained/cartpole:simulations=2,prior_temperature=1")
    observations = np.random.default_rng(0).uniform(-0.1, 0.1, (3, 4))
    found, state = agent.search(observations), agent.represent(observations)
    np.testing.assert_allclose(agent.predict(state)[0], found.prior, atol=1e-5)
    # Two simulations visit each action once, so Q is one imagined step.
    after, reward = agent.dynamics(state, [1, 1, 1])
    np.testing.assert_allclose(reward + 0.99 * agent.predict(after)[1], found.q[:, 1], rtol=1e-4)
    assert agent.act(observations).tolist() == found.action.tolist()

    one = agent.search(observations[2])
    assert (one.action, one.visits.tolist()) == (found.action[2], [1, 1]) and type(
        one.action
    ) is int
    after, first = agent.dynamics(agent.represent(observations[2]), 1)
    policy, value = agent.predict(after)
    assert first + 0.99 * value == pytest.approx(one.q[1], rel=1e-4) and policy.shape == (2,)
    for action in (2, -1, 0.5, [0, 1], "left"):
        with pytest.raises(muzero.UserError, match="an action holds|one action"):
            agent.dynamics(after, action)
    with pytest.raises(muzero.UserError, match="not a state"):
        agent.predict(observations[0])


def test_drawn_actions_are_reported_by_action():
    found = muzero.load("pretrained/tictactoe:samples=3").search(np.zeros((3, 3, 3)))
    assert found.visits.sum() == 32 and found.visits[found.action] == found.visits.max()
    assert np.isnan(found.q).sum() >= 6 and found.policy.sum() == pytest.approx(1)
    found = muzero.load("pretrained/pendulum").search([1.0, 0, 0])
    assert found.actions.shape == (8, 1) and found.action in found.actions


def test_each_episode_of_a_batch_has_its_own_history():
    agent = muzero.load(ROOT / "tests/fixtures/v1/pixels")
    bright = np.full((3, 20, 14), 255, np.uint8)
    fresh = agent.represent(bright).latent
    agent.act([bright, bright])
    agent.reset(ended=[True, False])
    latent = agent.represent([bright, bright]).latent
    np.testing.assert_allclose(latent[0], fresh, atol=1e-4)
    assert np.abs(latent[1] - fresh).max() > 0.01
    with pytest.raises(muzero.UserError, match="history of 2"):
        agent.act(bright)


@pytest.mark.parametrize("name", ["Blackjack-v1", "FrozenLake-v1", "tests.toys:Coin-v0"])
def test_batches_are_lists_or_laid_out_as_by_gymnasium(name):
    task = make_task(f"gym:{name}")
    singles = [gymnasium.make(name).reset(seed=seed)[0] for seed in range(3)]
    vector = gymnasium.vector.SyncVectorEnv([lambda: gymnasium.make(name)] * 3).reset(seed=0)[0]
    assert task.unbatch(singles[0]) is None
    for batch in (singles, vector):
        np.testing.assert_equal(
            *(list(map(task.encode, x)) for x in (task.unbatch(batch), singles))
        )


def test_agents_and_environment_objects_go_wherever_a_name_does():
    agent = muzero.load("pretrained/tictactoe")
    assert muzero.evaluate("random", opponent=agent, episodes=4)["wins"] == 0
    rows = muzero.compare(planners=[agent, "random"], episodes=2)
    assert [row["planner"] for row in rows] == ["pretrained/tictactoe", "random"]
    assert muzero.analyze(agent, moves="a1 b2 a2")[0]["move"] == "a3"
    with pytest.raises(muzero.UserError, match="do not fit"):
        muzero.evaluate(agent, "connect-four")
    with pytest.raises(muzero.UserError, match="no learned dynamics"):
        muzero.load("pretrained/hex").dynamics(None, 0)


def test_one_environment_object_is_never_shared_between_episodes():
    env = lake()
    for given in (env, lambda: env):
        first, second = (make_task(given).open() for _ in range(2))
        assert len({id(e.unwrapped) for e in (env, first.live.env, second.live.env)}) == 3
    with pytest.raises(muzero.UserError, match="cannot be copied.*Pass a function"):
        make_task(toys.Coin("lock"))


def test_options_in_names():
    task = make_task('gym:FrozenLake-v1:is_slippery=False, desc=["SG","HH"],max_episode_steps=3')
    episode = task.open()
    episode.reset(0)
    assert (task.max_steps, episode.step(2).reward) == (3, 1)
    assert make_task("gym:tests.toys:Coin-v0:fault=Lock").open().live.env.unwrapped.fault == "Lock"
    assert make_task("py:tests.toys:Coin:fault=a:b").open().live.env.unwrapped.fault == "a:b"
    for name in ("gym:CartPole-v1:colour=red", "py:tests.toys:nim:colour=red"):
        with pytest.raises(muzero.UserError, match="colour"):
            make_task(name)


def test_the_best_evaluation_keeps_its_weights_and_a_nan_is_stored_as_null(tmp_path):
    seen = []

    def watch(row):
        if "eval_return" in row:
            seen.append((row["eval_return"], len(seen), row.agent.weights.params))
        return {"odd": float("nan")}

    muzero.train("cartpole", tmp_path, overrides=TINY | {"monitor.times": 5}, callbacks=[watch])
    best = muzero.load(f"{tmp_path}:at=best").weights.params
    np.testing.assert_equal(*jax.device_get([best, max(seen)[2]]))
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
    rows = [json.loads(line, parse_constant=pytest.fail) for line in lines]
    assert rows[0]["odd"] is None and "untrained_eval_return" in rows[0]


def test_act_under_jit_is_refused_with_the_true_cause():
    with pytest.raises(muzero.UserError, match="cannot go under jit"):
        jax.jit(muzero.load("pretrained/cartpole").act)(np.zeros(4))
