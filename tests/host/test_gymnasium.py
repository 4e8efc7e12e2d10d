"""Gymnasium environments as people write them."""

import os
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import muzero
from muzero.envs.host.vector import VectorEnv
from muzero.envs.names import make_task

TINY = {
    "preset": "gym",
    "steps": 120,
    "collect": {"envs": 2},
    "replay": {"warmup": 0, "capacity": 400},
    "network": {"width": 8},
    "learn": {"updates": 1, "batch_size": 8},
    "search": {"simulations": 2},
    "monitor": {"times": 0},
}


class Doors(gymnasium.Env):
    """Three times, one door of four is open, and pays 1."""

    observation_space = spaces.Box(0, 1, (4,))
    action_space = spaces.Discrete(4)

    def __init__(self, error=tuple):
        self.error = error

    def look(self):
        self.open = np.arange(4) == self.np_random.integers(4)
        return self.open.astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def step(self, action):
        reward, self.time = float(self.open[action]), self.time + 1
        found = self.look(), reward, self.time == 3, False, {"pid": os.getpid()}
        return self.error(found) if self.time == 2 else found


class MaskedDoors(Doors):
    def action_masks(self):
        return self.open


class Dials(gymnasium.Env):
    """Pays 1 for an action within the mask."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.MultiDiscrete([2, 4], start=[5, -1])

    def __init__(self, joined=False):
        rows = (np.int8([0, 1]), np.int8([1, 0, 0, 1]))
        self.info = {"action_mask": np.concatenate(rows) if joined else rows}

    def reset(self, *, seed=None, options=None):
        return 0, self.info

    def step(self, action):
        assert action[0] == 6 and action[1] in (-1, 2), action
        return 0, float(action[1] == 2), True, False, {}


def replaced(place, value):
    return lambda found: (*found[:place], value, *found[place + 1 :])


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (lambda found: found[:4], "4 values, where Gymnasium has 5"),
        (lambda found: None, "a NoneType"),
        (lambda found: 1 / 0, "failed .* ZeroDivisionError"),
        (replaced(0, np.zeros(3)), r"observation of shape \(3,\)"),
        (replaced(0, None), "observation of shape"),
        (replaced(0, "door"), "observation that does not fit"),
        (replaced(0, np.full(4, np.nan)), "NaN or infinite observation"),
        (replaced(1, None), "reward None"),
        (replaced(1, np.ones(2)), "not one number"),
        (replaced(2, None), "terminated = None"),
        (replaced(3, [True, False]), "truncated = "),
        (replaced(4, None), "not a dict"),
        (replaced(4, {"action_mask": [1, 0]}), "shape .2,. for 4 actions"),
        (replaced(4, {"action_mask": [0, 2, 3, 1]}), "more than 0 and 1"),
    ],
)
def test_a_slip_is_named_with_its_step(error, words):
    with pytest.raises(muzero.UserError, match=words) as caught:
        muzero.evaluate("random", Doors(error))
    assert "step 2 of an episode" in str(caught.value)


def test_numbers_and_flags_may_come_as_arrays():
    env = Doors(lambda found: (found[0], np.array([10]), np.array([True]), np.False_, {}))
    assert set(muzero.evaluate("random", env)["returns"]) == {10, 11}


def test_a_mask_method_is_found_under_wrappers():
    env = gymnasium.wrappers.RecordEpisodeStatistics(MaskedDoors())
    for planner in ("random", "uct:simulations=2"):
        assert muzero.evaluate(planner, env, episodes=5)["returns"] == [3] * 5


@pytest.mark.parametrize("joined", [False, True])
def test_each_dimension_keeps_to_its_mask(joined):
    assert set(muzero.evaluate("random", Dials(joined))["returns"]) == {0, 1}


@pytest.mark.long
def test_search_and_exploration_keep_to_the_masks_of_dimensions(tmp_path):
    assert muzero.evaluate("uct:simulations=8", Dials(), episodes=3)["returns"] == [1] * 3
    muzero.train(TINY, tmp_path, env=Dials, overrides={"collect.random_moves": 0.5})
    alone = muzero.load(f"{tmp_path}:search=none", env=Dials)
    assert alone.act(0, ([1, 0], [0, 0, 1, 0])).tolist() == [5, 1]


def test_multi_binary_actions():
    class Switches(Dials):
        action_space = spaces.MultiBinary((2, 2))

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            assert self.action_space.contains(action)
            return 0, action.sum(), True, False, {}

    assert set(muzero.evaluate("random", Switches, episodes=60)["returns"]) == {0, 1, 2, 3, 4}


def test_installed_packages_are_found_and_their_text_is_left_out():
    task = make_task("gym:MiniGrid-Empty-6x6-v0")
    raw = gymnasium.make("MiniGrid-Empty-6x6-v0").reset(seed=1)[0]
    seen = task.open().reset(1).observation
    assert (task.image.start, task.image.shape) == (4, (7, 7, 3))
    assert seen.tolist() == [*np.eye(4)[raw["direction"]], *raw["image"].ravel()]
    assert make_task("gym:ALE/Pong-v5").max_steps == make_task("atari:pong").max_steps == 27_000
    assert make_task("atari:Pong:screen_size=40").observation_shape == (40, 40)


def test_processes_give_what_stepping_in_turn_gives():
    task, found = make_task(Doors), []
    for in_processes in (False, True):
        envs = VectorEnv(task, 3, in_processes)
        rows = [[p.observation.tolist() for _, p in envs.replay([[]] * 3, [1, 2, 3])]]
        for time in range(4):
            steps = envs.step([0, 1, 2], [time, 5, 6])
            rows.append([(o.reward, o.discount, s and s.observation.tolist()) for o, s in steps])
        found.append(rows)
        envs.close()
    assert found[0] == found[1]
    assert [row[0][1] for row in found[0][1:]] == [1, 1, 0, 1]


@pytest.mark.parametrize(
    ("error", "words"), [(replaced(1, None), "reward None"), (lambda _: os._exit(1), "has died")]
)
def test_a_fault_in_a_process_is_named(error, words):
    envs = VectorEnv(make_task(lambda: Doors(error)), 2, True)
    envs.replay([[], []], [0, 0])
    with pytest.raises(muzero.UserError, match=words):
        for _ in range(2):
            envs.step([0, 0], [0, 0])
    envs.close()


@pytest.mark.long
def test_a_late_slip_leaves_the_last_checkpoint(tmp_path):
    count = iter(range(10**6))

    def make():
        return Doors(lambda found: found if next(count) != 25 else found[:4])

    with pytest.raises(muzero.UserError, match="4 values"):
        muzero.train(TINY, tmp_path, env=make, overrides={"checkpoint_seconds": 0})
    steps = []
    muzero.train(TINY, tmp_path, env=make, resume=True, callbacks=[steps.append])
    assert steps[0]["env_steps"] > 40 and steps[-1]["env_steps"] == 120


def test_the_line_up_leaves_out_what_cannot_run(capsys):
    class Sealed(Doors):
        def reset(self, **options):
            self.lock = threading.Lock()
            return super().reset(**options)

    assert [row["planner"] for row in muzero.compare(Sealed, episodes=2)] == ["random"]
    assert "uct is left out: Sealed cannot be copied" in capsys.readouterr().err


def test_uct_can_be_filmed(tmp_path):
    env, gif = "gym:CartPole-v1:max_episode_steps=3", tmp_path / "film.gif"
    muzero.evaluate("uct:simulations=2", env, episodes=1, gif=gif)
    assert gif.read_bytes().startswith(b"GIF8")
