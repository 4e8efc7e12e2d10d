"""A memory holds its own episode, all of it, and nothing else."""

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import muzero
from examples.transformer import Transformer
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from muzero.training.acting.actors import Move, Phase
from muzero.training.acting.reanalyse import reanalyse
from muzero.training.replay import ring
from muzero.training.trainer import Trainer
from muzero.training.unroll import unroll
from tests.helpers import TINY, interrupt_at

SMALL = TINY | {"learn.sequence": 12, "learn.batch_size": 24, "replay.capacity": 220}
KEY = np.zeros(2, np.uint32)


class Sums(muzero.Env):
    """It shows a random digit and the sum of the episode's digits. A 9 ends it."""

    num_actions, max_steps, deterministic = 2, 7, False

    def reset(self, key):
        return jnp.full(2, jax.random.randint(key, (), 1, 9), float)

    def step(self, state, action, key):
        digit = jax.random.randint(key, (), 1, 10)
        return muzero.Step(jnp.array([digit, state[1] + digit]), 1.0 * action, 1.0 * (digit < 9))

    def observe(self, state):
        return state


class HostSums(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Box(0, 999, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.total, self.time = 0, -1
        return self.step(0)[0], {}

    def step(self, action):
        digit = self.np_random.integers(1, 10)
        self.total, self.time = self.total + digit, self.time + 1
        return np.float32([digit, self.total]), float(action), digit == 9, self.time == 7, {}


class Adder(muzero.Memory):
    """What it recalls is [digit, the true sum, its own sum]."""

    def first(self, batch):
        return {"sum": jnp.zeros((batch, 1))}

    def __call__(self, carried, features):
        total = carried["sum"] + features[:, :1]
        return {"sum": total}, total


class Unchanged(nn.Module):
    def __call__(self, x):
        return x


class Checking(muzero.Model):
    """Its state is what it was shown."""

    def represent(self, observation):
        return observation

    def dynamics(self, state, action):
        return state, state

    def predict(self, state):
        return state


PARTS = {"network.memory": Adder, "network.torso": Unchanged, "network.model": Checking}
ADDING = SMALL | PARTS | {"network.normalize_observations": False, "network.history_actions": False}


def reporting(weights, key, turn, phase):
    """An actor whose value is the memory's sum."""
    shown = turn.position.observation
    return Move(jnp.ones(len(shown), int), shown[:, :2], shown[:, 2], shown[:, 0] < 0)


@pytest.mark.parametrize("env", [Sums(), HostSums], ids=["jax", "host"])
def test_collecting_learning_and_reanalyse_recall_just_their_episode(env):
    made = make_trainer(load_config("memory", ADDING | {"env": env}))
    fields = {name: getattr(made, name) for name in Trainer.__dataclass_fields__}
    trainer = Trainer(**fields | {"actor": reporting})
    state, learner = trainer.start(), trainer.learner
    for _ in range(8):  # The ring has 55 rows, so it has gone round.
        state, _ = trainer.iterate(state)
    weights, replay, usable = state.learner.weights, state.replay, np.array([30, 80])
    truth = replay.steps.observation[..., 1]
    assert replay.steps.truncated.any() and not replay.steps.discount.all()
    assert (replay.steps.value == truth).all()

    starts = ring.uniform_starts(replay.steps, usable, KEY, 60, learner.window, learner.stride)
    assert set(starts.row.tolist()) == {30, 40, 50, 60}
    sample = learner.sample(weights, replay, starts)
    assert (sample.recalled[..., 2] == sample.steps.observation[..., 1]).all()
    batch = learner.make_batch(weights, KEY, sample)
    states = unroll(learner.network, weights, batch, 0.99).state
    assert (states[0, :, 2] == batch.observation[0, :, 1]).all()
    assert (batch.real_embedding[..., 2] == batch.observation[1:, :, 1]).all()
    assert len(states[0]) == 60 * 12

    # A truncated step is valued with the memory of its own episode, after the last observation.
    rows = starts.row + np.arange(learner.window)[:, None]
    final, is_known = replay.final_observations.after_step(rows, starts.lane, replay.length)
    wanted = learner.network(weights, final[is_known][:, [0, 1, 1]])[1]
    assert np.ptp(wanted) > 0.01
    np.testing.assert_allclose(sample.steps.next_value[is_known], wanted, rtol=1e-4, atol=1e-4)

    blank = replay._replace(steps=replay.steps._replace(value=0 * truth))
    renew = jax.jit(
        lambda k: reanalyse(reporting, learner, 25, weights, blank, usable, k, Phase(0))
    )
    for seed in range(6):
        value = renew(jax.random.key(seed)).steps.value
        assert value.any() and ((value == truth) | (value == 0)).all()


def test_an_agent_remembers_each_episode_of_a_batch_however_long(tmp_path):
    muzero.train("memory", tmp_path, env=HostSums, overrides=ADDING | {"steps": 120})
    agent = muzero.load(tmp_path, HostSums, parts=PARTS)
    random, totals = np.random.default_rng(0), np.zeros(3)
    for _ in range(70):
        totals += (digits := random.integers(1, 9, 3))
        seen = np.float32([digits, totals]).T
        agent.search(seen + 1)  # It is not noted.
        assert (agent.represent(seen).latent[:, 2] == totals).all()
        agent.act(seen)
        agent.reset(ended=(ended := random.random(3) < [0, 0.1, 0.5]))
        totals[ended] = 0
    agent.reset()
    assert agent.represent(seen[0]).latent[2] == digits[0]
    with pytest.raises(muzero.UserError, match="outside jit"):
        jax.jit(agent.represent)(seen)

    episode = agent.task.open()
    position = episode.reset(0)
    for time in range(1, 33):  # As in an opening of random moves.
        position = position.then(0, position._replace(observation=np.float32([1, 0])))
        if time == 31:
            late = position._replace(notes=())
    total = agent.policy.recalled(agent.weights, late).observation[2]
    assert total == 31 + episode.position.observation[0]
    with pytest.raises(muzero.UserError, match="cannot catch up"):
        agent.plan(position)


@pytest.mark.long
@pytest.mark.parametrize("env", ["cue:delay=12", "gym:CartPole-v1"])
def test_an_interrupted_run_ends_with_the_same_weights(env, tmp_path, monkeypatch):
    keys = SMALL | {"env": env, "monitor.times": 2}
    whole = muzero.train("memory", tmp_path / "whole", overrides=keys)
    interrupt_at(6, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        muzero.train("memory", tmp_path / "broken", overrides=keys)
    resumed = muzero.train("memory", tmp_path / "broken", overrides=keys, resume=True)
    assert resumed["params_sha256"] == whole["params_sha256"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("memory", "wanted"),
    [("gru", 1), (Transformer(context=8), 1), ("frames", 0.5)],
    ids=["gru", "transformer", "frames"],
)
def test_a_cue_is_learned_only_with_a_memory(memory, wanted, tmp_path):
    keys = {"steps": 16_000, "network.memory": memory, "monitor.times": 0, "network.width": 32}
    keys |= {"learn.batch_size": 64, "env": "cue:delay=5", "collect.steps": 8}
    muzero.train(
        "memory", tmp_path, overrides=keys | {"learn.sequence": 16} if wanted == 1 else keys
    )
    agent = muzero.load(
        tmp_path, parts={} if isinstance(memory, str) else {"network.memory": memory}
    )
    assert muzero.evaluate(agent, episodes=100)["mean_return"] == pytest.approx(wanted, abs=0.15)
    if memory == "gru":
        report = muzero.diagnose(agent, episodes=2, depth=2, most_simulations=1)
        assert report["by_depth"] and "holds no memory" in report["notes"][0]
        muzero.evaluate(agent, episodes=1, html=tmp_path / "episode.html")


@pytest.mark.parametrize(
    ("key", "value", "complaint"),
    [
        ("model", "simulator", "model = 'simulator' cannot go"),
        ("search.truth", "all", "search.truth"),
        ("network.layout", "binary", "network.layout"),
        ("replay.priority", 1, "replay.priority"),
        ("targets.bonus", "counts", "targets.bonus"),
        ("collect.source", "py:tests.toys:nim", "collect.source"),
        ("env", "tictactoe", "between the players"),
        ("network.history", 4, "key of stacked frames"),
        ("learn.batch_size", 25, "multiple of"),
        ("collect.steps", 13, "at most learn.sequence"),
        ("replay.capacity", 100, "replay.capacity must be at least"),
    ],
)
def test_what_cannot_go_with_a_memory_is_refused_by_name(key, value, complaint):
    with pytest.raises(muzero.UserError, match=complaint):
        make_trainer(load_config("memory", SMALL | {key: value}))


def test_a_memory_that_changes_its_shape_is_named():
    class Growing(Adder):
        def __call__(self, carried, features):
            return {"sum": features}, features

    with pytest.raises(muzero.UserError, match=r"memory object:Growing fails \(it turns"):
        make_trainer(load_config("memory", SMALL | {"network.memory": Growing}))


def test_check_names_the_preset_where_state_is_hidden():
    assert muzero.check_env("cue:delay=3")["command"].startswith("muzero train memory ")
