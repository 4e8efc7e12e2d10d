"""Tiny environments whose values are known by hand."""

import threading
from typing import ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import muzero


class Table(muzero.Env):
    """A game given as {state: [(next state, reward, discount) or None for each action]}."""

    def __init__(self, moves, players=2, max_steps=10):
        self.num_players, self.max_steps = players, max_steps
        self.num_actions, self.size = len(moves[0]), max(moves) + 1
        self.rows = np.zeros((self.size, self.num_actions, 4), np.float32)
        for state, options in moves.items():
            for action, move in enumerate(options):
                self.rows[state, action] = (*move, 1) if move else 0

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, action, key):
        after, reward, discount, _ = jnp.asarray(self.rows)[state, action]
        return muzero.Step(after.astype(jnp.int32), reward, discount)

    def observe(self, state):
        return jax.nn.one_hot(state, self.size)

    def legal(self, state):
        return jnp.asarray(self.rows)[state, :, 3] > 0


def rewards_on_the_way():
    """By hand: V3 = 4, V4 = 1, V1 = max(2 − 4, 0 − 1) = −1, V2 = max(1 − 1, 3 − 4) = 0.

    So the first moves are worth 1 + 1 = 2 and 3 − 0 = 3.
    """
    return Table(
        {
            0: [(1, 1, -1), (2, 3, -1)],
            1: [(3, 2, -1), (4, 0, -1)],
            2: [(4, 1, -1), (3, 3, -1)],
            3: [(0, 4, 0), (0, 0, 0)],
            4: [(0, 1, 0), (0, -2, 0)],
        }
    )


def extra_turn():
    """Either move leads to a state whose mover wins. Only the second keeps the turn."""
    return Table({0: [(1, 0, -1), (1, 0, 1)], 1: [(0, 1, 0), (0, -1, 0)]})


def delayed_prize():
    """0.3 at once, or 1 after the moves 1, 0, 1."""
    return Table(
        {0: [(0, 0.3, 0), (1, 0, 1)], 1: [(2, 0, 1), (0, 0, 0)], 2: [(0, 0, 0), (0, 1, 0)]}, 1
    )


def nim():
    """Five stones, take one or two, and the last one wins. Taking two wins."""
    moves = {taken: [(taken + n, 0, -1) for n in (1, 2)] for taken in range(3)}
    return Table(moves | {3: [(4, 0, -1), (0, 1, 0)], 4: [(0, 1, 0), None]})


class Coin(gymnasium.Env):
    """Guess a fair coin, with a Dict observation, actions from 5, and one action masked."""

    action_space = spaces.Discrete(3, start=5)
    observation_space = spaces.Dict(time=spaces.Discrete(11), noise=spaces.Box(0, 1, (2,)))
    info: ClassVar = {"action_mask": np.array([1, 0, 1], np.int8)}

    def __init__(self, fault=""):
        self.fault = fault
        self.lock = threading.Lock() if fault == "lock" else None
        print("a user's print")

    def _observation(self):
        return {"time": self.time, "noise": np.full(2, 0.5, np.float32)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observation(), self.info

    def step(self, action):
        assert type(action) is int and action in (5, 7)
        self.time += 1
        reward = float((action == 5) == (self.np_random.random() < 0.5))
        reward = np.nan if self.fault == "nan" else reward
        return self._observation(), reward, self.time == 10, False, self.info


class Aim(gymnasium.Env):
    """One step, which pays more the nearer the action is to `best`."""

    observation_space = spaces.Discrete(1)

    def __init__(self, space, best=0, scale=1):
        self.action_space, self.best, self.scale = space, best, scale

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return 0, -np.abs((action - self.best) / self.scale).mean(), True, False, {}


class Lamp(gymnasium.Env):
    """Images with the channels first."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, 255, (3, 20, 14), np.uint8)

    def reset(self, *, seed=None, options=None):
        return np.zeros((3, 20, 14), np.uint8), {}

    def step(self, action):
        return np.full((3, 20, 14), 255 * action, np.uint8), 1.0 * action, False, False, {}


_LOPSIDED = spaces.Box(np.array([[0.1], [10]]), np.array([[2.3], [20]]), dtype=np.float64)
for name, make, arguments in (
    ("Coin-v0", Coin, {}),
    ("NanCoin-v0", Coin, {"fault": "nan"}),
    ("LockedCoin-v0", Coin, {"fault": "lock"}),
    ("Aim-v0", Aim, {"space": _LOPSIDED, "best": [[0.5], [17]], "scale": [[1], [5]]}),
    (
        "Dials-v0",
        Aim,
        {"space": spaces.MultiDiscrete([3, 5], start=[-1, 4]), "best": [-1, 7], "scale": 2},
    ),
    ("UnboundedAim-v0", Aim, {"space": spaces.Box(0, np.inf, (2,))}),
    ("Words-v0", Aim, {"space": spaces.Text(3)}),
    ("Lamp-v0", Lamp, {}),
):
    if name not in gymnasium.registry:
        gymnasium.register(name, make, kwargs=arguments)


class Cards(muzero.Env):
    """Stop and be paid the total, or draw 1 to 10. Above 21 pays nothing."""

    num_actions, max_steps, deterministic = 2, 25, False

    def __init__(self, start=0):
        self.start = start

    def reset(self, key):
        return jnp.int32(self.start)

    def step(self, total, action, key):
        return self._after(total, action, jax.random.randint(key, (), 0, 10))

    def _after(self, total, action, card):
        after = total + action * (card + 1)
        goes_on = (action == 1) & (after <= 21)
        return muzero.Step(after, (1.0 - action) * total, 1.0 * goes_on)

    def observe(self, total):
        return jax.nn.one_hot(total, 22)


class ListedCards(Cards):
    def outcome_probabilities(self, total, action):
        return jnp.full(10, 0.1)

    def step_with_outcome(self, total, action, outcome):
        return self._after(total, action, outcome)


def shuttle():
    """A player may win at once, or hand the position back. The opponent can only return it."""
    return Table({0: [(1, 0, -1), (0, 1, 0)], 1: [(0, 0, -1), None]}, max_steps=7)


class Boxes(muzero.Env):
    """Dots and boxes, 1 by 2. Closing a box scores 1, and the same player moves again."""

    num_actions, num_players, max_steps = 7, 2, 7

    def reset(self, key):
        return jnp.zeros(7, bool)

    def step(self, drawn, action, key):
        after = drawn | (jnp.arange(7) == action)
        closed = sum(
            1.0 * (after[box].all() & ~drawn[box].all()) for box in (slice(4), slice(3, 7))
        )
        return muzero.Step(after, closed, jnp.where(closed > 0, 1.0, -1.0) * ~after.all())

    def observe(self, drawn):
        return 1.0 * drawn

    def legal(self, drawn):
        return ~drawn


class Sealed(gymnasium.Wrapper):
    """It holds a lock, so it cannot be copied."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.lock = threading.Lock()
