"""How moves are chosen in training, and what is to be learned from each."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from muzero.core import turns
from muzero.core.actions import Actions
from muzero.core.types import Leaf, Position
from muzero.dynamics.sampled import Drawn, by_action, in_slot
from muzero.networks.network import Weights
from muzero.planners.contract import per_action
from muzero.planners.policy import SearchPolicy
from muzero.search.loop import Result
from muzero.search.rules.gumbel import improved_policy
from muzero.search.rules.rule import draw_by_visits
from muzero.search.tree import mask_logits
from muzero.training.settings.collect import CollectSettings
from muzero.training.settings.targets import TargetSettings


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


class Phase(NamedTuple):
    progress: Any  # [] of training, from 0 to 1
    training: Any = np.True_  # [] false in evaluation episodes, which explore in no way


EVALUATION = Phase(np.float32(1), np.False_)

# (weights, key, turn, phase) -> move
Actor = Callable[[Weights, Array, Turn, Phase], Move]


def draw(key: Array, logits: Any, legal: Array) -> Array:
    return jax.random.categorical(key, mask_logits(logits, legal)).astype(jnp.int32)


def _of_spell(turn: Turn, longest: int, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """[B] and [B, *shape] Uniform numbers that stay the same through each spell of an episode."""

    def one(seed: Array, time: Array) -> tuple[Array, Array]:
        length_key, key = jax.random.split(jax.random.key(seed))
        spell = time >> jax.random.randint(length_key, (), 0, longest.bit_length(), time.dtype)
        chance_key, action_key = jax.random.split(jax.random.fold_in(key, spell))
        return jax.random.uniform(chance_key), jax.random.uniform(action_key, shape)

    return jax.vmap(one)(turn.seed, turn.time)


def explore(
    key: Array, move: Move, turn: Turn, phase: Phase, settings: CollectSettings, actions: Actions
) -> Move:
    """Put random moves in place of some."""
    if not settings.explores:
        return move
    share: Any = settings.random_moves
    if settings.random_start:
        share += (1 - share) * jnp.maximum(1 - phase.progress / settings.random_start, 0)
    chance_key, action_key = jax.random.split(key)
    legal, shape = turn.position.legal, move.action.shape
    if settings.random_hold > 1:
        chance, noise = _of_spell(turn, settings.random_hold, (actions.num_discrete or shape[-1],))
    else:
        chance = jax.random.uniform(chance_key, turn.time.shape)
        noise = jax.random.uniform(action_key, legal.shape if actions.num_discrete else shape)
    random = chance < share
    random |= turn.time < turn.seed % (settings.random_opening + 1)
    random &= phase.training
    if not actions.num_discrete:
        action = actions.spread_legal(noise, legal)
        return move._replace(
            action=jnp.where(random[:, None], action, move.action), explored=random
        )
    action = jnp.where(random, jnp.where(legal, noise, -1).argmax(-1), move.action)
    return move._replace(action=action, explored=action != move.action)


@dataclass(frozen=True)
class PlayoutCap:
    """KataGo's playout cap: most moves are quick and teach only the value.

    All environments are quick at the same steps, since they are searched as one batch.
    """

    full: Actor
    quick: Actor
    share: float

    def __call__(self, weights: Weights, key: Array, turn: Turn, phase: Phase) -> Move:
        def quickly(*given: Any) -> Move:
            move = self.quick(*given)
            return move._replace(policy=jnp.zeros_like(move.policy))

        choice_key, key = jax.random.split(key)
        is_quick = phase.training & (jax.random.uniform(choice_key) < self.share)
        return lax.cond(is_quick, quickly, self.full, weights, key, turn, phase)


class _Root(NamedTuple):
    """A finished search, with the fields of a node that the improved policy reads."""

    visits: Array
    raw_value: Array
    child_visits: Array
    q: Array
    logits: Array
    prior: Array
    legal: Array


@dataclass(frozen=True)
class SearchActor:
    """The actor of MuZero and AlphaZero. It adds a temperature and a choice of targets."""

    policy: SearchPolicy
    settings: CollectSettings
    targets: TargetSettings
    reads: Collection[str] = ("policy", "value")  # of what it stores

    def __call__(self, weights: Weights, key: Array, turn: Turn, phase: Phase) -> Move:
        search_key, visits_key, explore_key = jax.random.split(key, 3)
        dynamics, searcher = self.policy.dynamics, self.policy.searcher_for(weights)
        root = searcher.root(search_key, dynamics.leaf(weights, turn.position))
        model = dynamics.model(weights)
        found, _ = searcher.search(search_key, root, model, phase.training, phase.progress)
        action = found.action
        if not searcher.chooses_moves:
            temperature = self.temperature(turn.time, phase.progress) * phase.training
            noise, visited = jax.random.gumbel(visits_key, found.visits.shape), found.visits > 0
            drawn = draw_by_visits(found.visits, temperature[:, None], noise, visited)
            action = jnp.where(temperature > 0, drawn, action)
        value, actions = self.value_target(root, found), self.policy.network.actions
        target = self.policy_target(root, found) if "policy" in self.reads else found.weights
        move = Move(in_slot(root.state, action), target, value, jnp.zeros(len(value), bool))
        if not actions.num_discrete:
            move = move._replace(candidates=root.state.actions)
        elif isinstance(root.state, Drawn):
            move = move._replace(policy=by_action(root.state, target, actions.num_discrete))
        return explore(explore_key, move, turn, phase, self.settings, actions)

    def temperature(self, time: Array, progress: Array) -> Array:
        s = self.settings
        if not s.temperature:
            return jnp.zeros(time.shape)
        now = s.temperature * (1 + progress * (s.final_temperature - 1))
        return jnp.where((s.temperature_moves == 0) | (time < s.temperature_moves), now, 0)

    def value_target(self, root: Leaf, found: Result) -> Array:
        """[B], or by seat [B, P]"""
        if "value" not in self.reads or self.targets.search_value == "policy":
            return found.averaged(found.q if found.returns is None else found.returns)
        if found.returns is None:
            return found.value
        visits = found.visits[..., None]
        return (root.value + (visits * found.returns).sum(1)) / (1 + visits.sum(1))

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
            logits = mask_logits(root.logits, root.legal)
            searched = (total + 1, turns.movers(root.value), found.visits, found.q)
            node: Any = _Root(*searched, logits, jax.nn.softmax(logits), root.legal)
            return jax.vmap(lambda n: improved_policy(n, self.policy.searcher.completed_q))(node)
        return found.weights


@dataclass(frozen=True)
class PlanActor:
    """Plays and stores what any other planner returns."""

    policy: SearchPolicy
    settings: CollectSettings
    candidates: int  # that are stored, where actions are vectors

    def __call__(self, weights: Weights, key: Array, turn: Turn, phase: Phase) -> Move:
        key, explore_key = jax.random.split(key)
        plan = self.policy.plan(weights, key, turn.position, phase.training, phase.progress)
        actions, no = self.policy.network.actions, jnp.zeros(plan.value.shape, bool)
        move = Move(plan.action.astype(actions.dtype), plan.policy, plan.value, no)
        if actions.num_discrete:
            move = move._replace(policy=per_action(plan, actions.num_discrete))
        else:
            # Systematic resampling turns any number of weighted candidates into equal ones.
            marks = (jnp.arange(self.candidates) + 0.5) / self.candidates
            chosen = (plan.policy.cumsum(1)[:, None, :-1] < marks[:, None]).sum(-1)
            kept = jnp.take_along_axis(plan.candidates, chosen[..., None], 1).astype(actions.dtype)
            move = move._replace(policy=jnp.full(chosen.shape, 1 / len(marks)), candidates=kept)
        return explore(explore_key, move, turn, phase, self.settings, actions)
