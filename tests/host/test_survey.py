"""Other people's environments: each gives the right figure, a warning, or a clear refusal."""

import signal
import time

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pyspiel
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv

import muzero
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from muzero.envs.names import make_task
from tests.helpers import TINY, sets, start, wait_for

SHALLOW = "uct:simulations=6,horizon=1,depth=1"


class Lamp(gym.Env):
    """Say which of two lamps is lit, four times. Subclasses break that in one way each."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lit, self.time = self.np_random.integers(2, size=5).tolist(), 0
        return self.look(), {}

    def look(self):
        return self.lit[0]

    def answer(self):
        return self.lit[0]

    def step(self, action):
        reward, self.time = float(action == self.answer()), self.time + 1
        return self.look(), reward, self.time == 4, False, {}


class Deck(Lamp):
    def answer(self):
        return self.lit[self.time + 1]


class Dice(Lamp):
    def answer(self):
        return self.np_random.integers(2)


class Outside(Lamp):
    clock = 0

    def reset(self, **options):
        Outside.clock = 0
        return super().reset(**options)

    def answer(self):
        Outside.clock += 1
        return Outside.clock % 2


class Fractions(Lamp):
    observation_space = spaces.Box(0, 255, (2,), np.uint8)

    def look(self):
        return np.array([0.5, 0])


class Keyed(muzero.Env):
    num_actions, max_steps = 2, 6

    def reset(self, key):
        return jax.random.bits(key)

    def step(self, state, action, key):
        return muzero.Step(state >> 1, jnp.float32(action == state % 2), jnp.float32(1))

    def observe(self, state):
        return jnp.zeros(1)


@pytest.mark.parametrize(
    ("env", "hidden", "random"),
    [(Lamp, None, False), (Deck, True, False), (Dice, None, True), (Keyed(), True, False)],
)
def test_hidden_state_is_told_from_chance(env, hidden, random):
    found = muzero.check_env(env)
    assert (found["hidden_state"], found["random_steps"]) == (hidden, random)
    assert len(found["warnings"]) == bool(hidden)


def test_only_an_oracle_plans_on_hidden_state():
    with pytest.raises(muzero.UserError, match="Deck has state that its observation does not show"):
        muzero.evaluate(SHALLOW, Deck, episodes=1)
    assert muzero.evaluate(f"{SHALLOW},oracle=true", Deck, episodes=1)["true_state"]


@pytest.mark.parametrize(
    "name",
    [
        *("cartpole", "pig:goal=20", "slide", "gym:CartPole-v1", "gym:Taxi-v4", "gym:Hopper-v5"),
        *("gym:FrozenLake-v1", "gym:LunarLander-v3", "pettingzoo:tictactoe_v3"),
    ],
)
def test_sound_environments_get_no_warning(name):
    found = muzero.check_env(name)
    assert (found["warnings"], found["copyable"]) == ([], "Lunar" not in name)


def test_copies_that_diverge_are_refused():
    with pytest.raises(muzero.UserError, match="a copy and the original differ"):
        make_trainer(load_config("puzzle", {"env": Outside, "model": "simulator"}))


def test_a_cast_that_loses_information_is_named():
    with pytest.raises(muzero.UserError, match="0.5, which uint8 cannot hold"):
        muzero.evaluate("random", Fractions)


def test_wrappers_with_statistics_are_named_with_their_remedy():
    def make():
        return gym.wrappers.NormalizeReward(
            gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))
        )

    seen, paid = muzero.check_env(make)["warnings"]
    assert "network.normalize_observations" in seen
    assert "network.scale_rewards" in paid


@pytest.mark.parametrize("size", [2, 3])
def test_a_mask_over_joint_values_is_honoured(size):
    class Corner(gym.Env):
        observation_space, action_space = spaces.Discrete(1), spaces.MultiDiscrete([size, size])

        def reset(self, *, seed=None, options=None):
            return 0, {"action_mask": np.tri(size, k=-1, dtype=bool)}

        def step(self, action):
            return 0, float(action[0] > action[1]), True, False, {}

    assert muzero.evaluate("random", Corner, episodes=20)["mean_return"] == 1


@pytest.mark.parametrize(
    "space",
    [
        spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
        spaces.Dict({"arm": spaces.Box(-1, 1, (2,)), "grip": spaces.Box(3, 4, ())}),
    ],
)
def test_tuple_and_dict_actions_arrive_in_their_space(space):
    class Checks(Lamp):
        action_space = space

        def step(self, action):
            return 0, float(space.contains(action)), True, False, {}

    assert muzero.evaluate("random", Checks, episodes=10)["mean_return"] == 1
    task = make_task(Checks)
    flat = task.actions.spread(np.full(task.actions.shape, 0.9))
    np.testing.assert_allclose(task.encode_action(task.decode(flat), ()), flat, rtol=1e-6)


@pytest.mark.parametrize(("package", "tool"), [("gym", "GymV26"), ("gymnax", "GymnaxToGym")])
def test_environments_of_other_libraries_are_told_their_converter(package, tool):
    with pytest.raises(muzero.UserError, match=tool):
        muzero.check_env(type("Env", (), {"__module__": f"{package}.core"})())


class Sides(AECEnv):
    """Both see the same. The first player scores with action 0, and the second with action 1."""

    metadata, possible_agents = {"name": "sides", "is_parallelizable": True}, ["a", "b"]

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.last_move

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.last_move, self.moves = ["a", "b"], "a", 0, 0
        self.rewards, self._cumulative_rewards = {"a": 0, "b": 0}, {"a": 0, "b": 0}
        self.terminations, self.truncations = ({"a": False, "b": False} for _ in range(2))
        self.infos = {"a": {}, "b": {}}

    def step(self, action):
        mover, other = self.agents[:: 1 - 2 * (self.moves % 2)]
        self.pay({mover: (point := int(action == self.moves % 2)), other: -point})
        self.agent_selection, self.last_move, self.moves = other, int(action), self.moves + 1
        self.terminations = dict.fromkeys(self.agents, self.moves == 4)

    def pay(self, rewards):
        self.rewards = rewards

    def close(self):
        pass


class Owing(Sides):
    def pay(self, rewards):
        self._cumulative_rewards = rewards


def test_rewards_that_skip_the_contract_are_named():
    with pytest.raises(muzero.UserError, match="PettingZoo's contract"):
        muzero.evaluate("random", Owing)


def test_alphazero_on_copies_of_a_game_is_shown_whose_turn_it_is(tmp_path):
    changes = {"env": Sides, "model": "simulator", "learn.optimizer": "adamw", "learn.updates": 20}
    muzero.train("game", tmp_path, overrides=TINY | changes | {"collect.simulations": 0})
    alone, game = muzero.load(f"{tmp_path}:search=none", Sides), Sides()
    game.reset()
    first = alone.act(0, env=game)
    game.step(0)
    assert (first, alone.act(0, env=game)) == (0, 1)
    with pytest.raises(muzero.UserError, match="whose turn"):
        alone.act(0)


def test_a_config_without_show_turn_keeps_its_inputs():
    shapes = [
        make_trainer(
            load_config("game", TINY | {"env": Sides, "network.show_turn": x})
        ).learner.step
        for x in (False, True)
    ]
    assert [step.observation.shape for step in shapes] == [(2,), (3,)]


@pytest.mark.long
def test_truth_and_diagnose_work_on_copies(tmp_path):
    muzero.train("cartpole", tmp_path, env=Lamp, overrides=TINY | {"steps": 40})
    agent = muzero.load(f"{tmp_path}:truth=all,simulations=16", Lamp)
    assert muzero.evaluate(agent, episodes=4)["mean_return"] == 4
    from muzero.api.diagnose import Scope, examine

    assert examine(muzero.load(tmp_path, Lamp), Scope(), 2)["tree"][1]["state"] in (
        "[1. 0.]",
        "[0. 1.]",
    )


def test_openspiel_games_in_python_and_as_objects_play():
    for env in ("openspiel:python_tic_tac_toe", pyspiel.load_game("tic_tac_toe")):
        assert len(muzero.evaluate("random", env, episodes=2)["returns"]) == 2
    with pytest.raises(muzero.UserError, match="pays only at its end"):
        muzero.evaluate("mctsbot", "openspiel:2048")
    with pytest.raises(muzero.UserError, match="oracle=true"):
        muzero.evaluate("mctsbot", "openspiel:blackjack")
    assert "different legal moves" in muzero.check_env("openspiel:nine_mens_morris")["warnings"][0]


def test_a_lost_life_does_not_end_an_atari_game():
    episode, lost = make_task("atari:Breakout:terminal_on_life_loss=true").open(), 0
    episode.reset(0)
    while not (outcome := episode.step(1)).over:
        lost += outcome.life_lost
    assert lost == 4


class Hangs(Lamp):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 45:
            open("hung", "w").close()
            time.sleep(300)
        return super().step(action)


@pytest.mark.long
def test_a_hung_environment_does_not_stop_a_run_from_ending(tmp_path):
    changes = {"env": f"py:{__name__}:Hangs", "collect.processes": True, "replay.warmup": 300}
    process = start("train", "cartpole", "--out=run", *sets(TINY | changes), cwd=tmp_path)
    wait_for((tmp_path / "hung").exists)
    workers = psutil.Process(process.pid).children()
    process.send_signal(signal.SIGTERM)
    assert "stopped and saved" in process.communicate(timeout=60)[1]
    assert (tmp_path / "run/checkpoint.safetensors").exists()
    assert not psutil.wait_procs(workers, 5)[1]
