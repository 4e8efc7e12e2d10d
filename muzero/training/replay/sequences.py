"""Runs of steps that a learned memory goes along.

The replay keeps what the memory carried into each iteration, so runs start every `stride` rows.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.networks.memory import Sequences
from muzero.networks.network import Network, Weights, over_steps
from muzero.training.replay.ring import Record, Replay, Starts


def of_steps(carried: Any, steps: Record) -> Sequences:
    ends = steps.truncated | (steps.discount == 0)
    return Sequences(carried, steps.observation, ends[: len(steps.observation)])


def empty_slots(first: Any, length: int, stride: int) -> Any:
    """For a replay of `length` rows. `first` is [lanes, ...]."""
    return jax.tree.map(lambda x: jnp.zeros((length // stride + 1, *x.shape), x.dtype), first)


def with_carried(replay: Replay, row: Array, stride: int, carried: Any) -> Replay:
    def put(slots: Array, new: Array) -> Array:
        return slots.at[row // stride % len(slots)].set(new)

    return replay._replace(carried=jax.tree.map(put, replay.carried, carried))


def carried_into(replay: Replay, starts: Starts, stride: int) -> Any:
    return jax.tree.map(lambda x: x[starts.row // stride % len(x), starts.lane], replay.carried)


def recalled(
    network: Network, weights: Weights, replay: Replay, starts: Starts, steps: Record, carried: Any
) -> tuple[Record, Array]:
    """The steps with each truncation valued anew, and [T, S, m] what is recalled at them."""
    if replay.final_observations is None:
        return steps, network.recalled(weights, of_steps(carried, steps))[0]
    rows = starts.row + jnp.arange(len(steps.reward))[:, None]
    final, is_known = replay.final_observations.after_step(rows, starts.lane, replay.length)
    found, at_final = network.recalled(weights, of_steps(carried, steps), final)
    value = over_steps(network, weights, at_final)[1]
    return steps._replace(next_value=jnp.where(is_known, value, steps.next_value)), found


def by_position(runs: Any, length: int) -> Any:
    """[R + length − 1, S] -> [R, length · S] The R rows from each of a run's positions."""

    def spread(x: Array) -> Array:
        rows = np.arange(len(x) - length + 1)[:, None] + np.arange(length)
        return jax.lax.collapse(x[rows], 1, 3)

    return jax.tree.map(spread, runs) if length > 1 else runs
