import json

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest

import muzero
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from muzero.envs.datasets import Dataset
from muzero.experiments.spec.datasets import make_missing
from muzero.experiments.spec.plan import Recipe
from tests.helpers import TINY, traced


class Cue(gym.Env):
    """Three times: the action that matches the cue pays 1."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cues = self.np_random.integers(2, size=4).tolist()
        return self.cues[-1], {}

    def step(self, action):
        reward = float(action == self.cues.pop())
        return self.cues[-1], reward, len(self.cues) == 1, False, {}


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    muzero.record("random", Cue, episodes=60, out="cues")
    return tmp_path / "cues"


def test_minari_reads_a_recorded_game_with_its_masks_and_turns(tmp_path):
    muzero.record("random", "pettingzoo:tictactoe_v3", episodes=2, out=tmp_path / "games")
    game = minari.MinariDataset(tmp_path / "games/data")[1]
    moves = len(game.actions)
    assert game.infos["player"][:moves].tolist() == [i % 2 for i in range(moves)]
    assert game.infos["action_mask"][:moves].sum(1).tolist() == list(range(9, 9 - moves, -1))
    with pytest.raises(muzero.UserError, match="never overwrites"):
        muzero.record("random", "tictactoe", out=tmp_path / "games")


def test_recorded_frames_are_those_that_the_environment_gave(tmp_path):
    def make():
        return gym.make("minigrid:MiniGrid-Empty-5x5-v0", max_steps=6)

    def pixels():
        import minigrid

        return minigrid.wrappers.RGBImgObsWrapper(make())

    muzero.record("random", pixels, episodes=1, out=tmp_path / "frames")
    stored, env = minari.MinariDataset(tmp_path / "frames/data")[0], pixels()
    seen = [env.reset()[0], *(env.step(action)[0] for action in stored.actions)]
    np.testing.assert_array_equal(stored.observations["image"], [x["image"] for x in seen])


@pytest.mark.long
def test_offline_beats_random_data_with_no_environment_and_resumes(data, tmp_path):
    quick = TINY | {"data": data, "learn.updates": 30, "learn.batch_size": 32, "network.width": 16}
    quick |= {"learn.learning_rate": 0.01, "learn.final_rate": 1}
    muzero.train("offline", tmp_path / "run", overrides=quick)
    muzero.train("offline", tmp_path / "run", overrides=quick | {"steps": 600}, resume=True)
    assert muzero.evaluate(tmp_path / "run", Cue)["mean_return"] == 3
    with pytest.raises(muzero.UserError, match="no environment to play"):
        muzero.evaluate(tmp_path / "run")


@pytest.mark.parametrize("preset", ["offline", "offline-cloning", "offline-unplugged"])
def test_each_preset_takes_continuous_actions(preset, tmp_path):
    muzero.record(
        "random", "gym:Pendulum-v1:max_episode_steps=9", episodes=2, out=tmp_path / "swings"
    )
    trainer = make_trainer(load_config(preset, TINY | {"data": tmp_path / "swings"}))
    assert "policy_loss" in traced(trainer)
    (collector := trainer.collector).start(np.zeros(2, np.uint32))
    steps = collector.collect(None, (), None, None)[1].records
    assert steps.truncated[8].all()
    np.testing.assert_array_equal(steps.candidates[..., 0, :], steps.action)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("rewards", np.nan, "episode 7 .* NaN"),
        ("terminations", False, "episode 7 .* terminated or truncated"),
        ("actions", 5, "episode 7 "),
    ],
)
def test_a_faulty_episode_is_named(data, field, value, message):
    with h5py.File(data / "data/main_data.hdf5", "r+") as file:
        file[f"episode_7/{field}"][-1] = value
    with pytest.raises(muzero.UserError, match=message):
        make_trainer(load_config("offline", TINY | {"data": data}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"total_episodes": 0}, "is empty"),
        ({"total_steps": 10**13}, "memory"),
        ({"action_space": None, "env_spec": '{"entry_point": "os:abort"}'}, "damaged"),
    ],
)
def test_faulty_metadata_is_refused_before_any_episode_is_read(data, changes, message):
    file = data / "data/metadata.json"
    metadata = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({key: x for key, x in metadata.items() if x is not None}))
    with pytest.raises(muzero.UserError, match=message):
        next(Dataset(str(data)).trajectories())


def test_spaces_that_do_not_match_the_environment_are_refused(data):
    with pytest.raises(muzero.UserError, match=r"shape \(2,\), and cartpole \(4,\)"):
        make_trainer(load_config("offline", {"data": data, "env": "cartpole"}))


class Growing(Cue):
    observation_space = gym.spaces.Dict(
        cue=Cue.observation_space, said=gym.spaces.Sequence(Cue.action_space)
    )

    def reset(self, *, seed=None, options=None):
        return {"cue": super().reset(seed=seed)[0], "said": (0,)}, {}

    def step(self, action):
        cue, *rest = super().step(action)
        return {"cue": cue, "said": (0,) * len(self.cues)}, *rest


def test_training_logs_refuse_the_observations_that_record_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = f"py:{__name__}:Growing"
    with pytest.raises(muzero.UserError, match="said"):
        muzero.record("random", env, out="recorded")
    with pytest.raises(muzero.UserError, match="said"):
        make_missing({"logs": Recipe(preset="gym", set=TINY | {"env": env}, episodes="training")})
