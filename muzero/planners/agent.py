"""A trained network with its search."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.errors import UserError
from muzero.core.types import Env, Position, Task, offers
from muzero.models.sampled import Drawn, in_slot
from muzero.networks.network import Weights
from muzero.planners.base import Branch, Decision, Planner
from muzero.planners.outline import outline_tree
from muzero.planners.policy import Policy
from muzero.search.tree import Tree, mask_logits

_NODES_PER_BATCH = 65_536


def _search(
    policy: Policy, weights: Weights, key: Array, position: Position
) -> tuple[tuple[Array, Array | None], Tree | None]:
    """One position's result as one array [7, A], since each array fetched costs time.

    Also the drawn actions, if any.
    """
    batch = jax.tree.map(lambda x: x[None], position)
    root = policy.root(key, policy.leaf(weights, batch))
    found, tree = policy.search(weights, key, root)
    prior = jax.nn.softmax(mask_logits(root.logits, root.legal))
    rows = (found.action, found.value, prior, found.weights, found.visits, found.q, root.legal)
    table = jnp.stack([jnp.broadcast_to(row[0], prior.shape[1:]) for row in rows])
    return (table, root.state.actions[0] if isinstance(root.state, Drawn) else None), tree


def _choose(policy: Policy, weights: Weights, key: Array, positions: Position) -> Array:
    root = policy.root(key, policy.leaf(weights, positions))
    return in_slot(root.state, policy.search(weights, key, root)[0].action)


_batched = jax.jit(_choose, static_argnums=0)
_with_tree = jax.jit(_search, static_argnums=0)
_without_tree = jax.jit(lambda *args: _search(*args)[0], static_argnums=0)
_state_from = jax.jit(lambda env, observation: env.state_from(observation), static_argnums=0)
_observe_after = jax.jit(
    lambda env, state, action: env.observe(env.step(state, action, jax.random.key(0)).state),
    static_argnums=0,
)


class Agent(Planner):
    """What `muzero.load` returns. It plays its best move, with no exploration noise."""

    def __init__(
        self, task: Task, policy: Policy, weights: Weights, env: Env | None = None
    ) -> None:
        """`env` is the simulator to plan on, where `task` has none of its own."""
        super().__init__(task)
        policy.require_memory(1)
        self.policy, self.weights = policy, jax.device_put(weights)
        self.env = task.simulator or env
        self.last: tuple[Position, Any] | None = None  # and the action taken there

    def reset(self, seed: int = 0) -> None:
        super().reset(seed)
        self.last = None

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
        if action_mask is not None and not task.num_actions:
            raise UserError(f"{task.name} has {task.actions}, which take no action_mask")
        if task.num_actions and (legal.shape != (task.num_actions,) or not legal.any()):
            raise UserError(
                f"action_mask must have {task.num_actions} entries, and allow an action"
            )
        position = Position(None, encoded, legal)
        position = self.last[0].then(self.last[1], position) if self.last else position
        action = self.plan(position).action
        self.last = position, action
        if task.num_players == 2 and self.policy.network.settings.history > 1:
            # The opponent's turn is part of the history, and is never shown to `act`.
            between = _observe_after(
                self.env, self._state(position), np.asarray(action, task.actions.dtype)
            )
            self.last = position.then(action, Position(None, between, None)), action
        return task.decode(action)

    def _state(self, position: Position) -> Any:
        if position.state is not None and self.task.simulator is not None:
            return position.state
        if self.env is None or not offers(self.env, "state_from"):
            raise UserError(
                f"this agent needs the simulator's state, and {self.task.name} has no state_from() "
                "to read it off an observation"
            )
        return _state_from(self.env, position.observation)

    def _inputs(self, position: Position) -> tuple[Any, ...]:
        state = self._state(position) if self.policy.needs_state else None
        position = self.policy.history.recalled(position._replace(state=state))
        return self.policy, self.weights, self.next_key(), position

    def plan(self, position: Position) -> Decision:
        return self._decision(*_without_tree(*self._inputs(position)))

    def choose(self, positions: Sequence[Position], seed: int) -> Iterator[int]:
        """In batches, which is several times faster. The last is padded, to compile only once."""
        self.reset(seed)
        size = int(np.clip(_NODES_PER_BATCH // self.policy.settings.simulations, 1, 64))
        for first in range(0, len(positions), size):
            batch = [self._inputs(position)[-1] for position in positions[first : first + size]]
            stacked = jax.tree.map(lambda *x: np.stack(x), *batch, *batch[:1] * (size - len(batch)))
            actions = _batched(self.policy, self.weights, self.next_key(), stacked)
            yield from np.asarray(actions)[: len(batch)].tolist()

    def outline(self, position: Position) -> tuple[Decision, Branch]:
        rows, tree = _with_tree(*self._inputs(position))
        if tree is None:
            raise UserError("drawing a tree needs a search, on backend=native")
        decision = self._decision(*rows)
        return decision, outline_tree(tree, decision.action, self.task.action_name)

    def _decision(self, rows: Array, drawn: Array | None) -> Decision:
        action, value, prior, weights, visits, q, legal = np.asarray(rows)
        if not np.isfinite(value[0]):
            raise UserError("the network's value is NaN. Does the observation hold NaN?")
        moves = {"prior": prior}
        if visits.any():
            moves |= {
                "policy": weights,
                "visits": visits.astype(int),
                "q": np.where(visits, q, np.nan),
            }
        decision = Decision(int(action[0]), float(value[0]), int(visits.sum()), moves, {})
        return decision if drawn is None else decision.among(drawn, legal)
