"""A user's own model, loss, value target, backup and rule."""

import json
import runpy
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import muzero
from examples import gru, power_mean
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from muzero.core.files import read_csv
from muzero.training.learner import Sample
from tests.helpers import ROOT, TINY


class Pair(muzero.Model):
    """A state that is a dict with a counter in it, and a field that cannot be hashed."""

    sizes: list

    def setup(self):
        self.layers = [nn.Dense(size) for size in self.sizes]

    def represent(self, observation):
        depth = jnp.zeros(len(observation), int)
        return {"vector": self.layers[0](observation), "depth": depth}

    def dynamics(self, state, action):
        vector = self.layers[1](jnp.concatenate([state["vector"], action], -1))
        return {"vector": vector, "depth": state["depth"] + 1}, vector

    def predict(self, state):
        return state["vector"], nn.relu(state["vector"])


def small_states(unroll):
    return unroll.mean((unroll.embedding**2).mean(-1))


class Noisy(muzero.Rule):
    """Prefers the last action in training, and the first otherwise."""

    def score(self, node, noise):
        return jnp.arange(2.0) * (1 if self.training else -1)


@pytest.mark.long
def test_objects_train_show_in_the_metrics_and_are_asked_for_again(tmp_path, capsys):
    parts = {"network.model": Pair, "search.backup": power_mean.make(3), "search.rule": Noisy()}
    changes = {
        "learn.losses": [small_states, muzero.Loss("value", small_states, 0.5)],
        "targets.value": lambda rewards, discounts, values: 0 * rewards[0] + 3,
        "user": {"Sizes": [5, 5], "typo": 1},
        "network.value_prefix": True,
        "monitor.times": 1,
    }
    rows = []
    muzero.train("cartpole", tmp_path, overrides=TINY | parts | changes, callbacks=[rows.append])
    assert "no part takes user.typo" in (err := capsys.readouterr().err) and "sizes" not in err
    last = rows[-1]
    assert last["small_states_loss"] == last["value_loss"] > 0
    others = sum(last[f"{term}_loss"] for term in ("policy", "reward", "consistency", "discount"))
    assert last["loss"] == pytest.approx(others + 1.5 * last["value_loss"], rel=1e-4)
    with pytest.raises(muzero.UserError, match="network.model was the Python object Pair"):
        muzero.load(tmp_path)
    agent = muzero.load(tmp_path, parts=parts)
    state, _ = agent.dynamics(agent.represent(np.zeros(4)), 1)
    assert state.latent["depth"] == 1 and agent.act(np.zeros(4)) == 0


def test_a_rule_is_told_whether_it_is_training():
    trainer = make_trainer(load_config("cartpole", TINY | {"search.rule": Noisy}))
    state, _ = trainer.iterate(trainer.start())
    assert state.replay.steps.action[:10].all()
    # Evaluation episodes push left, which from the same starts lasts another time than right.
    always_left = muzero.evaluate("alphabeta:depth=1", "cartpole", episodes=40)["mean_return"]
    assert trainer.evaluate(state.learner.weights, 40).mean() == pytest.approx(always_left, abs=0.5)


def test_a_value_target_gets_the_steps_that_follow():
    changes = {"targets.value": lambda r, d, v: r.sum(0) + 100 * d[0], "discount": 0.5}
    learner = make_trainer(load_config("cartpole-alphazero", TINY | changes)).learner
    steps = jax.tree.map(lambda x: jnp.ones((4, 1, *x.shape), x.dtype), learner.step)
    no = ~steps.truncated
    steps = steps._replace(reward=jnp.array([[1.0], [2], [4], [8]]), truncated=no, explored=no)
    key = jax.random.key(0)
    assert learner.make_batch(learner.network.init(key), key, Sample(steps)).targets.value == 57


class Forgetful(gru.Gru):
    def dynamics(self, state, action):
        return state[:, 1:], state


class Taken(gru.Gru):
    def setup(self):
        super().setup()
        self.value_head = nn.Dense(2)

    def predict(self, state):
        return self.value_head(state)


@pytest.mark.parametrize(
    ("key", "part", "complaint"),
    [
        ("network.model", "py:nowhere:make", "the model py:nowhere:make fails .cannot import"),
        ("network.model", nn.Dense(3), "Dense fails .expected a muzero.Model"),
        ("network.model", muzero.Model, r"in represent\(\)"),
        ("network.model", Forgetful, r"Forgetful fails .dynamics\(\) turns the state"),
        ("network.model", Taken, "'value_head' is taken"),
        ("network.model", Pair, "Set user.sizes"),
        ("network.model", "gru", "should be 'py:MODULE:FACTORY'"),
        ("learn.losses", [small_states, small_states], "two losses"),
        ("learn.losses", lambda unroll: 0.0, "no name for a metric"),
        ("learn.losses", muzero.Loss("all", lambda u: u.embedding), "'all' must be an array"),
        ("learn.losses", muzero.Loss("odd", lambda u: u.nothing), "odd fails .AttributeError"),
        ("learn.losses", "py:tests.runs.test_parts:small_states", "called as a factory"),
        ("targets.value", lambda r, d, v: r, r"the value target .* shape \[3\], not \[3, 3\]"),
        ("search.backup", lambda node, gain: node.q, r"the backup .* shape \[\], not \[2\]"),
        ("search.backup", "median", "'mean', 'max' or"),
        ("init", "pretrained/pendulum", "init: .* do not fit"),
        ("init", "uct", "no weights"),
        ("monitor.snapshots", True, "needs monitor.times"),
        ("user.nothing", None, "user.nothing = None"),
    ],
)
def test_a_faulty_part_is_named_before_anything_is_written(tmp_path, key, part, complaint):
    with pytest.raises(muzero.UserError, match=complaint):
        muzero.train("cartpole", tmp_path / "run", overrides=TINY | {key: part})
    assert not (tmp_path / "run").exists()


def test_a_torso_may_ask_for_flat_observations():
    shapes = []

    class Torso(nn.Module):
        @nn.compact
        def __call__(self, x):
            shapes.append(x.shape[1:])
            return nn.Dense(2)(x)

    changes = {"env": "gym:tests.toys:Lamp-v0", "network.torso": Torso(), "network.flatten": True}
    network = make_trainer(load_config("gym", TINY | changes)).policy.network
    params = jax.eval_shape(network.init, jax.random.key(0)).params
    assert set(shapes) == {(840,)} and list(params["encoder"]) == ["Dense_0"]


def test_the_three_ideas_are_short():
    for name in ("gru", "next_observation", "power_mean"):
        assert len((ROOT / f"examples/{name}.py").read_text().splitlines()) <= 40


@pytest.mark.long
@pytest.mark.usefixtures("jobs_in_this_process")
def test_the_example_ablation_runs(tmp_path, monkeypatch):
    # With 4 simulations no node below the root has two children for the exponent to weigh.
    changes = TINY | {"search.simulations": 8}
    tiny = "\n".join(f"set.{key} = {json.dumps(value)}" for key, value in changes.items())
    text = (ROOT / "examples/ideas.toml").read_text().replace("set.steps = 10_000", tiny)
    (tmp_path / "ideas.toml").write_text(
        text.replace("seeds = 5", "seeds = 1\nmeasure.episodes = 1")
    )
    monkeypatch.chdir(ROOT)
    assert not muzero.experiment(tmp_path / "ideas.toml", tmp_path / "out")["failed"]
    assert len(read_csv(tmp_path / "out/data.csv")) == 5
    runs = sorted(tmp_path.glob("out.runs/*/summary.json"))
    assert len({json.loads(path.read_text())["params_sha256"] for path in runs}) == 5
    assert "change_loss" in next(tmp_path.glob("out.runs/next*/metrics.jsonl")).read_text()


def test_the_example_script_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path), "600"])
    runpy.run_path(str(ROOT / "examples/own_environment.py"), run_name="__main__")
    assert "600 steps" in capsys.readouterr().out and (tmp_path / "imagined.png").exists()
