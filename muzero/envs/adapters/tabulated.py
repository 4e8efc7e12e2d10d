"""A small OpenSpiel game with hidden information, written into arrays.

Such games need millions of episodes, which then take no call to Python.
"""

import functools
import math
import random
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from muzero.core.env import Env, Step
from muzero.envs.adapters.openspiel import CHANCE, OpenSpielEnv
from muzero.envs.host.cloned import ClonedEnv

MOST_STATES = 400_000
_MOST_NUMBERS = 20_000_000  # in all views


def count_states(game: Any) -> float:
    """Knuth's (1975) estimate: the products of the numbers of moves along random games."""
    generator, total, probes = random.Random(0), 0.0, 2000
    for _ in range(probes):
        state, width = game.new_initial_state(), 1.0
        while moves := state.legal_actions():
            width *= len(moves)
            if (total := total + width / probes) > 10 * MOST_STATES:
                return math.inf
            state.apply_action(generator.choice(moves))
    return total


class Tabulated(Env):
    """A state is its number in a breadth-first walk, so its children follow one another."""

    hidden_information, deterministic = True, False

    def __init__(self, env: ClonedEnv) -> None:
        self.num_actions, self.num_players = env.num_actions, env.num_players
        self.max_steps, live = env.max_steps, cast(OpenSpielEnv, env.make())
        states, upto, rows = [live.game.new_initial_state()], [1.0], []
        views: dict[bytes, int] = {}
        masks: dict[tuple[int, ...], int] = {(0,): 0}
        for number, state in enumerate(states):
            moves, mover = sorted(state.legal_actions()), state.current_player()
            seen, mask = [0] * env.num_players, 0
            if mover >= 0:
                live.state, live.player = state, mover
                seen = [views.setdefault(x.tobytes(), len(views)) for x in live.observe([live])[0]]
                mask = masks.setdefault(tuple(moves), len(masks))
            rows.append((len(states), len(moves), mover, mask, seen, state.returns()))
            odds = dict(state.chance_outcomes()) if mover == CHANCE else dict.fromkeys(moves, 0)
            upto += np.cumsum([*odds.values()]).tolist() if moves else []
            states[number] = None
            states += map(state.child, odds)
        self._widest = live.game.max_chance_outcomes()
        columns = [*zip(*rows, strict=True), np.pad(upto, (0, self._widest))]
        self._first, self._count, self._mover, self._mask, self._seen, self._returns, self._upto = (
            jnp.asarray(np.array(x)) for x in columns
        )
        self._views = jnp.asarray(np.stack([np.frombuffer(x, np.float32) for x in views]))
        self._masks = jnp.asarray(np.array([np.isin(range(env.num_actions), x) for x in masks]))

    def _past_chance(self, state: Array, key: Array) -> Array:
        def draw(at: tuple[Array, Array]) -> tuple[Array, Array]:
            (key, now), first = jax.random.split(at[1]), self._first[at[0]]
            upto = lax.dynamic_slice(self._upto, [first], [self._widest])
            is_inner = jnp.arange(self._widest) < self._count[at[0]] - 1
            return first + (is_inner & (upto < jax.random.uniform(now))).sum(), key

        return lax.while_loop(lambda at: self._mover[at[0]] == CHANCE, draw, (state, key))[0]

    def reset(self, key: Array) -> Array:
        return self._past_chance(jnp.int32(0), key)

    def step(self, state: Array, action: Array, key: Array) -> Step:
        before = (self.legal(state) & (jnp.arange(self.num_actions) < action)).sum()
        reached = self._past_chance(self._first[state] + before, key)
        return Step(
            reached, self._returns[reached] - self._returns[state], 1.0 * (self._count[reached] > 0)
        )

    def mover(self, state: Array) -> Array:
        return jnp.maximum(self._mover[state], 0)

    def view(self, state: Array, seat: Array) -> Array:
        return self._views[self._seen[state, (seat - self.mover(state)) % self.num_players]]

    def observe(self, state: Array) -> Array:
        return self._views[self._seen[state, 0]]

    def legal(self, state: Array) -> Array:
        return self._masks[self._mask[state]]


@functools.cache
def quickest(env: Env) -> Env:
    """The same game, for self-play."""
    if not (isinstance(env, ClonedEnv) and env.hidden_information):
        return env
    (live := cast(OpenSpielEnv, env.make())).reset(0)
    most = min(MOST_STATES, _MOST_NUMBERS / live.observe([live]).size)
    return Tabulated(env) if count_states(live.game) <= most else env
