"""Changing a key must change the training program or its inputs, or be refused."""

import functools
import typing

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import muzero
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from muzero.config.schema import PART_KEYS, PARTS, Config
from muzero.core.settings import flatten
from muzero.runs.monitor import Monitor
from muzero.training.acting.actors import Phase, Turn
from muzero.training.optimizer import schedule
from muzero.training.replay import ring
from tests.helpers import TINY

KEY = np.zeros(2, np.uint32)
BASES = {
    "cartpole-puct": {"monitor.times": 1},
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
        "monitor.times": 1,
        "monitor.opponent": "random",
    },
}
# These name files or a user's code, which other tests try.
NAMES = {*PART_KEYS, "alphago.games", "monitor.opponent", "search.oracle"}
# These act only in play, and other tests try them there.
NAMES |= {"search.reuse", "search.seconds"}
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


def programs(config):
    """Functions that each describe one piece of training. The quickest come first."""
    trainer = make_trainer(config)
    learner, state, replay = trainer.learner, trainer._shapes, trainer._replay
    monitor = Monitor(config.monitor, trainer)

    def text(function, *inputs):
        return jax.jit(function).lower(*inputs).as_text()

    def on_the_host():
        watched = {k: v for k, v in vars(monitor).items() if isinstance(v, int)}
        rates = [learner.optimizer.first_rate * schedule(learner.settings, x) for x in (0, 1)]
        sizes = (trainer.steps_per_iteration, learner.replay.warmup, trainer._reanalysed)
        return str((watched, rates, sizes, state, replay))

    def act(weights, key, time, phase):
        turn = Turn(trainer.policy.blank_position(), time, time.astype(jnp.uint32))
        move = trainer.actor(weights, key, turn, phase)
        # What the targets never read is no part of training.
        return move._replace(**dict.fromkeys({"policy", "value"} - {*learner.maker.reads}))

    def store(weights, replay, steps):
        return learner.store(weights, replay, 0, ring.Experience(steps, steps.observation))

    def collect():
        collector = trainer.collector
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
    config = load_config(preset, TINY | BASES[preset])
    return config, {name: make() for name, make in programs(config).items()}


def test_the_same_config_gives_the_same_programs():
    config, before = base("cartpole-puct")
    assert {name: make() for name, make in programs(config).items()} == before


@pytest.mark.parametrize("preset", BASES)
@pytest.mark.long
def test_a_key_that_applies_acts(preset):
    """Each key is tried on the first base that has its part."""
    (config, before), silent = base(preset), []
    earlier = [base(other)[0].idle() for other in list(BASES)[: list(BASES).index(preset)]]
    for key, field in Config.described():
        is_new = all(key in idle for idle in earlier) and key not in config.idle()
        if not is_new or key.split(".")[0] in (key, "alphago") or key in NAMES - OTHERS.keys():
            continue
        # An empty collect.planner stands for search.planner.
        path = key.replace("collect.planner", "search.planner").split(".")
        value = another(key, field, functools.reduce(getattr, path, config))
        try:
            now = programs(load_config(preset, TINY | BASES[preset] | {key: value}))
        except muzero.UserError:
            continue
        order = ("act", "learn") if key.startswith(("search", "collect")) else ("learn", "act")
        if all(now[name]() == before[name] for name in ("host", *order, "store", "collect")):
            silent.append(key)
    assert not silent


def test_a_key_that_does_not_apply_is_refused_with_its_part_and_never_stored():
    config = load_config("cartpole")
    stored, fields = flatten(config.stored()), dict(Config.described())
    assert len(stored) <= 65 and not stored.keys() & config.idle().keys()
    for key in config.idle().keys() - NAMES:
        value = another(key, fields[key], fields[key].default)
        with pytest.raises(muzero.UserError, match=f"{key} = .* is a key of {PARTS[key].title}"):
            load_config("cartpole", {key: value})


@pytest.mark.parametrize(
    ("preset", "changes", "cause"),
    [
        ("gym", {"replay.reanalyse": 1}, "no targets.lookahead"),
        ("gym", {"targets.policy": "visits"}, "no targets.lookahead"),
        ("cartpole", {"learn.entropy_weight": 0.5}, "learn.policy = 'gradient'"),
        ("cartpole", {"learn.symmetries": True}, "a simulator that lists them"),
        ("cartpole-alphazero", {"targets.unroll": 2}, "model = 'learned'"),
    ],
)
def test_the_refusal_says_what_the_part_needs(preset, changes, cause):
    with pytest.raises(muzero.UserError, match=cause):
        load_config(preset, changes)


@pytest.mark.parametrize("preset", BASES)
def test_a_stored_config_reads_back_the_same(preset, tmp_path):
    config = load_config(preset, TINY | BASES[preset])
    (tmp_path / "config.toml").write_text(config.to_toml())
    assert load_config(tmp_path) == config


def test_a_mistyped_key_is_refused_where_its_condition_does_not_hold():
    with pytest.raises(muzero.UserError, match="learn.updates"):
        load_config({"preset": "cartpole", "when.image.learn.update": 3})
