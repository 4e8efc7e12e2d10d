"""A plan's figures travel to the host as one array, since each array fetched costs time."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.errors import UserError
from muzero.planners.base import Decision


class Table(NamedTuple):
    """Its rows, each with an entry for every action or slot. A single figure fills its row."""

    action: Any
    value: Any
    prior: Any
    weights: Any
    visits: Any
    q: Any
    legal: Any
    proved: Any = None  # with the solver
    solved: Any = None

    def packed(self) -> Array:
        """[B, rows, A]"""
        return jnp.stack(jnp.broadcast_arrays(*(row for row in self if row is not None)), 1)

    @property
    def is_solved(self) -> bool:
        return self.solved is not None and bool(self.solved[0])


def decision_of(
    packed: np.ndarray,
    drawn: np.ndarray | None,
    if_nan: str = "the network's value is NaN. Does the observation hold NaN?",
    players: int = 2,
) -> Decision:
    """From one root's [rows, A], and the actions in its slots if they were drawn."""
    table = Table(*packed)
    if not np.isfinite(table.value[0]):
        raise UserError(if_nan)
    moves, visits = {"prior": table.prior}, table.visits.astype(int)
    if visits.any():
        moves |= {"policy": table.weights, "visits": visits, "q": np.where(visits, table.q, np.nan)}
    elif not np.allclose(table.weights, table.prior):
        moves["policy"] = table.weights
    decision = Decision(int(table.action[0]), float(table.value[0]), int(visits.sum()), moves, {})
    if table.proved is not None:
        decision = decision.with_proofs(table.q, table.proved, table.is_solved, players)
    return decision if drawn is None else decision.among(drawn, table.legal)
