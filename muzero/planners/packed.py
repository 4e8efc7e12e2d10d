"""Plans travel to the host as one array, since each array fetched costs time."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from muzero.planners.contract import Plan


class Packed(struct.PyTreeNode):
    words: Array  # [B, n] uint32
    tree: Any
    layout: np.dtype = struct.field(pytree_node=False)

    @classmethod
    def of(cls, plan: Plan, with_tree: bool = True) -> Self:
        fields = {
            name: x.astype(jnp.float32 if jnp.issubdtype(x.dtype, jnp.floating) else jnp.int32)
            for name, x in plan._replace(tree=None)._asdict().items()
            if x is not None
        }
        words = jnp.hstack([x.view(jnp.uint32).reshape(len(x), -1) for x in fields.values()])
        layout = np.dtype([(name, x.dtype, x.shape[1:]) for name, x in fields.items()])
        return cls(words, plan.tree if with_tree else None, layout)

    def plans(self) -> list[Plan]:
        """One for each position, in NumPy arrays."""
        names, rows = self.layout.names or (), np.asarray(self.words).view(self.layout)[:, 0]
        return [_with_move_listed(Plan(**{name: row[name] for name in names})) for row in rows]


def _with_move_listed(plan: Plan) -> Plan:
    """The move may be a mean of the candidates. It then comes first among them, with no figures."""
    listed = plan.candidates
    if listed is None or (listed == plan.action).reshape(len(listed), -1).all(1).any():
        return plan
    figures = {name: getattr(plan, name) for name in ("policy", "visits", "q", "prior", "proved")}
    padded: Any = {name: np.insert(x, 0, 0) for name, x in figures.items() if x is not None}
    return plan._replace(candidates=np.insert(listed, 0, plan.action, 0), **padded)
