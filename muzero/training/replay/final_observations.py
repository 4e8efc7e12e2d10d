"""The observations that truncated episodes ended on, so that the current network can value them.

The replay has no row for these, since no action is taken there. They are rare, so each block of
rows has room for one. Where two fall in one block, the older keeps its stored value.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

_LONGEST_BLOCK = 16


class FinalObservations(NamedTuple):
    observation: Array  # [blocks, lanes, ...]
    after: Array  # [blocks, lanes] 1 + the row of the truncated step; 0 for none

    @classmethod
    def empty(cls, observations: Array, max_steps: int, frames: int = 1) -> "FinalObservations":
        """For a replay whose observations are [length, lanes, ...], stacked by `frames`."""
        length, *rest = observations.shape
        rest[-1] *= frames
        blocks = -(-length // min(max_steps, _LONGEST_BLOCK))
        return cls(
            jnp.zeros((blocks, *rest), observations.dtype), jnp.zeros((blocks, rest[0]), jnp.int32)
        )

    def _block(self, rows: Array, length: int) -> Array:
        return rows % length // -(-length // len(self.after))

    def with_steps(
        self, written: Array, length: int, truncated: Array, reached: Array
    ) -> "FinalObservations":
        """Note the [T, lanes] steps that follow row `written` of a ring of `length` rows."""
        rows, lanes = written + jnp.arange(len(truncated))[:, None], jnp.arange(truncated.shape[1])
        block = self._block(rows, length)
        after = self.after.at[block, lanes].max(jnp.where(truncated, rows + 1, 0))
        block = jnp.where(after[block, lanes] == rows + 1, block, len(after))
        reached = reached.astype(self.observation.dtype)
        return FinalObservations(self.observation.at[block, lanes].set(reached, mode="drop"), after)

    def after_step(self, row: Array, lane: Array, length: int) -> tuple[Array, Array]:
        """[B, ...] The observations that these steps reached, and [B] whether they are known."""
        block = self._block(row, length)
        return self.observation[block, lane], self.after[block, lane] == row + 1
