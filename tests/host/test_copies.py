"""Copies of an environment must do what it does, and a planner may not read what it hides."""

import gymnasium as gym
import numpy as np
import pygame
import pytest
from gymnasium import spaces

import muzero
from muzero.envs.host.copying import exact_copy
from muzero.envs.names import make_task
from tests.helpers import TINY

SHALLOW = "uct:simulations=6,horizon=1,depth=1"
OF_THE_MODULE = np.random.default_rng()


class Counter(gym.Env):
    observation_space, action_space = spaces.Box(-999, 999, (1,)), spaces.Discrete(2)
    length = 6

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def look(self):
        return np.float32([self.time])

    def pay(self, action):
        return float(action)

    def step(self, action):
        self.time += 1
        return self.look(), self.pay(action), self.time >= self.length, False, {}


@pytest.mark.parametrize("length", [10, 11, 12])
def test_a_clock_outside_is_found_though_resets_do_not_repeat(length):
    class Shared(Counter):
        def reset(self, *, seed=None, options=None):
            self.level, Shared.ticks = np.random.default_rng().random(), 0
            return np.float32([self.level]), {}

        def step(self, action):
            Shared.ticks += 1
            return np.float32([self.level]), 0.0, Shared.ticks >= length, False, {}

    assert "cannot be copied" in muzero.check_env(Shared)["obstacle"]


def test_a_copy_that_goes_wrong_late_stops_the_planner_at_that_step():
    class Till(Counter):
        length, takings = 80, 0

        def pay(self, action):
            Till.takings += self.time > 70
            return float(Till.takings * (self.time > 70))

    assert muzero.check_env(Till)["copyable"]
    with pytest.raises(muzero.UserError, match="original differ, at step 71"):
        muzero.evaluate(SHALLOW, Till, episodes=1)


def test_a_generator_of_the_module_is_chance_and_no_obstacle():
    class Noisy(Counter):
        def pay(self, action):
            return OF_THE_MODULE.random()

    found = muzero.check_env(Noisy)
    assert (found["copyable"], found["random_steps"]) == (True, True)


def test_a_draw_with_one_outcome_is_no_chance():
    lake = "gym:FrozenLake-v1:is_slippery=false,map_name=8x8"
    assert muzero.evaluate("astar", lake, episodes=1)["returns"] == [1]
    assert muzero.check_env("gym:FrozenLake-v1")["random_steps"]


def test_of_pygame_only_what_cannot_be_copied_is_left_out():
    env = Counter()
    env.ball, env.walls = pygame.Vector2(3, 4), {"left": [pygame.Rect(0, 0, 1, 9)]}
    env.clocks = [pygame.time.Clock()]
    twin = exact_copy("it", env)
    assert (twin.ball, twin.walls, twin.clocks) == (env.ball, env.walls, [None])
    assert twin.ball is not env.ball


def test_an_object_keeps_its_own_physics_or_is_refused():
    env = gym.make("InvertedPendulum-v5")
    env.unwrapped.model.body_mass[-1] = 17
    assert make_task(env).open().live.env.unwrapped.model.body_mass[-1] == 17
    with pytest.raises(muzero.UserError, match="Pass a function"):
        make_task(gym.make("LunarLander-v3"))


class Shells(Counter):
    """The pea is under one of two shells. The light, which is all that is seen, says nothing."""

    length = 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        light, self.pea = self.np_random.normal(), self.np_random.integers(2)
        return np.float32([light]), {}

    def pay(self, action):
        return float(action == self.pea)


def test_hidden_state_is_found_though_no_two_starts_look_alike():
    found = muzero.check_env(Shells)
    assert found["hidden_state"] and "puzzle" not in found["command"]
    assert muzero.check_env(Counter)["hidden_state"] is None
    assert muzero.check_env("cartpole")["hidden_state"] is False


@pytest.mark.parametrize(
    ("spec", "env"),
    [
        *((spec, Shells) for spec in ("uct", "astar", "mppi")),
        *((spec, "cartpole:velocities=false") for spec in ("alphabeta:depth=2", "expectimax")),
    ],
)
def test_planners_on_the_simulator_refuse_hidden_state(spec, env):
    with pytest.raises(muzero.UserError, match="oracle=true"):
        muzero.evaluate(spec, env)


def test_alphazero_refuses_hidden_state(tmp_path):
    with pytest.raises(muzero.UserError, match="oracle=true"):
        muzero.train("cartpole-alphazero", tmp_path, env=Shells)


def test_an_oracle_is_marked_as_one():
    oracle, blind = muzero.compare(Shells, [f"{SHALLOW},oracle=true", "random"])
    assert (oracle["mean_return"], oracle["true_state"], blind["true_state"]) == (1, True, False)


class Masked(Counter):
    def look(self):
        return np.zeros(1, np.float32)

    def action_masks(self):
        return [True, self.time % 2 == 0]


class Orders(Counter):
    observation_space = spaces.Dict(
        time=Counter.observation_space, queue=spaces.Sequence(spaces.Discrete(9))
    )
    length, quiet = 70, 0

    def look(self):
        return {"time": super().look(), "queue": (3,) * (self.time > self.quiet)}


@pytest.mark.parametrize(
    ("env", "remedy"),
    [
        (Masked, "Observe the mask too"),
        ("openspiel:nine_mens_morris", "show_legal=true"),
        (Orders, r"observation\['queue'\] of Orders changes"),
        (type("Later", (Orders,), {"quiet": 65}), "of Later changes"),
        (lambda: gym.wrappers.NormalizeObservation(Counter()), "network.normalize_observations"),
        (lambda: gym.wrappers.NormalizeReward(Counter()), "network.scale_rewards"),
    ],
)
def test_training_is_refused_where_the_network_cannot_be_shown_enough(env, remedy, tmp_path):
    with pytest.raises(muzero.UserError, match=remedy):
        muzero.train("cartpole", tmp_path, env=env, overrides=TINY | {"replay.warmup": 400})


def test_an_openspiel_game_can_show_its_legal_moves():
    name = "openspiel:nine_mens_morris:show_legal=true"
    position = make_task(name).open().reset(0)
    np.testing.assert_array_equal(position.observation[-len(position.legal) :], position.legal)
    assert muzero.check_env(name)["warnings"] == []


class Unseeded(Counter):
    length = 25

    def look(self):
        return np.random.default_rng().random(1, np.float32)


@pytest.mark.parametrize("env", ["gym:MountainCar-v0:max_episode_steps=35", Unseeded])
@pytest.mark.long
def test_a_resumed_run_goes_on_with_its_episodes_if_they_repeat(env, tmp_path):
    given = {
        "env": env,
        "overrides": TINY
        | {"network.history": 2, "collect.random_hold": 8, "collect.random_moves": 0.5},
    }
    whole = muzero.train("cartpole", tmp_path / "whole", **given)
    muzero.train(
        "cartpole", tmp_path / "cut", **given, callbacks=[lambda row: row["env_steps"] == 240]
    )
    resumed = muzero.train("cartpole", tmp_path / "cut", **given, resume=True)
    if env is Unseeded:
        assert (whole["episodes"], resumed["episodes"]) == (16, 12)
    else:
        assert resumed["params_sha256"] == whole["params_sha256"]
