import json
import math

import jax
import numpy as np
import pytest

import muzero
from muzero.assembly.build import make_trainer
from muzero.assembly.policy import make_policy
from muzero.config.loading import load_config, presets
from muzero.envs.history import History
from muzero.envs.names import make_task
from tests import toys
from tests.helpers import TINY, traced

SMALL = TINY | {
    "steps": 4000,
    "network.width": 32,
    "network.value_limit": 2,
    "search.simulations": 8,
    "learn.updates": 8,
    "learn.batch_size": 32,
    "discount": 0.9,
}


@pytest.mark.parametrize(
    ("toy", "changes", "value"),
    [
        ("delayed_prize", {}, 0.81),
        (
            "delayed_prize",
            {
                "network.value_prefix": True,
                "replay.reanalyse": 1,
                "replay.priority": 0.5,
                "search.samples": 6,
            },
            0.81,
        ),
        ("nim", {"search.rule": "puct", "search.backend": "mctx"}, 0.81),
        ("extra_turn", {"model": "simulator"}, 0.9),
    ],
)
@pytest.mark.long
def test_planted_values_are_learned(tmp_path, toy, changes, value):
    muzero.train(
        "cartpole",
        tmp_path,
        overrides=SMALL | changes | {"env": f"py:tests.toys:{toy}", "collect.random_moves": 0.3},
    )
    (report,) = muzero.analyze(f"{tmp_path}:simulations=50", moves="")
    assert report["move"] == "1"
    (best,) = (move for move in report["moves"] if move["move"] == "1")
    assert best["q"] == pytest.approx(value, abs=0.15)


@pytest.mark.parametrize(
    ("env", "changes", "best"),
    [("Aim-v0", {}, [[0.5], [17]]), ("Dials-v0", {"search.rule": "puct"}, [-1, 7])],
)
@pytest.mark.long
def test_the_best_vector_of_actions_is_learned(tmp_path, env, changes, best):
    # Enough for the model to learn the kink in the reward. Until it has, search heads for a bound.
    thorough = {
        "steps": 5000,
        "search.samples": 4,
        "search.simulations": 12,
        "collect.random_moves": 0.5,
        "network.value_bins": 9,
        "learn.learning_rate": 0.01,
        "learn.updates": 30,
    }
    muzero.train(
        "gym", tmp_path, overrides=SMALL | thorough | changes | {"env": f"gym:tests.toys:{env}"}
    )
    agent = muzero.load(f"{tmp_path}:search=none")
    action = agent.act(0)
    assert agent.task.action_space.contains(action)
    np.testing.assert_allclose(action, best, rtol=0.05, atol=0.15)


# These presets go through an update with some of the switches, so that all parts are covered.
SWITCHES = {
    "cartpole-puct": {"network.history": 3, "search.max_depth": 2, "targets.policy": "completed"},
    "cartpole": {
        "env": "gym:tests.toys:Lamp-v0",
        "network.torso": "conv",
        "network.channels": 2,
        "network.history": 2,
        "network.history_actions": True,
        "learn.reconstruction_weight": 1,
    },
    "cartpole-alphazero": {
        "env": "pendulum",
        "network.box_policy": "bins",
        "replay.reanalyse": 1,
        "collect.random_moves": 0.1,
        "search.sample_temperature": 2,
    },
    "cartpole-sampled": {
        "search.rule": "puct",
        "search.correction": False,
        "search.backend": "mctx",
    },
    "pendulum": {
        "network.history": 2,
        "network.history_actions": True,
        "replay.reanalyse": 0.5,
        "targets.lookahead": 0,
    },
    "pig": {
        "env": "2048",
        "network.layout": "grid",
        "network.channels": 2,
        "search.rule": "puct",
        "learn.symmetries": True,
        "network.value_limit": 10_000,
    },
    "pig-alphazero": {"search.samples": 4, "replay.reanalyse": 1},
    "2048": {},
    "minatar": {},
    "sokoban": {},
    "hex-sampled": {"env": "tictactoe", "search.samples": 12},
    "gym": {"env": "gym:tests.toys:Coin-v0", "network.history": 2},
    "tictactoe": {
        "network.torso": "resnet",
        "network.channels": 2,
        "network.blocks": 1,
        "network.encoding": "digits",
        "monitor": {"times": 1, "games": 2, "positions": 5, "opponent": "random"},
    },
    "connect-four": {
        "network.history": 2,
        "search.backend": "mctx",
        "targets.policy": "visits",
        "network.encoding": "signs",
    },
    "connect-four-muzero": {"env": "hex:size=3,swap=true", "network.layout": "grid"},
    "hex": {
        "search.rollout_weight": 0.5,
        "search.first_expand_after": 1,
        "search.expand_after": 3,
        "targets.policy": "values",
        "network.encoding": "players",
    },
    "hex-alphago": {
        "env": "hex:size=2",
        "alphago.expert_simulations": 4,
        "alphago.supervised_share": 0.3,
        "alphago.reinforce_share": 0.3,
    },
}


@pytest.mark.parametrize("preset", sorted(presets().keys() - SWITCHES.keys()))
@pytest.mark.long
def test_the_other_presets_trace_as_they_are_shipped(preset, tmp_path):
    changes = {"replay.capacity": 20_000}
    if preset.startswith("offline"):
        muzero.record("random", "cartpole", episodes=3, out=tmp_path)
        changes |= {"data": tmp_path, "env": "cartpole"}
    assert "value_loss" in traced(make_trainer(load_config(preset, changes)))


@pytest.mark.long
@pytest.mark.parametrize("preset", SWITCHES)
def test_every_kind_of_part_trains_loads_and_acts(preset, tmp_path):
    changes = {key: v for key, v in TINY.items() if key != "monitor.times" or preset != "tictactoe"}
    muzero.train(preset, tmp_path, overrides=changes | SWITCHES[preset])
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert math.isfinite(last["loss"])
    assert ({"score", "mistake_rate"} <= last.keys()) == (preset == "tictactoe")
    agent = muzero.load(tmp_path)
    if preset == "gym":
        assert agent.act({"time": 0, "noise": np.zeros(2)}, [0, 0, 1]) == 7
        return
    # `act` sees only its own turns' observations, yet must see the position as `plan` does.
    episode, planned, task = agent.task.open(), [], agent.task
    position, plan = episode.reset(0), agent._plans
    agent._plans = lambda batch: planned.extend(batch) or plan(batch)
    for _ in range(2):
        masked = preset in ("2048", "minatar", "pig", "sokoban")
        action = agent.act(position.observation, position.legal if masked else None)
        assert (
            type(action) is int and position.legal[action] if task.num_actions else abs(action) <= 2
        )
        inputs = [agent._batch([p], 0) for p in (planned[-1], position)]
        if preset == "pig-alphazero":  # the seat and the last die are only for display
            inputs = [(state[:3], *rest) for state, *rest in inputs]
        np.testing.assert_equal(*jax.device_get(inputs))
        position = episode.step(action).position
        if agent.task.num_players == 2 and preset != "hex-alphago":
            position = episode.step(int(np.flatnonzero(position.legal)[0])).position


def test_images_are_stored_as_bytes():
    changes = TINY | {"env": "gym:tests.toys:Lamp-v0"}
    trainer = make_trainer(load_config("gym", changes))
    assert trainer.start().replay.steps.observation.dtype == np.uint8
    assert trainer.policy.network.model.encoder.image[:3] == ((3, 20, 14), 255, True)


@pytest.mark.parametrize("with_actions", [False, True])
def test_history_is_the_same_in_training_and_in_a_live_episode(with_actions):
    task, key = make_task("tictactoe"), jax.random.key(0)
    history = History(3, task.actions if with_actions else None)
    env, episode = history.wrap(task.simulator), task.open()
    state, position = env.reset(key), episode.reset(0)
    for action in (4, 0, 8, 2):
        np.testing.assert_array_equal(env.observe(state), history.recalled(position).observation)
        state, position = (
            env.step(state, np.int32(action), key).state,
            episode.step(action).position,
        )
    if with_actions:
        assert env.observe(state)[27:].argmax(0).tolist() == [2, 8, 0]


def test_muzeros_search_never_touches_the_simulator(monkeypatch):
    task = make_task("tictactoe")
    policy = make_policy(load_config("tictactoe"), task)
    position = jax.tree.map(lambda x: x[None], task.open().reset(0))
    for method in ("step", "legal", "observe"):
        monkeypatch.setattr(task.simulator, method, None)

    def search(key):
        weights = policy.network.init(key)
        return policy.plan(weights, key, position._replace(state=None)).tree

    tree = jax.jit(search)(jax.random.key(0))
    assert tree.leaf.legal.all() and not tree.edge.terminal.any()


@pytest.mark.long
def test_alphago_imitates_a_file_and_reinforce_then_corrects_it(tmp_path):
    # In this nim the expert opens with the losing move, three times out of four.
    (tmp_path / "games.txt").write_bytes(
        b"\xef\xbb\xbfMoves\r\n0 0 0 1\r\n\r\n0,1,1\r\n0 1\r\n1 0 1\r\n"
    )
    changes = SMALL | {
        "env": "py:tests.toys:nim",
        "steps": 12_000,
        "collect.envs": 16,
        "replay.capacity": 2000,
        "targets.n_step": 5,
        "alphago": {
            "games": str(tmp_path / "games.txt"),
            "supervised_share": 0.2,
            "reinforce_share": 0.6,
            "reinforce_rate": 0.005,
        },
    }
    muzero.train("hex-alphago", tmp_path / "run", overrides=changes)

    def chance_of_winning_move(prior):
        (report,) = muzero.analyze(f"{tmp_path}/run:search=none,prior={prior}", moves="")
        return report["moves"][1]["prior"], report["value"]

    assert chance_of_winning_move("supervised")[0] == pytest.approx(0.25, abs=0.12)
    assert chance_of_winning_move("reinforced")[0] > 0.7
    assert muzero.analyze(f"{tmp_path}/run:search=none", moves="1")[0]["value"] < -0.5


def test_a_learned_model_refuses_an_extra_turn():
    changes = {"env": "py:tests.toys:extra_turn", "network.learned_discount": False}
    trainer = make_trainer(load_config("cartpole", TINY | changes))
    with pytest.raises(muzero.UserError, match="twice running"):
        trainer.iterate(trainer.start())


def test_policy_rollouts_follow_the_policy():
    from muzero.dynamics.rollout import policy_rollout

    env, seeds = toys.rewards_on_the_way(), jax.random.bits(jax.random.key(0), (4000,))
    states, terminal = np.full(4000, 4, np.int32), np.arange(4000) == 0
    outcomes = policy_rollout(env, lambda _: np.log([0.8, 0.2]), seeds, states, terminal, 1.0)
    assert outcomes[0] == 0 and outcomes.mean() == pytest.approx(0.8 - 0.4, abs=0.06)
    outcomes = policy_rollout(env, lambda _: np.array([99.0, 0]), seeds, 0 * states, terminal, 0.5)
    assert outcomes[1] == 1 - 0.5 * (2 - 0.5 * 4)
