"""mctx's layout of Stochastic MuZero, as a model and a rule for the one search loop.

Decision nodes and chance nodes alternate, and each has A + C slots: the actions, then the outcomes.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from mctx import RecurrentFnOutput
from mctx._src.base import StochasticRecurrentState

from muzero.core.kernel import read
from muzero.core.types import Leaf
from muzero.search.rules.puct import Noise, Puct
from muzero.search.rules.rule import Rule
from muzero.search.tree import ILLEGAL_LOGIT, Node


@dataclass(frozen=True)
class Actions(Node):
    """A node as if it had only its first `count` slots."""

    count: int = 0

    def _read(self, array: Array) -> Array:
        row = super()._read(array)
        return row[: self.count] if row.ndim else row


@dataclass(frozen=True)
class Alternating(Rule):
    """PUCT at decision nodes. A chance node takes the highest σ(c) / (N(c) + 1)."""

    puct: Puct
    actions: int

    def _actions(self, node: Node) -> Node:
        return Actions(node.tree, node.lane, node.index, self.actions)

    def score(self, node: Node, noise: Noise) -> Array:
        is_decision = read(node.tree.leaf.state.is_decision_node, node.index, node.lane)
        by_chance = (node.prior / (node.child_visits + 1))[self.actions :]
        by_choice = self.puct.score(self._actions(node), noise)
        return jnp.concatenate(
            [
                jnp.where(is_decision, by_choice, -jnp.inf),
                jnp.where(is_decision, -jnp.inf, by_chance),
            ]
        )

    def decide(self, root: Node, noise: Noise) -> tuple[Array, Array]:
        return self.puct.decide(self._actions(root), noise)


def _slots(logits: Array, before: int, after: int) -> Array:
    return jnp.pad(logits.astype(float), ((0, 0), (before, after)), constant_values=ILLEGAL_LOGIT)


def alternating(
    params: Any, key: Array, root: Leaf, decision_fn: Any, chance_fn: Any
) -> tuple[Leaf, Any]:
    """The root with all its slots, and one `recurrent_fn` for both kinds of node."""
    batch, actions = root.logits.shape
    first = jnp.zeros(batch, jnp.int32)
    example, afterstate = jax.eval_shape(decision_fn, params, key, first, root.state)
    outcomes = example.chance_logits.shape[-1]

    def both(state: Any, afterstate: Any, is_decision: Array) -> Any:
        return StochasticRecurrentState(  # type: ignore[call-arg]
            state_embedding=state, afterstate_embedding=afterstate, is_decision_node=is_decision
        )

    def recurrent_fn(params: Any, key: Array, slot: Array, node: Any) -> tuple[Any, Any]:
        chosen, afterstate = decision_fn(params, key, slot, node.state_embedding)
        drawn, state = chance_fn(params, key, slot - actions, node.afterstate_embedding)
        is_decision = node.is_decision_node
        step = RecurrentFnOutput(  # type: ignore[call-arg]
            reward=jnp.where(is_decision, 0, drawn.reward),
            discount=jnp.where(is_decision, 1, drawn.discount),
            prior_logits=jnp.where(
                is_decision[:, None],
                _slots(chosen.chance_logits, actions, 0),
                _slots(drawn.action_logits, 0, outcomes),
            ),
            value=jnp.where(is_decision, chosen.afterstate_value, drawn.value),
        )
        return step, both(state, afterstate, ~is_decision)

    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), afterstate)
    legal = jnp.pad(root.legal, ((0, 0), (0, outcomes)))
    state = both(root.state, blank, first == 0)
    return Leaf(state, _slots(root.logits, 0, outcomes), root.value, legal), recurrent_fn
