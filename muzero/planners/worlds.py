"""Play with hidden information: draw from the policy, perhaps improved in imagined worlds."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core import turns
from muzero.core.env import Env
from muzero.core.types import Leaf
from muzero.planners.contract import Plan, PlanningModel
from muzero.search.tree import mask_logits

_MOST_ACTIONS = 16


@dataclass(frozen=True)
class Worlds:
    """π′ = softmax(logits + step · Q / σ), one step of mirror descent (Sokota et al., 2304.13138).

    Q is an action's mean return in worlds that the mover cannot tell from the real one, where all
    players then follow the policy. σ is the standard deviation of those returns.
    """

    env: Env | None = None
    rollouts: int = 0
    step: float = 0.0
    depth: int = 0

    def __call__(self, key: Array, root: Leaf, model: PlanningModel) -> Plan:
        move_key, key = jax.random.split(key)
        logits, values, found = mask_logits(root.logits, root.legal), root.value, {}
        if self.rollouts:
            tried, returns = self._tried(key, root._replace(logits=logits), model)
            visits = tried.sum(1)
            each = jnp.einsum("bna,bnp->bap", tried, returns) / jnp.maximum(visits, 1)[..., None]
            own = returns[..., 0]
            gain = jnp.where(visits > 0, each[..., 0] - own.mean(1, keepdims=True), 0)
            logits += self.step * gain / (own.std(1, keepdims=True) + 1e-9)
            share = jax.nn.softmax(logits, where=visits > 0)
            values = jnp.einsum("ba,bap->bp", share, each)
            found = {"visits": visits.astype(int), "q": each[..., 0]}
        action = jax.random.categorical(move_key, logits)
        return Plan(action, jax.nn.softmax(logits), values[:, 0], values=values, **found)

    def _tried(self, key: Array, root: Leaf, model: PlanningModel) -> tuple[Array, Array]:
        """[B, N, A] The first move of each rollout, one-hot, and [B, N, P] its returns.

        The likeliest moves take turns. They get the same worlds and the same random numbers, so
        that luck hardly decides between them.
        """
        assert self.env is not None
        (batch, actions), number = root.legal.shape, jnp.arange(self.rollouts)
        likeliest = lax.top_k(root.logits, min(actions, _MOST_ACTIONS))[1]
        count = jnp.minimum(root.legal.sum(1, keepdims=True), likeliest.shape[1])
        first = jnp.take_along_axis(likeliest, number % count, 1)
        deal_keys, keys, step_keys = (
            jax.random.split(x, self.rollouts)[(number // count).ravel()]
            for x in jax.random.split(key, 3)
        )
        states = jax.tree.map(lambda x: jnp.repeat(x, self.rollouts, 0), root.state)

        def move(walk: tuple[Any, ...]) -> tuple[Any, ...]:
            time, states, action, seat, weight, total, _ = walk
            edge, leaf = model.step(jax.random.fold_in(step_keys[0], time), states, action)
            total += jnp.where(weight > 0, weight * turns.rotated(edge.reward, seat), 0)
            weight = jnp.where(weight > 0, weight * edge.discount[:, None], 0)
            now = jax.vmap(jax.random.fold_in, (0, None))(keys, time)
            action = jax.vmap(jax.random.categorical)(now, mask_logits(leaf.logits, leaf.legal))
            return time + 1, leaf.state, action, seat + edge.passes, weight, total, leaf.value

        zeros = jnp.zeros((first.size, root.value.shape[1]))
        worlds = jax.vmap(self.env.redeal)(states, deal_keys)
        start: Any = (0, worlds, first.ravel(), 0 * first.ravel(), 1 + zeros[:, :1], zeros, zeros)
        *_, seat, weight, total, last = lax.while_loop(
            lambda walk: (walk[0] < self.depth) & walk[4].any(), move, start
        )
        total += jnp.where(weight > 0, weight * turns.rotated(last, seat), 0)
        return jax.nn.one_hot(first, actions), total.reshape(batch, self.rollouts, -1)
