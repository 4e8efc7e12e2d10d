"""Ways to show a board to a network."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array


@dataclass(frozen=True)
class BoardEncoding:
    """Recodes [B, rows, columns, 3, ...]: the mover's stones, the other's, and 1 if first to move.

    A trailing axis holds past positions, newest first.
    """

    name: str
    transposed_actions: tuple[int, ...] | None = None
    """Set where the second player sees the board transposed: what each action becomes."""

    @property
    def transposes(self) -> bool:
        return self.name == "mover" and self.transposed_actions is not None

    def planes(self, observation: Array) -> tuple[Array, Array | None]:
        """The planes [B, rows, columns, channels], and [B] whether they were transposed."""
        frames = observation.reshape(*observation.shape[:4], -1)
        mover, other, is_first = jnp.unstack(frames[:, :, :, :3], axis=3)
        first, second = jnp.where(is_first, mover, other), jnp.where(is_first, other, mover)
        if self.name == "digits":
            return first + 2 * second, None
        if self.name == "signs":
            return first - second, None
        planes = jnp.concatenate([first, second], -1)
        if self.name == "players":
            return planes, None
        swapped = jnp.concatenate([second, first], -1)
        if self.transposed_actions is None:
            return jnp.where(is_first[..., :1], planes, swapped), None
        planes = jnp.where(is_first[..., :1], planes, swapped.swapaxes(1, 2))
        return planes, is_first[:, 0, 0, 0] == 0

    def turn(self, by_action: Array, transposed: Array) -> Array:
        """[B, A] From the board's actions to the network's, or back."""
        moved = by_action[:, np.array(self.transposed_actions)]
        return jnp.where(transposed[:, None], moved, by_action)
