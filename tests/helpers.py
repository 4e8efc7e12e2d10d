import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from muzero.training.acting.actors import Phase, Turn
from muzero.training.replay import ring
from muzero.training.trainer import Trainer

ROOT = Path(__file__).parents[1]
# Read before conftest.py pins this process to one of them.
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
TINY = {
    "steps": 400,
    "search.simulations": 4,
    "network.width": 8,
    "network.blocks": 0,
    "collect.envs": 4,
    "collect.steps": 10,
    "replay.capacity": 200,
    "replay.warmup": 0,
    "targets.n_step": 3,
    "learn.updates": 2,
    "learn.batch_size": 8,
    "monitor.times": 0,
}


def sets(overrides):
    return [f"--set={key}={value}" for key, value in overrides.items()]


def start(*arguments, cwd=None, env=None, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "muzero", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | (env or {}),
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
    )


def command(*arguments, **options):
    """Exit code, stdout and stderr of the command in a process of its own."""
    process = start(*arguments, **options)
    out, err = process.communicate(timeout=900)
    return process.returncode, out, err


def python(code, **env):
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def wait_for(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def interrupt_at(iteration, monkeypatch):
    """Ctrl-C arrives as training reaches that iteration."""
    iterate = Trainer.iterate

    def interrupted(self, state):
        if state.iteration == iteration:
            signal.raise_signal(signal.SIGINT)
        return iterate(self, state)

    monkeypatch.setattr(Trainer, "iterate", interrupted)


def traced(trainer):
    """Go through acting, storing and learning on shapes alone. Returns the metrics' names."""
    key, state, step = np.zeros(2, np.uint32), trainer._shapes, trainer.learner.step

    def iterate(state, replay):
        turn = Turn(trainer.policy.blank_position(), jnp.zeros(1, int), jnp.zeros(1, jnp.uint32))
        trainer.actor(state.weights, key, turn, Phase(jnp.zeros(()), jnp.ones((), bool)))
        network = trainer.learner.network
        seen = jnp.zeros((1, trainer.collect.envs, *network.observed.shape))
        carried = jax.tree.map(lambda x: x[None], network.first_memory(trainer.collect.envs))
        steps = ring.empty_steps(1, trainer.collect.envs, step)._replace(observation=seen)
        trainer.learner.store(
            state.weights, replay, jnp.int32(0), ring.Experience(steps, seen, carried)
        )
        return trainer.learner.learn(state, replay, jnp.zeros(2, int), key, jnp.zeros(2))[1]

    return set(jax.eval_shape(iterate, state, trainer._replay))
