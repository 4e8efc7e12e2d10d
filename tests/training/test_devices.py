import itertools
import json
import os
import socket

import pytest

import muzero
from tests.helpers import CORES, python, start


@pytest.mark.long
def test_an_update_on_two_devices_equals_that_on_one():
    python(
        """
import jax, numpy as np
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from muzero.training.learner import Sample
from muzero.training.replay import ring
from muzero.training.devices import FIRST_AXIS, SECOND_AXIS, WHOLE
from tests.helpers import TINY

changes = TINY | {"replay.reanalyse": 0.5, "replay.priority": 0.5, "targets.unroll": 2}
one, two = (make_trainer(load_config("cartpole", changes | {"devices": n})) for n in (1, 2))
state, key = two.start(), jax.random.key(0)
for _ in range(2):
    state, _ = two.iterate(state)
assert len(state.replay.steps.reward.sharding.device_set) == 2
state = two.to_host(state)
assert not np.array_equal(*np.split(state.replay.steps.observation, 2, 1))
steps = ring.runs_from(state.replay.steps, ring.Starts(np.arange(8), np.arange(8) % 4), 6, 6)
batch = jax.device_get(jax.jit(one.learner.make_batch)(state.learner.weights, key, Sample(steps)))
splits = (WHOLE, SECOND_AXIS, WHOLE)
outputs = (WHOLE, (WHOLE, FIRST_AXIS))
results = [
    t.devices.compile(t.learner.update, splits, outputs)(state.learner, batch, 0.01)
    for t in (one, two)
]
for a, b in zip(*map(jax.tree.leaves, results), strict=True):
    np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6)
assert (two.evaluate(state.learner.weights, 5) >= 8).sum() == 5
before, after = (jax.tree.leaves(s.weights.params)[0] for s in (state.learner, results[1][0]))
assert np.abs(before - after).max() > 1e-3
""",
        JAX_NUM_CPU_DEVICES="2",
        JAX_PLATFORMS="cpu",
    )


@pytest.mark.long
@pytest.mark.optimised
def test_two_processes_learn_cartpole(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = [
        "--set=devices=2",
        "--set=steps=5000",
        "--set=learn.updates=10",
        "--coordinator",
        address,
        "--processes=2",
    ]
    processes = [
        start(
            "train",
            "cartpole",
            "--json",
            "--out",
            tmp_path,
            *options,
            f"--process-id={i}",
            env={"JAX_PLATFORMS": "cpu"},
        )
        for i in range(2)
    ]
    if hasattr(os, "sched_setaffinity"):
        # Each waits for the other by spinning, so on a shared core they would crawl.
        for process, core in zip(processes, itertools.cycle(CORES)):
            os.sched_setaffinity(process.pid, {core})
    try:
        outputs = [process.communicate(timeout=900) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert len({json.loads(out)["params_sha256"] for out, _ in outputs}) == 1
    assert muzero.evaluate(tmp_path, "gym:CartPole-v1", episodes=5)["mean_return"] > 100


def test_planners_keep_their_kernels_where_jax_sees_two_devices():
    found = python(
        """
import muzero
from muzero.core import kernel

seen, on_cpu = set(), kernel.enabled
kernel.enabled = lambda: seen.add(on_cpu()) or on_cpu()
for planner in ("uct:simulations=4", "alphabeta:depth=2"):
    muzero.analyze(planner, "tictactoe", moves="")
print(seen)
""",
        XLA_FLAGS="--xla_force_host_platform_device_count=2",
    )
    assert found.strip() == "{True}"
