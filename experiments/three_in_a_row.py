"""Three players drop stones into 6 columns of 5, and the first with three in a line wins."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

import muzero

ROWS, COLUMNS = 5, 6


class State(NamedTuple):
    owner: Array  # [rows, columns] a seat, or −1. Row 0 is the lowest
    moves: Array


class ThreeInARow(muzero.Env):
    """The winner gets 1 and the others nothing, so a return is a share. A draw gives each ⅓."""

    num_actions, num_players, max_steps, best_return = COLUMNS, 3, ROWS * COLUMNS, 1.0

    def reset(self, key: Array) -> State:
        return State(jnp.full((ROWS, COLUMNS), -1, jnp.int32), jnp.int32(0))

    def mover(self, state: State) -> Array:
        return state.moves % 3

    def legal(self, state: State) -> Array:
        return state.owner[-1] < 0

    def step(self, state: State, action: Array, key: Array) -> muzero.Step:
        is_lowest = jnp.cumsum(state.owner < 0, 0) == 1
        owner = jnp.where(
            is_lowest & (jnp.arange(COLUMNS) == action), self.mover(state), state.owner
        )
        own = jnp.pad(owner == self.mover(state), 1)

        def moved(down: int, across: int) -> Array:
            return own[1 + down :, 1 + across :][:ROWS, :COLUMNS]

        lines = [moved(r, c) & moved(-r, -c) for r, c in ((0, 1), (1, 0), (1, 1), (1, -1))]
        won, is_full = (moved(0, 0) & jnp.stack(lines)).any(), state.moves + 1 == self.max_steps
        rewards = jnp.where(won, jnp.arange(3) == self.mover(state), is_full / 3)
        return muzero.Step(State(owner, state.moves + 1), rewards, 1.0 - (won | is_full))

    def observe(self, state: State) -> Array:
        """The mover's stones, then those of the next player, then those of the last."""
        return 1.0 * (state.owner[..., None] == (state.moves + jnp.arange(3)) % 3)

    def render(self, state: State) -> str:
        return "\n".join(" ".join("XO#."[seat] for seat in row) for row in state.owner[::-1])
