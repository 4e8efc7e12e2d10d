"""Reanalyse: search stored positions again with the current weights, and store what is found."""

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.types import Position
from muzero.networks.network import Weights
from muzero.training.acting.actors import Actor, Phase, Turn
from muzero.training.learner import Learner
from muzero.training.replay.ring import Record, implied_next_value, observations


def reanalyse(
    actor: Actor,
    learner: Learner,
    count: int,
    weights: Weights,
    replay: Record,
    usable: Array,
    key: Array,
    phase: Phase,
) -> Record:
    """Renew policy and value in `count` consecutive rows, from a random one of the usable rows."""
    start_key, search_key = jax.random.split(learner.devices.own_key(key))
    (length, lanes), span, offsets = replay.reward.shape, usable[1] - usable[0], jnp.arange(count)
    rows = usable[0] + (jax.random.randint(start_key, (), 0, span) + offsets) % span
    seen = observations(replay, rows[:, None], jnp.arange(lanes), learner.frames)
    rows %= length
    old = jax.tree.map(lambda x: x[rows].reshape(count * lanes, *x.shape[2:]), replay)

    position = Position(old.state, seen.reshape(-1, *seen.shape[2:]), old.legal)
    unknown = jnp.zeros(count * lanes, jnp.uint32)
    move = actor(weights, search_key, Turn(position, unknown, unknown), phase)
    next_value = implied_next_value(move.value, old.reward, old.discount, learner.gamma)

    # While fewer rows are stored than wanted, the repeats are dropped.
    rows = jnp.where(offsets < span, rows, length)
    fresh = {
        "policy": move.policy,
        "candidates": move.candidates,
        "value": move.value,
        "next_value": next_value,
    }
    return replay._replace(
        **{
            name: getattr(replay, name)
            .at[rows]
            .set(new.reshape(count, lanes, *new.shape[1:]), mode="drop")
            for name, new in fresh.items()
            if new is not None
        }
    )
