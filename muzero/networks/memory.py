"""What h is shown of an episode so far."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core.errors import UserError
from muzero.networks.inputs import Inputs
from muzero.networks.model import Model
from muzero.networks.transitions import Call


def recalled(call: Call, model: Model, inputs: Inputs, seen: Array, raw: Array) -> Any:
    """The stacked frames `seen`, or the model's own memory of them. `raw` are not normalised."""
    if type(model).remember is Model.remember:
        return seen
    if inputs.encoding and inputs.is_stacked:
        raise UserError("remember() takes one observation at a time, unlike network.encoding")
    seen, raw = (
        jnp.moveaxis(x, -1, 0)[::-1] if inputs.is_stacked else x[None] for x in (seen, raw)
    )
    # Frames from before the start of the episode are zeros.
    has_begun = (raw.reshape(*raw.shape[:2], -1).any(-1).cumsum(0) > 0).at[-1].set(True)

    def step(memory: Any, given: tuple[Array, Array]) -> tuple[Any, None]:
        later = call(model, "remember", memory, given[0])
        return jax.tree.map(lambda *both: jax.vmap(jnp.where)(given[1], *both), later, memory), None

    # The first is outside the scan, since it may make parameters.
    memory, _ = step(call(model, "first_memory", seen.shape[1]), (seen[0], has_begun[0]))
    return lax.scan(step, memory, (seen[1:], has_begun[1:]))[0]
