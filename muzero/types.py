"""The records and protocols that the parts share.

One value convention holds everywhere. A value belongs to the player about to move and a reward to
the player who just moved. A discount is positive if the same player moves next, negative if the
opponent does, and 0 at termination. So a return is always G = reward + discount * G'.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array


class Leaf(NamedTuple):
    """What a model says about a batch of B states."""

    state: Any  # any pytree of [B, ...]
    logits: Array  # [B, A]
    value: Array  # [B]
    legal: Array  # [B, A] bool


class Edge(NamedTuple):
    """The step into a batch of B states."""

    reward: Array  # [B]
    discount: Array  # [B] signed, γ included
    terminal: Array  # [B] bool; search stops at such a state


# (key, states, actions [B]) -> the step taken and the states reached
Model = Callable[[Array, Any, Array], tuple[Edge, Leaf]]
