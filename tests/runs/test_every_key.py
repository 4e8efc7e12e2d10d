"""Changing a key must change the training program or its inputs, or give a warning."""

import functools
import typing

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from muzero.runs.assembled import Assembled

import muzero
from muzero.config.loading import load_config
from muzero.config.schema import PART_KEYS, Config
from muzero.training.acting.actors import Phase, Turn
from muzero.training.optimizer import schedule
from muzero.training.replay import ring
from tests.helpers import TINY

KEY = np.zeros(2, np.uint32)
BASES = {
    "cartpole-puct": {},
    "gym": {
        "env": "pendulum",
        "search.planner": "mppi",
        "search.simulations": 128,
        "collect.simulations": 0,
    },
    "tictactoe": {
        "model": "simulator",
        "network.layout": "vector",
        "network.torso": "mlp",
        "search.considered": 1,
    },
}
# These name files or a user's code, which other tests try.
NAMES = {*PART_KEYS, "alphago.games", "monitor.opponent"}
OTHERS = {
    "collect.planner": "mppi mcts",
    "search.rule": "puct gumbel",
    "search.backup": "max",
    "learn.optimizer": "adamw muon",
}


def another(key, field, now):
    words = OTHERS.get(key, "").split() or typing.get_args(field.annotation)
    if isinstance(now, str):
        return next(word for word in words if word != now)
    if isinstance(now, bool):
        return not now
    # Far enough to matter where a key is rounded, or is a limit that was not reached.
    return (now // 4 if now > 12 else 2 * now + 2) if isinstance(now, int) else now / 2 or 0.5


def programs(run):
    """Functions that each describe one piece of training. The quickest come first."""
    trainer, learner, stage = run.trainer, run.trainer.learner, run.trainer.stages[0]
    state, replay = trainer._shapes, jax.eval_shape(trainer._empty_replay)

    def text(function, *inputs):
        return jax.jit(function).lower(*inputs).as_text()

    def on_the_host():
        watched = {k: v for k, v in vars(run.monitor).items() if isinstance(v, int)}
        rates = [learner.optimizer.first_rate * schedule(learner.settings, x) for x in (0, 1)]
        sizes = (trainer.steps_per_iteration, trainer._warmup, trainer._reanalysed)
        return str((watched, rates, sizes, state, replay))

    def act(weights, key, time, phase):
        turn = Turn(trainer.policy.blank_position(), time, time.astype(jnp.uint32))
        move = stage.actor(weights, key, turn, phase)
        # What the targets never read is no part of training.
        return move._replace(**dict.fromkeys({"policy", "value"} - {*learner.maker.reads}))

    def store(weights, replay, steps):
        return learner.store(weights, replay, 0, ring.Experience(steps, steps.observation))

    def collect():
        collector = trainer._compiled[0].collector
        episodes = jax.eval_shape(collector.start, KEY)
        return text(collector.collect, state.weights, episodes, KEY, phase)

    steps = jax.eval_shape(lambda: ring.empty_steps(1, trainer.collect.envs, learner.step))
    clock = np.zeros(2, np.float32)
    phase = Phase(clock[0], np.True_)
    return {
        "host": on_the_host,
        "act": lambda: text(act, state.weights, KEY, np.int32([0]), phase),
        "learn": lambda: text(learner.learn, state, replay, np.int32([0, 9]), KEY, clock),
        "store": lambda: text(store, state.weights, replay, steps),
        "collect": collect,
    }


@functools.cache
def base(preset):
    run = Assembled(load_config(preset, TINY | BASES[preset]))
    return run, {name: make() for name, make in programs(run).items()}


def test_the_same_config_gives_the_same_programs():
    again = Assembled(base("cartpole-puct")[0].config)
    assert {name: make() for name, make in programs(again).items()} == base("cartpole-puct")[1]


@pytest.mark.parametrize("preset", BASES)
@pytest.mark.parametrize("sections", ["search collect", "network", "replay targets learn monitor"])
def test_a_key_acts_or_is_reported(preset, sections):
    run, before = base(preset)
    fields = {k: f for k, f in Config.described() if k.split(".")[0] in sections.split()}
    fields = {k: f for k, f in fields.items() if k in OTHERS or k not in NAMES}
    idle, silent = run.not_in_training(fields), []
    assert all(" because of " in reason for reason in idle.values())
    order = ("act", "learn") if "search" in sections else ("learn", "act")
    for key in sorted(fields.keys() - idle.keys()):
        # An empty collect.planner stands for search.planner.
        path = key.replace("collect.planner", "search.planner").split(".")
        value = another(key, fields[key], functools.reduce(getattr, path, run.config))
        try:
            changed = Assembled(load_config(preset, TINY | BASES[preset] | {key: value}))
        except muzero.UserError:
            continue
        now = programs(changed)
        if all(now[name]() == before[name] for name in ("host", *order, "store", "collect")):
            silent += [key] * (not changed.not_in_training([key]))
    assert not silent


@pytest.mark.parametrize(
    ("preset", "changes", "cause"),
    [
        (
            "gym",
            {
                "replay.reanalyse": 1,
                "targets.policy": "visits",
                "targets.search_value": "root",
                "targets.value_temperature": 5,
            },
            "targets.lookahead = 0.5",
        ),
        ("gym", {"search.simulations": 50}, "only how the trained agent plays"),
        ("cartpole", {"learn.entropy_weight": 0.5}, "learn.policy = 'targets'"),
        ("cartpole", {"learn.symmetries": True}, "env = 'cartpole'"),
        (
            "cartpole-alphazero",
            {"learn.reconstruction_weight": 1, "targets.unroll": 2},
            "model = 'simulator'",
        ),
    ],
)
def test_the_warning_names_the_key_and_what_overrides_it(preset, changes, cause, tmp_path):
    config = load_config(preset, changes)
    said = Assembled(config).warnings()
    assert [line.split()[0] for line in said] == sorted(changes)
    assert all(cause in line for line in said)
    (tmp_path / "config.toml").write_text(config.to_toml())
    assert not load_config(tmp_path).chosen


def test_a_key_that_another_requires_is_not_reported():
    changes = {"env": "pendulum", "targets.lookahead": 0.0, "learn.policy": "targets"}
    assert Assembled(load_config("gym", changes)).warnings() == []


def test_a_mistyped_key_is_refused_where_its_condition_does_not_hold():
    with pytest.raises(muzero.UserError, match="learn.updates"):
        load_config({"preset": "cartpole", "when.image.learn.update": 3})
