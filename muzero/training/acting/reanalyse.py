"""Reanalyse: search stored positions again with the current weights, and store what is found."""

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.types import Position
from muzero.networks.network import Weights
from muzero.training.acting.actors import Actor, Phase, Turn
from muzero.training.learner import Learner
from muzero.training.replay import sequences
from muzero.training.replay.ring import Replay, Starts, implied_next_value, observations


def reanalyse(
    actor: Actor,
    learner: Learner,
    count: int,
    weights: Weights,
    stored: Replay,
    usable: Array,
    key: Array,
    phase: Phase,
) -> Replay:
    """Renew policy and value in `count` consecutive rows, from a random one of the usable rows."""
    start_key, search_key = jax.random.split(learner.devices.own_key(key))
    replay, network, stride = stored.steps, learner.network, learner.stride
    (length, lanes), span, offsets = replay.reward.shape, usable[1] - usable[0], jnp.arange(count)
    first = jax.random.randint(start_key, (), 0, span) // stride * stride
    rows = usable[0] + (first + offsets) % span
    seen = observations(replay, rows[:, None], jnp.arange(lanes), learner.frames)
    carried = sequences.carried_into(stored, Starts(rows[0], jnp.arange(lanes)), stride)
    rows %= length
    old = jax.tree.map(lambda x: x[rows], replay)
    seen = network.recalled(weights, sequences.of_steps(carried, old._replace(observation=seen)))[0]
    old = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), old)

    position = Position(old.state, seen.reshape(-1, *seen.shape[2:]), old.legal)
    unknown = jnp.zeros(count * lanes, jnp.uint32)
    move = actor(weights, search_key, Turn(position, unknown, unknown), phase)
    next_value = implied_next_value(move.value, old.reward, old.discount, learner.gamma)

    # While fewer rows are stored than wanted, the repeats are dropped. A memory cannot go on from
    # the newest row to the oldest.
    rows = jnp.where(offsets < (span - first if network.recall else span), rows, length)
    fresh = {
        "policy": move.policy,
        "candidates": move.candidates,
        "value": move.value,
        "next_value": next_value,
    }
    renewed = {
        name: getattr(replay, name)
        .at[rows]
        .set(new.reshape(count, lanes, *new.shape[1:]), mode="drop")
        for name, new in fresh.items()
        if new is not None
    }
    return stored._replace(steps=replay._replace(**renewed))
