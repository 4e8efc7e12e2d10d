"""On generated tasks, every planner that accepts one plays as value iteration does."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import muzero
from muzero.envs.names import make_task
from muzero.runs.planner_names import make_planner
from tests.generated import InJax, Listed, Tasks, in_gymnasium

pytestmark = pytest.mark.optimised

# Planners that sample get the shorter tasks, so that their budgets stay small.
LONG, CERTAIN, RANDOM = Tasks(0, 60, 9, False), Tasks(1, 60, 3, False), Tasks(2, 60, 3, True)


def regrets(spec, env, tasks, episodes):
    """For each move of the planner, the expected return that it gives away."""
    task, q, found = make_task(env), tasks.q(), []
    planner, episode = make_planner(spec, task), task.open()
    for seed in range(episodes):
        position, over = episode.reset(seed), False
        planner.reset(seed)
        while not over:
            exact = q[tasks.limit - (position.time or 0)][tuple(np.int32(position.observation))]
            outcome = episode.step(action := planner.plan(position).action)
            found.append(exact.max() - exact[action])
            position, over = outcome.position, outcome.over
    return np.array(found)


@pytest.mark.parametrize("spec", ["astar", "minimax", "alphabeta", "expectimax"])
def test_exact_planners_on_a_simulator(spec):
    assert regrets(spec, InJax(LONG), LONG, 40).max() == 0


@pytest.mark.parametrize(
    "spec",
    ["mppi", *(f"uct:simulations=4000{more}" for more in ("", ",solver=true", ",graph=true"))],
)
def test_sampling_planners_on_a_simulator(spec):
    assert regrets(spec, InJax(CERTAIN), CERTAIN, 60).max() == 0


@pytest.mark.parametrize(
    ("spec", "tasks", "episodes"),
    [("astar", LONG, 12), ("uct:simulations=1000", CERTAIN, 12), ("mppi:horizon=3", CERTAIN, 12)],
)
def test_on_copies(spec, tasks, episodes):
    assert regrets(spec, in_gymnasium(tasks), tasks, episodes).max() == 0


@pytest.mark.parametrize(
    ("spec", "env", "episodes"),
    [
        ("expectimax", Listed(RANDOM), 60),
        ("uct:simulations=4000", Listed(RANDOM), 30),
        ("uct:simulations=4000", InJax(RANDOM), 20),
        ("mppi:simulations=600000", InJax(RANDOM), 15),
        ("uct:simulations=1500", in_gymnasium(RANDOM), 4),
        ("mppi:simulations=4000", in_gymnasium(RANDOM), 4),
    ],
)
@pytest.mark.long
def test_with_rare_large_rewards(spec, env, episodes):
    """A sample can mislead, so only the exact planner must lose nothing."""
    allowed = 0.1 * regrets("random", in_gymnasium(RANDOM), RANDOM, 200).mean()
    found = regrets(spec, env, RANDOM, episodes)
    assert found.mean() <= (1e-9 if spec == "expectimax" else allowed)


@pytest.mark.parametrize("spec", ["astar", "alphabeta", "uct:solver=true", "uct:graph=true"])
@pytest.mark.parametrize("env", [InJax(RANDOM), in_gymnasium(RANDOM)], ids=["jax", "copies"])
def test_planners_without_chance_refuse_it(spec, env):
    with pytest.raises(muzero.UserError, match="chance|deterministic"):
        muzero.evaluate(spec, env, episodes=60)


class Ring(muzero.Env):
    """Eleven cells in a ring. Only reaching cell 8 pays, which is three steps backwards."""

    num_actions, max_steps = 3, 40

    def reset(self, key):
        return jnp.int32(0)

    def step(self, cell, action, key):
        cell = (cell + jnp.array([0, 1, -1])[action]) % 11
        return muzero.Step(cell, 1.0 * (cell == 8), 1.0 * (cell != 8))

    def observe(self, cell):
        return 1.0 * cell[None]


def test_among_equal_returns_astar_takes_the_shortest_path():
    assert moves_of("astar", Ring()) == [2, 2, 2]


def moves_of(spec, env):
    task, moves = make_task(env), []
    planner, episode = make_planner(spec, task), task.open()
    episode.reset(0)
    while not moves or not episode.step(moves[-1]).over:
        moves.append(planner.plan(episode.position).action)
    return moves


class Ferry(gymnasium.Env):
    """After 70 calm steps, which no probe gets past, action 1 pays 2 or −8 and action 0 pays 1."""

    observation_space, action_space = (
        gymnasium.spaces.Box(0, 99, (1,)),
        gymnasium.spaces.Discrete(2),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        reward = self.fare(action) if self.time > 70 else 0.0
        return np.float32([self.time]), reward, self.time > 70, False, {}

    def fare(self, action):
        return float(self.np_random.choice([2, -8])) if action else 1.0


class DeclaredFerry(Ferry):
    deterministic = False


@pytest.mark.parametrize("spec", ["astar:nodes=4", "mppi:horizon=1,simulations=8"])
def test_chance_that_comes_late_stops_a_planner_that_took_steps_for_certain(spec):
    assert muzero.check_env(Ferry)["random_steps"] is False
    with pytest.raises(muzero.UserError, match="chance at step 71.*deterministic = False"):
        muzero.evaluate(spec, Ferry, episodes=1)


@pytest.mark.parametrize(
    ("spec", "env"),
    [
        ("uct:simulations=40,horizon=1,depth=1", Ferry),
        ("mppi:horizon=1,simulations=64", DeclaredFerry),
    ],
)
def test_chance_that_comes_late_is_planned_for(spec, env):
    assert muzero.evaluate(spec, env, episodes=2)["returns"] == [1, 1]


def test_a_simulator_that_uses_its_key_however_late_must_say_so():
    class Late(Ring):
        def step(self, cell, action, key):
            step = super().step(cell, action, key)
            return step._replace(reward=jnp.where(cell > 99, jax.random.normal(key), step.reward))

    with pytest.raises(muzero.UserError, match="deterministic = False"):
        muzero.check_env(Late())


@pytest.mark.parametrize("spec", ["mppi", "pretrained/tictactoe:planner=mppi"])
def test_mppi_refuses_an_opponent(spec):
    with pytest.raises(muzero.UserError, match="cannot answer an opponent"):
        muzero.evaluate(spec, "tictactoe")
