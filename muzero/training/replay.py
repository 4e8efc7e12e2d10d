"""A ring of recent steps on the device, with one lane per environment."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike


class Record(NamedTuple):
    """One step. Episodes follow each other in a lane with no gap."""

    observation: Array
    legal: Array  # [A]
    action: Array
    reward: Array
    discount: Array  # +1, −1 or 0, without γ
    truncated: Array
    policy: Array  # [A] the search's policy
    value: Array  # the value that search found
    strayed: Array  # the action was a random one
    next_value: Array  # the network's value of the observation reached, used at truncation


def empty_replay(length: int, lanes: int, observation: tuple[int, ...], actions: int) -> Record:
    """Every field is [length, lanes, ...]."""

    def field(*shape: int, dtype: DTypeLike = jnp.float32) -> Array:
        return jnp.zeros((length, lanes, *shape), dtype)

    return Record(
        observation=field(*observation),
        legal=field(actions, dtype=bool),
        action=field(dtype=jnp.int32),
        reward=field(),
        discount=field(),
        truncated=field(dtype=bool),
        policy=field(actions),
        value=field(),
        strayed=field(dtype=bool),
        next_value=field(),
    )


def add(replay: Record, written: Array, records: Record) -> Record:
    """Store [T, lanes] records after the `written` rows added so far, over the oldest."""
    rows = (written + jnp.arange(records.action.shape[0])) % replay.action.shape[0]
    return jax.tree.map(lambda old, new: old.at[rows].set(new.astype(old.dtype)), replay, records)


def sample(
    replay: Record, usable: Array, key: Array, batch: int, window: int, observed: int
) -> Record:
    """[window, batch] Uniformly drawn runs of consecutive steps from rows [usable[0], usable[1]).

    Rows are counted from the start of training. Only the first `observed` observations are read.
    """
    length, lanes = replay.action.shape
    draw = jax.random.randint(key, (batch,), 0, (usable[1] - window + 1 - usable[0]) * lanes)
    rows = (usable[0] + draw // lanes + jnp.arange(window)[:, None]) % length
    counts = Record(*[window] * len(replay))._replace(observation=observed, legal=1)  # type: ignore[arg-type]
    return jax.tree.map(lambda field, count: field[rows[:count], draw % lanes], replay, counts)


class Symmetries(NamedTuple):
    cells: Any  # [S, cells]
    actions: Any  # [S, A]

    def applied(self, key: Array, steps: Record) -> Record:
        """[window, B] Each run of steps under one random symmetry."""

        def image(run: Record, cells: Array, actions: Array) -> Record:
            flat = run.observation.reshape(len(run.observation), len(cells), -1)
            return run._replace(
                observation=flat[:, cells].reshape(run.observation.shape),
                legal=run.legal[:, actions],
                policy=run.policy[:, actions],
                action=(actions == run.action[:, None]).argmax(-1),
            )

        chosen = jax.random.randint(key, steps.action.shape[1:], 0, len(self.cells))
        return jax.vmap(image, (1, 0, 0), 1)(steps, *(jnp.asarray(x)[chosen] for x in self))


def cut_episodes(replay: Record, written: int) -> Record:
    """Mark the newest step of every lane as truncated, for when the environments start afresh."""
    row = (written - 1) % replay.action.shape[0]
    return replay._replace(truncated=jnp.asarray(replay.truncated).at[row].set(True))
