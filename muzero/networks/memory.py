"""A learned memory, which turns an episode so far into what h is shown."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.networks.inputs import Inputs
from muzero.networks.moments import Moments
from muzero.networks.transitions import Call


class Memory(nn.Module):
    """One step of B episodes. What it carries is any pytree of [B, ...]."""

    @nn.nowrap
    def first(self, batch: int) -> Any:
        """What it carries into an episode. This uses no parameters."""
        raise NotImplementedError("a memory needs first()")

    def __call__(self, carried: Any, features: Array) -> tuple[Any, Array]:
        """One observation's features [B, n] -> what it carries on, and an output [B, m]."""
        raise NotImplementedError("a memory needs __call__()")


class Gru(Memory):
    """A gated recurrent unit (Cho et al., 2014), beside the largest that each of `size` features
    has been in the episode.

    Gates can learn to forget a cue before its worth is found, and then no gradient leads back to
    it. A maximum forgets nothing.
    """

    size: int
    longest: int  # steps

    @nn.nowrap
    def first(self, batch: int) -> Array:
        return jnp.zeros((batch, 2 * self.size))

    @nn.compact
    def __call__(self, carried: Array, features: Array) -> tuple[Array, Array]:
        state, largest = jnp.split(carried, 2, -1)
        new = jnp.split(nn.Dense(4 * self.size)(features), 4, -1)
        old = jnp.split(nn.Dense(3 * self.size, use_bias=False)(state), 3, -1)
        # The units start out keeping things for 1 to `longest` steps (Tallec and Ollivier, 2018).
        # If all forgot quickly, no gradient would reach an early cue.
        keep = nn.sigmoid(new[0] + old[0] + jnp.linspace(-2, jnp.log(self.longest), self.size))
        written = jnp.tanh(new[1] + nn.sigmoid(new[2] + old[2]) * old[1])
        state = keep * state + (1 - keep) * written
        carried = jnp.concatenate([state, jnp.maximum(largest, new[3])], -1)
        return carried, carried


class _Layers(nn.Module):
    memory_torso: nn.Module
    memory_cell: Memory

    def read(self, seen: Array) -> Array:
        return self.memory_torso(seen).reshape(len(seen), -1)

    def step(self, carried: Any, features: Array) -> tuple[Any, Array]:
        carried, output = self.memory_cell(carried, features)
        return carried, jnp.concatenate([features, output], -1)


class Sequences(NamedTuple):
    """T consecutive steps of each of S environments."""

    carried: Any  # [S, ...] into the first step
    observation: Array  # [T, S, ...]
    ends: Array  # [T, S] the episode ended with this step, in either way


@dataclass(frozen=True)
class Recall:
    """A torso and a memory. What they recall is the torso's features beside the memory's output."""

    torso: nn.Module
    memory: Memory
    inputs: Inputs

    def forgotten(self, carried: Any, is_new: Array) -> Any:
        """With a first memory in the episodes that are new [B]."""
        first = self.memory.first(len(is_new))
        return jax.tree.map(lambda *both: jax.vmap(jnp.where)(is_new, *both), first, carried)

    def _read(self, call: Call, moments: Moments, observation: Array) -> Array:
        seen = self.inputs.prepare(moments, observation)[0]
        return call(_Layers(self.torso, self.memory), "read", seen)

    def _step(self, call: Call, carried: Any, features: Array) -> tuple[Any, Array]:
        return call(_Layers(self.torso, self.memory), "step", carried, features)

    def step(self, call: Call, moments: Moments, carried: Any, seen: Array) -> tuple[Any, Array]:
        """Observations [B, ...] -> what is carried on, and [B, m] what is recalled."""
        return self._step(call, carried, self._read(call, moments, seen))

    def along(
        self, call: Call, moments: Moments, sequences: Sequences, reached: Array | None
    ) -> tuple[Array, Any]:
        """[T, S, m] What is recalled at each step, and at the observation that it `reached`."""

        def read(observations: Array) -> Array:
            features = self._read(call, moments, lax.collapse(observations, 0, 2))
            return features.reshape(*sequences.ends.shape, -1)

        def step(carried: Any, given: Any) -> tuple[Any, Any]:
            features, later, ends = given
            carried, recalled = self._step(call, carried, features)
            if later is not None:
                later = self._step(call, carried, later)[1]
            return self.forgotten(carried, ends), (recalled, later)

        features = jax.tree.map(read, (sequences.observation, reached))
        return lax.scan(step, sequences.carried, (*features, sequences.ends))[1]
