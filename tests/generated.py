"""Seeded small tasks, as a JAX simulator and as a Gymnasium environment, and their exact values.

One environment holds many tasks, so that a planner compiles once for all of them.
"""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

import muzero

STATES, ACTIONS = 6, 3


class Tasks:
    """[task, state, action, outcome] tables. Outcome 1 has the probability `rare`."""

    def __init__(self, seed, count, limit, chance):
        random, shape = np.random.default_rng(seed), (count, STATES, ACTIONS)
        after = random.integers(STATES, size=shape)  # so there are cycles
        reward = random.choice([-2.0, -1, 0, 0, 1, 2], shape)
        goes_on = random.random(shape) > 0.25
        self.after, self.reward, self.goes_on = (
            np.stack([x, x], -1) for x in (after, reward, goes_on)
        )
        self.rare, self.count, self.limit, self.chance = np.zeros(shape), count, limit, chance
        if chance:
            # Half of the ends are lotteries, with a rare large reward of either sign.
            is_lottery = ~goes_on & (random.random(shape) < 0.5)
            self.rare += 0.1 * is_lottery
            self.reward[..., 1] += is_lottery * random.choice([-30, 30], shape)

    def q(self):
        """[steps left, task, state, action], by value iteration."""
        odds, tasks = np.stack([1 - self.rare, self.rare], -1), np.arange(self.count)
        found = [np.zeros(self.rare.shape)]
        for _ in range(self.limit):
            later = found[-1].max(-1)[tasks[:, None, None, None], self.after]
            found.append((odds * (self.reward + self.goes_on * later)).sum(-1))
        return np.array(found)


class InJax(muzero.Env):
    num_actions = ACTIONS

    def __init__(self, tasks):
        self.tasks, self.max_steps, self.deterministic = tasks, tasks.limit, not tasks.chance

    def reset(self, key):
        return jnp.stack([jax.random.randint(key, (), 0, self.tasks.count), 0])

    def step(self, state, action, key):
        rare = jnp.asarray(self.tasks.rare)[state[0], state[1], action]
        outcome = 1 * (jax.random.uniform(key) < rare) if self.tasks.chance else 0
        return self._after(state, action, outcome)

    def _after(self, state, action, outcome):
        tables = (self.tasks.after, self.tasks.reward, self.tasks.goes_on)
        after, reward, goes_on = (
            jnp.asarray(x)[state[0], state[1], action, outcome] for x in tables
        )
        return muzero.Step(state.at[1].set(after), reward, 1.0 * goes_on)

    def observe(self, state):
        return 1.0 * state

    def key(self, state):
        return state.astype(jnp.uint32)


class Listed(InJax):
    def outcome_probabilities(self, state, action):
        rare = jnp.asarray(self.tasks.rare)[state[0], state[1], action]
        return jnp.stack([1 - rare, rare])

    def step_with_outcome(self, state, action, outcome):
        return self._after(state, action, outcome)


class InGymnasium(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 999, (2,))
    action_space = gymnasium.spaces.Discrete(ACTIONS)

    def __init__(self, tasks):
        self.find_tasks, self.time = lambda: tasks, 0  # A function is not copied.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.time = (int(self.np_random.integers(self.find_tasks().count)), 0), 0
        return np.float32(self.at), {}

    def step(self, action):
        tasks, self.time = self.find_tasks(), self.time + 1
        assert self.time <= tasks.limit
        rare = tasks.rare[(*self.at, action)]
        place = (*self.at, action, int(rare and self.np_random.random() < rare))
        self.at = (self.at[0], int(tasks.after[place]))
        return np.float32(self.at), tasks.reward[place], not tasks.goes_on[place], False, {}


def in_gymnasium(tasks):
    return lambda: gymnasium.wrappers.TimeLimit(InGymnasium(tasks), tasks.limit)
