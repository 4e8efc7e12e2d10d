"""ONNX Runtime against the agent itself."""

import jax
import numpy as np
import onnxruntime
import pytest

import muzero
from muzero.runs.agents import pretrained
from tests.helpers import TINY

QUICK = "pretrained/tictactoe"


def outputs(path, **inputs):
    session = onnxruntime.InferenceSession(path)
    return dict(
        zip((x.name for x in session.get_outputs()), session.run(None, inputs), strict=True)
    )


def assert_close(found, policy, value):
    np.testing.assert_allclose(found["policy"], policy, atol=1e-3, rtol=1e-3)
    np.testing.assert_allclose(found["value"], value, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    "run", [pytest.param(x, marks=[pytest.mark.long] * (x != QUICK)) for x in pretrained()]
)
def test_onnx_runtime_gives_a_shipped_agents_outputs(tmp_path, run):
    agent, random, seen, moves = muzero.load(run), np.random.default_rng(0), [], []
    position = (episode := agent.task.open()).reset(0)
    for _ in range(3):
        seen.append(position.observation)
        moves.append(agent.task.actions.any_legal(random, position.legal))
        position = episode.step(moves[-1]).position
    before = dict(vars(jax.numpy))
    root, *dynamics = muzero.export(run, tmp_path / "agent.onnx")
    assert all(getattr(jax.numpy, name) is function for name, function in before.items())
    for size in (1, 3):
        found = outputs(root, observation=np.stack(seen[:size]))
        assert_close(found, *agent.predict(state := agent.represent(np.stack(seen[:size]))))
    assert bool(dynamics) == agent.policy.network.has_dynamics
    for path in dynamics:
        action, key = np.array(moves, agent.task.actions.dtype), jax.random.key(0)
        draw = np.float32(jax.random.bits(key, (3,), np.uint32) >> 8) / 2**24
        chance = {"draw": np.asarray(draw)} if agent.policy.network.chance else {}
        found = outputs(path, state=found["state"], action=action, **chance)
        state, reward = agent.dynamics(state, action, key)
        assert_close(found, *agent.predict(state))
        np.testing.assert_allclose(found["reward"], reward, atol=1e-3, rtol=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("torso", ["cells", "resnet"])
def test_torsos_that_pad_a_board_are_exported(tmp_path, torso):
    muzero.train("hex", tmp_path / "run", overrides=TINY | {"network.torso": torso})
    agent = muzero.load(tmp_path / "run")
    seen = np.array(agent.task.open().reset(0).observation)[None]
    (path,) = muzero.export(tmp_path / "run", tmp_path / "agent.onnx")
    assert_close(outputs(path, observation=seen), *agent.predict(agent.represent(seen)))
