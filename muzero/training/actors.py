"""How moves are chosen in training, and what is to be learned from each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.actions import Actions
from muzero.core.types import Leaf, Position
from muzero.models.sampled import by_action, in_slot
from muzero.networks.network import Weights
from muzero.planners.policy import Policy
from muzero.search.loop import Result
from muzero.search.tree import mask_logits
from muzero.training.settings import CollectSettings, TargetSettings


class Turn(NamedTuple):
    """What an actor knows of B episodes."""

    position: Position
    time: Any  # [B] moves made so far
    seed: Any  # [B] uint32, drawn once per episode


class Move(NamedTuple):
    action: Array  # [B, ...]
    policy: Array  # [B, A] to be learned; or [B, K], over `candidates`
    value: Array  # [B] the actor's own estimate
    explored: Array  # [B] the action is not the actor's choice, so what follows does not value it
    candidates: Any = None  # [B, K, D] where actions are vectors


# (weights, key, turn, progress of training from 0 to 1) -> move
Actor = Callable[[Weights, Array, Turn, Array], Move]


def draw(key: Array, logits: Any, legal: Array) -> Array:
    return jax.random.categorical(key, mask_logits(logits, legal)).astype(jnp.int32)


def explore(
    key: Array, move: Move, turn: Turn, settings: CollectSettings, actions: Actions
) -> Move:
    """Put random moves in place of some."""
    if not (settings.random_moves or settings.random_opening):
        return move
    chance_key, action_key = jax.random.split(key)
    random = jax.random.bernoulli(chance_key, settings.random_moves, turn.time.shape)
    random |= turn.time < turn.seed % (settings.random_opening + 1)
    if not actions.listed:
        action = jnp.where(random[:, None], actions.random(action_key, random.shape), move.action)
        return move._replace(action=action, explored=random)
    action = jnp.where(random, draw(action_key, 0.0, turn.position.legal), move.action)
    return move._replace(action=action, explored=action != move.action)


class _Root(NamedTuple):
    """A finished search, with the fields of a node that completed Q reads."""

    visits: Array
    raw_value: Array
    child_visits: Array
    q: Array
    prior: Array


@dataclass(frozen=True)
class SearchActor:
    """The actor of MuZero and AlphaZero."""

    policy: Policy
    settings: CollectSettings
    targets: TargetSettings

    def __call__(self, weights: Weights, key: Array, turn: Turn, progress: Array) -> Move:
        search_key, visits_key, explore_key = jax.random.split(key, 3)
        root = self.policy.root(search_key, self.policy.leaf(weights, turn.position))
        found, _ = self.policy.search(weights, search_key, root, progress)
        action = found.action
        if self.policy.settings.rule != "gumbel":
            temperature = self.temperature(turn.time, progress)
            logits = jnp.log(jnp.maximum(found.visits, 1)) / jnp.maximum(temperature, 1e-3)[:, None]
            action = jnp.where(temperature > 0, draw(visits_key, logits, found.visits > 0), action)
        # The root's mean includes the bad moves that were tried; this is the improved policy's
        # value.
        share = jnp.where(found.visits > 0, found.weights + 1e-12, 0)
        value = (share * found.q).sum(-1) / share.sum(-1)
        target, actions = self.policy_target(root, found), self.policy.network.actions
        move = Move(in_slot(root.state, action), target, value, jnp.zeros(value.shape, bool))
        if not actions.listed:
            move = move._replace(candidates=root.state.actions)
        elif self.policy.sampling:
            move = move._replace(policy=by_action(root.state, target, actions.listed))
        return explore(explore_key, move, turn, self.settings, actions)

    def temperature(self, time: Array, progress: Array) -> Array:
        s = self.settings
        now = s.temperature * (1 + progress * (s.final_temperature - 1))
        return jnp.where((s.temperature_moves == 0) | (time < s.temperature_moves), now, 0)

    def policy_target(self, root: Leaf, found: Result) -> Array:
        """[B, slots]"""
        kind, total = self.targets.policy, found.visits.sum(-1)
        if kind == "visits":
            return found.visits / total[:, None]
        if kind == "values":
            return jax.nn.softmax(
                mask_logits(found.q / self.targets.value_temperature, found.visits > 0)
            )
        if kind == "completed":
            prior = jax.nn.softmax(mask_logits(root.logits, root.legal))
            node: Any = _Root(total + 1, root.value, found.visits, found.q, prior)
            bonus = jax.vmap(self.policy.completed_q)(node)
            return jax.nn.softmax(mask_logits(root.logits + bonus, root.legal))
        return found.weights
