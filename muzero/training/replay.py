"""A ring of recent steps on the device, with one lane per environment."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Record(NamedTuple):
    """One step. Episodes follow each other in a lane with no gap."""

    observation: Array
    action: Array
    reward: Array
    discount: Array  # +1, −1 or 0, without γ
    truncated: Array
    policy: Array  # [A] the search's policy
    value: Array  # the search's root value
    next_value: Array  # the network's value of the observation reached, used at truncation


def empty_replay(length: int, lanes: int, observation: tuple[int, ...], actions: int) -> Record:
    """Every field is [length, lanes, ...]."""

    def field(*shape: int, dtype: type = jnp.float32) -> Array:
        return jnp.zeros((length, lanes, *shape), dtype)

    return Record(
        observation=field(*observation),
        action=field(dtype=jnp.int32),
        reward=field(),
        discount=field(),
        truncated=field(dtype=bool),
        policy=field(actions),
        value=field(),
        next_value=field(),
    )


def add(replay: Record, written: Array, records: Record) -> Record:
    """Store [T, lanes] records after the `written` rows added so far, over the oldest."""
    rows = (written + jnp.arange(records.action.shape[0])) % replay.action.shape[0]
    return jax.tree.map(lambda old, new: old.at[rows].set(new.astype(old.dtype)), replay, records)


def sample(replay: Record, written: Array, key: Array, batch: int, window: int) -> Record:
    """[window, batch] Uniformly drawn runs of consecutive steps, none crossing the write head."""
    length, lanes = replay.action.shape
    oldest = jnp.maximum(written - length, 0)
    draw = jax.random.randint(key, (batch,), 0, (written - window + 1 - oldest) * lanes)
    rows = (oldest + draw // lanes + jnp.arange(window)[:, None]) % length
    return jax.tree.map(lambda field: field[rows, draw % lanes], replay)


def cut_episodes(replay: Record, written: int) -> Record:
    """Mark the newest step of every lane as truncated, for when the environments start afresh."""
    row = (written - 1) % replay.action.shape[0]
    return replay._replace(truncated=jnp.asarray(replay.truncated).at[row].set(True))
