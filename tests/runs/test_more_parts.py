"""Planners, targets, heads, optimisers, bonuses and sources of a user's own."""

import json

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import muzero
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from muzero.training.acting.recorded import Log
from tests.helpers import ROOT, TINY

KEY = jax.random.key(0)


@pytest.fixture
def examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


def trainer_of(preset="cartpole", **changes):
    return make_trainer(load_config(preset, TINY | changes))


def iterated(trainer, times=1):
    state = trainer.start()
    for _ in range(times):
        state, row = trainer.iterate(state)
    return state, row


@pytest.mark.long
def test_the_cross_entropy_method_trains_and_plays(examples, tmp_path):
    changes = {"search.planner": "py:cross_entropy:cem", "search.simulations": 24, "steps": 80}
    muzero.train("pendulum", tmp_path, overrides=TINY | changes)
    found = muzero.load(tmp_path).search(np.array([1.0, 0, 0]))
    np.testing.assert_allclose(found.action, found.policy @ found.actions, atol=1e-6)


def test_resets_move_the_weights_and_the_target_network_is_stored(examples, tmp_path):
    import resets

    resets.main(tmp_path, 200, **TINY | {"learn.learning_rate": 1e-9})
    rows = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert rows[-1]["resets"] == 2
    trainer = make_trainer(load_config("cartpole", TINY))
    first = trainer.start().learner.weights.params
    parts = (first, trainer.initial_params(1), trainer.initial_params(2))
    wanted = jax.tree.map(lambda a, b, c: (a + b) / 4 + c / 2, *parts)
    got = muzero.load(tmp_path).weights.params
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), got, wanted)


@pytest.mark.long
def test_the_bonus_counts_each_step_and_is_learned_but_never_reported(examples):
    trainer = trainer_of(**{"targets.bonus": "py:novelty:Counts"})
    state, _ = iterated(trainer, 2)
    assert state.learner.bonus["counts"].sum() == 80
    assert (state.replay.steps.reward[:20] == 1).all()
    steps = jax.tree.map(lambda x: x[:20], state.replay.steps)
    early, late = (trainer.learner.with_bonus(state.learner, steps, x) for x in (0.0, 0.9))
    assert (early.reward > 1).all()
    assert (late.reward == 1).all()


class Constant(muzero.TargetMaker):
    reads = ()

    def __call__(self, network, key, window):
        value = jnp.full(window.steps.legal.shape[:2], 3.0)
        return value, jax.nn.one_hot(jnp.ones(value.shape, int), 2)


class Pair(muzero.Heads):
    def setup(self):
        super().setup()
        self.members = [nn.Dense(self.bins), nn.Dense(self.bins)]
        self.frozen_prior = nn.Dense(self.bins)

    def value(self, features):
        return jnp.stack([head(features) + self.frozen_prior(features) for head in self.members], 1)

    def combine(self, values):
        return values.min(-1)


@pytest.mark.long
def test_own_targets_are_learned_by_own_heads_whose_frozen_layers_stay():
    changes = {"targets.maker": Constant, "network.heads": Pair, "learn.updates": 60}
    trainer = trainer_of(**changes, **{"learn.learning_rate": 0.03, "learn.weight_decay": 0.1})
    first = trainer.start().learner.weights.params["frozen_prior"]["kernel"]
    weights = iterated(trainer, 4)[0].learner.weights
    logits, value = trainer.learner.network(weights, jnp.zeros((1, 4)))
    assert value[0] == pytest.approx(3, abs=0.4)
    assert jax.nn.softmax(logits)[0, 1] > 0.9
    np.testing.assert_array_equal(weights.params["frozen_prior"]["kernel"], first)


def test_the_target_network_moves_its_share_of_the_way_and_sgd_gets_its_rate():
    changes = {"learn.optimizer": optax.sgd, "learn.learning_rate": 0.5, "learn.max_grad_norm": 1e9}
    trainer = trainer_of(**changes, **{"learn.target_rate": 0.25, "learn.updates": 1})
    before = trainer.start().learner.weights.params
    state, row = iterated(trainer)
    step = jax.tree.map(jnp.subtract, state.learner.weights.params, before)
    assert optax.tree.norm(step) == pytest.approx(0.5 * row["grad_norm"], rel=1e-4)
    wanted = jax.tree.map(lambda old, step: old + 0.25 * step, before, step)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), state.learner.target, wanted
    )


def always_right(random):
    return muzero.Trajectory(random.normal(size=(8, 4)), [1] * 7, [1.0] * 7)


def test_a_source_fills_the_replay_with_its_episodes():
    steps = iterated(trainer_of(**{"collect.source": always_right}), 2)[0].replay.steps
    assert (steps.action[:20] == 1).all()
    assert np.flatnonzero(steps.discount[:20, 0] == 0).tolist() == [6, 13]


def test_a_recorded_game_keeps_the_value_convention():
    trainer = trainer_of("tictactoe", discount=0.5)
    seen = np.zeros((4, *trainer.task.observation_shape))
    game = muzero.Trajectory(seen, [0, 1, 2], [0, 0, 4], players=[0, 1, 1])
    steps = Log("", game, trainer.task, trainer.policy.history, trainer.learner).piece(0, 3, True)[
        0
    ]
    assert (steps.discount.tolist(), steps.value.tolist()) == ([-1, 1, 0], [-1, 2, 4])


class FirstAction(muzero.Rule):
    def score(self, node, noise):
        return -1.0 * node.child_visits

    def decide(self, root, noise):
        return jnp.int32(0), jax.nn.one_hot(0, 2)


@pytest.mark.long
def test_a_rule_that_decides_is_obeyed_and_a_warning_says_that_lookahead_drops_its_policy(
    tmp_path, capsys
):
    calm = {"collect.random_moves": 0, "collect.random_start": 0, "collect.random_hold": 1}
    changes = {"search.rule": FirstAction, "env": "cartpole", "steps": 40}
    summary = muzero.train("gym", tmp_path, overrides=TINY | calm | changes)
    assert summary["train_return"] < 11  # Only pushing one way topples the pole so soon.
    assert "its policy is not learned, because of targets.lookahead" in capsys.readouterr().err


class Ragged(muzero.TargetMaker):
    def __call__(self, network, key, window):
        return window.returns()[0], window.steps.policy


class Scalar(muzero.Bonus):
    def __call__(self, state, observation, action, progress):
        return jnp.zeros(())


class Narrow(muzero.Heads):
    def value(self, features):
        return features[:, :2]


def no_plan(key, root, model):
    return root.value


@pytest.mark.parametrize(
    ("key", "part", "message"),
    [
        ("targets.maker", Ragged, "target maker object:Ragged fails.*its value"),
        ("targets.bonus", Scalar, "bonus object:Scalar fails.*its result"),
        ("network.heads", Narrow, r"object:Narrow fails.*value\(\)"),
        ("search.planner", no_plan, "planner object:no_plan fails.*muzero.Plan"),
        ("learn.optimizer", "py:math:cos", "optimizer py:math:cos fails"),
        ("collect.source", lambda _: muzero.Trajectory([0], [0], [0]), "source.*T \\+ 1"),
    ],
)
def test_a_faulty_part_is_named_before_training(key, part, message):
    with pytest.raises(muzero.UserError, match=message):
        trainer_of(**{key: part})


def test_callbacks_may_stop_with_a_jax_true_and_hear_of_a_taken_name(tmp_path, capsys):
    def assigns(row):
        with pytest.raises(muzero.UserError, match="set_params"):
            row.agent.weights = row.agent.weights
        with pytest.raises(muzero.UserError, match="shaped as"):
            row.set_params({})
        return {"env_steps": -1}

    callbacks = [assigns, lambda row: jnp.array(True)]
    assert (
        muzero.train("cartpole", tmp_path, overrides=TINY, callbacks=callbacks)["env_steps"] == 40
    )
    assert "'env_steps', whose name is taken" in capsys.readouterr().err


def test_an_agents_model_works_under_jit_vmap_and_export():
    agent, seen = muzero.load("pretrained/cartpole"), np.float32([[0, 0, 0.1, 0], [1, 0, 0, 0]])

    def imagine(observation, action):
        state, reward = agent.dynamics(agent.represent(observation), action)
        return *agent.predict(state), reward

    actions = np.int32([0, 1])
    exported = jax.export.export(jax.jit(imagine))(seen, actions)
    for function in (jax.jit(imagine), jax.vmap(imagine), exported.call):
        for got, wanted in zip(function(seen, actions), imagine(seen, actions), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def test_an_agent_with_its_own_act_is_refused():
    class Stubborn(muzero.Agent):
        def act(self, observation, action_mask=None):
            return 0

    agent = muzero.load("pretrained/cartpole")
    with pytest.raises(muzero.UserError, match=r"its own act\(\)"):
        muzero.evaluate(Stubborn(agent.task, agent.policy, agent.weights), episodes=1)


def test_an_option_of_another_planner_is_refused():
    assert muzero.load("pretrained/cartpole:planner=mppi,horizon=2")
    with pytest.raises(muzero.UserError, match="c_visit = 3.0 is a key of Gumbel search"):
        muzero.load("pretrained/cartpole:planner=mppi,c_visit=3")


class Endless(muzero.HostEnv):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)
    max_steps = 7

    def reset(self, seed):
        return muzero.TimeStep(0)

    def step(self, action):
        return muzero.TimeStep(action, reward=2)


@pytest.mark.parametrize("env", [Endless, Endless()])
def test_a_host_environment_plays_to_its_time_limit(env):
    assert muzero.evaluate("random", env=env, episodes=2)["mean_return"] == 14
