"""A trained network with its search."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.errors import UserError
from muzero.networks.network import Weights
from muzero.planners.base import Branch, Decision, Planner
from muzero.planners.outline import outline_tree
from muzero.planners.policy import Policy
from muzero.search.tree import Tree, mask_logits
from muzero.types import Position, Task


def _search(
    policy: Policy, weights: Weights, key: Array, position: Position
) -> tuple[Array, Tree | None]:
    """One position's result as one array [6, A], since each array fetched costs time."""
    batch = jax.tree.map(lambda x: x[None], position)
    found, tree = policy.search(weights, key, batch)
    prior = jax.nn.softmax(mask_logits(policy.root(weights, batch).logits, batch.legal))
    rows = (found.action, found.value, prior, found.weights, found.visits, found.q)
    return jnp.stack([jnp.broadcast_to(row[0], position.legal.shape) for row in rows]), tree


_with_tree = jax.jit(_search, static_argnums=0)
_without_tree = jax.jit(lambda *args: _search(*args)[0], static_argnums=0)


class Agent(Planner):
    """What `muzero.load` returns. It plays its best move, with no exploration noise."""

    def __init__(self, task: Task, policy: Policy, weights: Weights) -> None:
        super().__init__(task)
        policy.require_memory(1)
        self.policy, self.weights = policy, jax.device_put(weights)

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The action for one observation, both as the environment itself has them.

        `action_mask` is nonzero for legal actions, like Gymnasium's `info["action_mask"]`.
        """
        task = self.task
        try:
            encoded = task.encode(observation)
        except (TypeError, ValueError, KeyError, IndexError) as error:
            raise UserError(f"this is not an observation of {task.name}: {error}") from None
        if encoded.shape != task.observation_shape:
            raise UserError(
                f"expected one observation of shape {task.observation_shape}, got {encoded.shape}"
            )
        legal = task.legal_from(encoded) if action_mask is None else np.asarray(action_mask, bool)
        if legal.shape != (task.num_actions,) or not legal.any():
            raise UserError(f"action_mask must have {task.num_actions} entries, and allow an action")
        return task.decode(self.plan(Position(None, encoded, legal)).action)

    def plan(self, position: Position) -> Decision:
        inputs = (self.policy, self.weights, self.next_key(), position._replace(state=None))
        return self._decision(_without_tree(*inputs))

    def outline(self, position: Position) -> tuple[Decision, Branch]:
        rows, tree = _with_tree(self.policy, self.weights, self.next_key(), position._replace(state=None))
        if tree is None:
            raise UserError("drawing a tree needs a search, on backend=native")
        decision = self._decision(rows)
        return decision, outline_tree(tree, decision.action, self.task.action_name)

    def _decision(self, rows: Array) -> Decision:
        action, value, prior, weights, visits, q = np.asarray(rows)
        if not np.isfinite(value[0]):
            raise UserError("the network's value is NaN. Does the observation hold NaN?")
        moves = {"prior": prior}
        if visits.any():
            moves |= {"policy": weights, "visits": visits.astype(int), "q": np.where(visits, q, np.nan)}
        return Decision(int(action[0]), float(value[0]), int(visits.sum()), moves, {})
