"""Images: frames that are stored once, small checkpoints, and the spatial model."""

import gymnasium
import jax
import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces

import muzero
from muzero.assembly.build import make_trainer
from muzero.assembly.policy import make_policy
from muzero.config.loading import load_config
from muzero.envs.names import make_task
from muzero.training.acting.actors import Phase
from muzero.training.replay import ring


class Drift(gymnasium.Env):
    """A dot moves once, left or right. Say which way: no single frame tells."""

    observation_space = spaces.Box(0, 255, (16, 16), np.uint8)
    action_space = spaces.Discrete(2)

    def frame(self):
        return np.roll(np.pad(np.full((4, 2), 255, np.uint8), ((6, 6), (0, 14))), self.place, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.way, self.time = 4 * self.np_random.integers(4), None, 0
        return self.frame(), {}

    def step(self, action):
        if self.way is None:
            self.way = self.np_random.integers(2)
            self.place += 8 * self.way - 4
            return self.frame(), 0.0, False, False, {}
        return self.frame(), 5.0 * (action == self.way), True, False, {}


SMALL = {
    "preset": "atari",
    "network": {"channels": 8, "blocks": 0, "width": 32, "latent": 8, "value_limit": 2.0},
    "search": {"simulations": 2},
    "replay": {"warmup": 100, "capacity": 4000, "reanalyse": 0.5},
    "targets": {"unroll": 1, "n_step": 2},
    "learn": {"updates": 15, "batch_size": 32, "learning_rate": 0.005},
    "monitor": {"times": 1, "episodes": 100},
}


def test_stacks_from_the_replay_equal_those_that_the_agent_saw():
    def cut():
        return gymnasium.wrappers.TimeLimit(Drift(), 1 + next(lanes) % 2)

    lanes = iter(range(100))
    trainer = make_trainer(load_config(SMALL, {"env": cut, "replay.capacity": 8 * 14}))
    state, seen = trainer.start(), []
    weights, replay = state.learner.weights, state.replay
    for i in range(2):
        found = trainer.collector.collect(weights, (), np.uint32([0, i]), Phase(0.0))[1]
        replay = trainer._store(weights, replay, np.int32(10 * i), found)[1]
        seen.extend(np.asarray(found.records.observation))
    assert replay.steps.observation.shape == (14, 8, 16, 16, 1)
    assert replay.steps.observation.dtype == np.uint8
    stacks = ring.observations(replay.steps, np.arange(9, 20)[:, None], np.arange(8), 4)
    np.testing.assert_array_equal(stacks, seen[9:])
    assert np.any(stacks[..., 1])


@pytest.mark.long
def test_the_atari_pipeline_learns_from_motion_and_saves_only_what_was_played(tmp_path):
    config = {**SMALL, "steps": 3200}
    muzero.train(config, tmp_path, env=Drift, callbacks=[lambda row: row["env_steps"] >= 400])
    saved = safetensors.numpy.load_file(tmp_path / "checkpoint.safetensors")
    assert saved["state/replay/steps/observation"].nbytes == 400 * 16 * 16
    assert set(saved["state/replay/steps/reward"].ravel()) == {0, 1}
    assert muzero.train(config, tmp_path, env=Drift, resume=True)["eval_return"] > 4.5
    assert muzero.load(tmp_path, env=Drift).represent(np.zeros((16, 16))).latent.shape == (4, 4, 8)


@pytest.mark.parametrize(
    ("shape", "channels"), [((8, 40, 40), 8), ((40, 40, 8), 8), ((3, 9, 9), 3), ((6, 7, 17), 17)]
)
def test_the_channels_are_found(shape, channels):
    class Frames(Drift):
        observation_space = spaces.Box(0, 255, shape, np.uint8)

    network = make_policy(load_config("gym", {"env": Frames}), make_task(Frames)).network
    encoder = jax.eval_shape(network.init, jax.random.key(0)).params["encoder"]
    first = encoder["Dense_0"] if max(shape) == 40 else encoder["Conv3x3_0"]["Dense_0"]
    assert first["kernel"].shape[0] == channels * (16 if max(shape) == 40 else 9)


def test_an_update_that_xla_could_not_hold_is_refused():
    network = {"torso": "resnet", "channels": 1024, "blocks": 4}
    changes = {"network": network, "learn.batch_size": 65_536, "learn.optimizer": "adamw"}
    with pytest.raises(muzero.UserError, match="an update needs about"):
        make_trainer(load_config("connect-four", changes))
