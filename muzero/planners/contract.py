"""A planner is a part: (key, roots, model) -> a move, a policy and a value for each root."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core.actions import Actions
from muzero.core.distributions import Distribution
from muzero.core.types import Leaf, SearchModel


class Plan(NamedTuple):
    """What a planner found at each of B roots."""

    action: Array
    """[B, ...] The move to play."""
    policy: Array
    """[B, A] The policy to learn; or [B, n], over `candidates`."""
    value: Array
    """[B] For the player to move."""
    candidates: Any = None
    """[B, n, ...] The actions that `policy` is over. Needed where actions are vectors."""
    visits: Any = None
    """Optional, shaped as `policy`: the model calls spent on each action."""
    q: Any = None
    """Optional, shaped as `policy`: each action's value."""
    prior: Any = None
    """Optional, shaped as `policy`: where the planner started. By default the network's policy."""
    proved: Any = None
    """Optional, shaped as `policy`: where `q` is exact."""
    solved: Any = None
    """[B] With `proved`: where the value is exact."""
    tree: Any = None
    """Tree search keeps its tree here."""
    values: Any = None
    """[B, P] Where each player has a value: the mover's, and then round the table."""


class Rollouts(NamedTuple):
    """N sequences of H moves from each of B roots."""

    returns: Array  # [B, N] the rewards, and the value of the last state
    actions: Array  # [B, N, H, ...]
    sides: Array  # [B, N, H] +1 where the root's player moved, −1 for the other, 0 after the end


@dataclass(frozen=True)
class PlanningModel:
    """The learned model or the simulator, as a planner sees it."""

    step: SearchModel
    """(key, states, actions [B, ...]) -> (`Edge`, `Leaf`): one model call for each state."""
    distribution: Distribution
    settings: Any
    training: Any = False
    """[] bool, perhaps traced: whether this is a move of a training episode."""
    progress: Any = None
    identity: Callable[[Any], Array] | None = None
    """states -> [B, 2] uint32, equal for equal states, if the model can tell."""
    steps_left: Any = None
    """[] Moves until the time limit, where there is no learned value to stand for what follows."""

    @property
    def actions(self) -> Actions:
        """It has `shape`, `num_discrete` (0 for vectors), and for vectors `low` and `high`."""
        return self.distribution.actions

    @property
    def simulations(self) -> int:
        """The model calls that a move may take."""
        return int(self.settings.simulations)

    def sample(self, key: Array, leaf: Leaf, count: int) -> Array:
        """[B, count, ...] Legal actions drawn from the policy, or uniformly if there is none."""
        shape = (len(leaf.value), count, *self.actions.shape)
        return self.draw(leaf, jax.random.uniform(key, shape, minval=1e-6, maxval=1 - 1e-6))

    def draw(self, leaf: Leaf, shares: Array) -> Array:
        """`sample`, from given uniform numbers of the shape of its result."""
        if leaf.logits is not None:
            return self.distribution.draw(leaf.logits, leaf.legal, shares)
        if self.actions.num_discrete:
            return self.distribution.draw(jnp.zeros(leaf.legal.shape), leaf.legal, shares)
        return self.actions.spread_legal(shares, leaf.legal[:, None])

    def returns(self, key: Array, root: Leaf, sequences: Array) -> Array:
        """[B, N, H, ...] actions -> [B, N] Σ discounted rewards, and the last state's value."""
        return self.rollouts(key, root, sequences).returns

    def rollouts(
        self, key: Array, root: Leaf, sequences: Array, follows: Any = True, shares: Any = None
    ) -> Rollouts:
        """Play `sequences`. A move that is illegal, or where not `follows` [B, N, H], is drawn
        from the policy instead, by the uniform `shares` if they are given.
        """
        batch, count, horizon = sequences.shape[:3]
        key, shares_key = jax.random.split(key)
        if shares is None:
            shares = jax.random.uniform(shares_key, sequences.shape)
        given = (sequences, jnp.broadcast_to(follows, sequences.shape[:3]), shares)

        def step(at: tuple[Leaf, Array, Array], given: Any) -> tuple[Any, Any]:
            (leaf, total, weight), (key, is_last, (wanted, follows, shares)) = at, given
            drawn = self.draw(leaf, shares[:, None].clip(1e-6, 1 - 1e-6))[:, 0]
            wanted = wanted.astype(drawn.dtype)
            action = _where(follows & self.actions.allowed(wanted, leaf.legal), wanted, drawn)
            edge, reached = self.step(key, leaf.state, action)
            if reached.legal.shape != leaf.legal.shape:  # A learned model masks no vectors.
                reached = reached._replace(legal=jnp.ones_like(leaf.legal))
            total += jnp.where(weight != 0, weight * edge.reward, 0)
            later = jnp.where(edge.terminal | is_last, 0, weight * edge.discount)
            # A finished sequence waits in its last live state, from which any legal move is safe.
            leaf = jax.tree.map(lambda a, b: _where(later != 0, a, b), reached, leaf)
            return (leaf, total, later), (action, jnp.sign(weight))

        first = jax.tree.map(lambda x: jnp.repeat(x, count, 0), root)
        ones = jnp.ones(batch * count)
        by_step = jax.tree.map(lambda x: jnp.moveaxis(lax.collapse(x, 0, 2), 1, 0), given)
        is_last = jnp.arange(1, horizon + 1) >= (
            jnp.inf if self.steps_left is None else self.steps_left
        )
        (leaf, total, weight), played = lax.scan(
            step, (first, 0 * ones, ones), (jax.random.split(key, horizon), is_last, by_step)
        )
        found = (total + weight * leaf.value, *(jnp.moveaxis(x, 0, 1) for x in played))
        return Rollouts(*(x.reshape(batch, count, *x.shape[1:]) for x in found))


def _where(condition: Array, chosen: Any, otherwise: Any) -> Array:
    """Row by row, in the type of `otherwise`."""
    return jax.vmap(lax.select)(condition, chosen.astype(otherwise.dtype), otherwise)


# (key, roots, model) -> plan
PlannerPart = Callable[[Array, Leaf, PlanningModel], Plan]


def per_action(plan: Plan, count: int) -> Array:
    """[B, A] The policy, with each candidate's share added to its discrete action."""
    if plan.candidates is None:
        return plan.policy
    return jnp.einsum("bn,bna->ba", plan.policy, jax.nn.one_hot(plan.candidates, count))
