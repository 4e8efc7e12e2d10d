"""AlphaGo's pipeline as three stages of the one loop: imitate, reinforce, fit a value.

Each stage goes on from the network that the last one left. The two policies are set aside in
`AlphaGoWeights.kept`, and what remains in `params` at the end is the value network.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from muzero.core.settings import Part, Settings
from muzero.core.types import Env, Leaf, actions_of
from muzero.dynamics.rollout import rollout_evaluator
from muzero.dynamics.simulator import simulator_model
from muzero.envs import history
from muzero.networks.alphago import AlphaGoWeights
from muzero.networks.network import Network, Weights
from muzero.search import loop
from muzero.search.rules.ucb import Ucb
from muzero.training.acting.actors import Actor, Move, Phase, Turn, draw, explore
from muzero.training.learner import Learner, LearnerState
from muzero.training.replay.ring import Record
from muzero.training.settings import CollectSettings
from muzero.training.stage import Stage
from muzero.training.unroll import Batch


class PipelineSettings(Settings):
    part = Part("AlphaGo", "alphago.enabled", lambda c: c.alphago.enabled)

    games: str = ""
    """A file of expert games, one a line. If empty, UCT plays them."""
    expert_simulations: int = Field(default=2000, ge=1, le=1_000_000)
    """Simulations per move of that UCT."""
    supervised_share: float = Field(default=0.1, gt=0, lt=1)
    """Share of `steps` spent on expert games."""
    reinforce_share: float = Field(default=0.5, gt=0, lt=1)
    """Share of `steps` spent on REINFORCE. The rest fits the value network."""
    reinforce_rate: float = Field(default=0.0002, gt=0)
    """REINFORCE's first learning rate."""
    reinforce_updates: int = Field(default=4, ge=1, le=100_000)
    """REINFORCE's gradient steps per iteration."""
    snapshots: int = Field(default=8, ge=1, le=100)
    """Earlier policies that REINFORCE plays against, taken at even intervals."""


class AlphaGoSettings(PipelineSettings):
    enabled: bool = False
    """Train by AlphaGo's pipeline instead of by self-play with search."""


def _move(action: Array, learned: Array, turn: Turn, explored: Array | None = None) -> Move:
    """A move whose policy target is the action itself where `learned`, and nothing elsewhere."""
    policy = jax.nn.one_hot(action, turn.position.legal.shape[1]) * learned[:, None]
    no = jnp.zeros(action.shape, bool)
    return Move(action, policy, no.astype(float), no if explored is None else explored)


def uct_expert(env: Env, simulations: int, settings: CollectSettings) -> Actor:
    def act(weights: Weights, key: Array, turn: Turn, phase: Phase) -> Move:
        search_key, explore_key = jax.random.split(key)
        # The expert needs no history, and the bare game may have a fast playout.
        state = turn.position.state
        state = state.inner if isinstance(state, history.State) else state
        root = Leaf(state, None, jnp.zeros(turn.time.shape), turn.position.legal)
        model = simulator_model(env, rollout_evaluator(env))
        found, _ = loop.search(search_key, root, model, Ucb(), simulations)
        move = _move(found.action, turn.time >= 0, turn)
        return explore(explore_key, move, turn, phase, settings, actions_of(env))

    return act


def recorded_expert(games: list[list[int]]) -> Actor:
    """Replays games. One that stops short is played out at random, and that part is not learned."""
    moves = np.full((len(games), max(map(len, games)) + 1), -1, np.int32)
    for row, game in zip(moves, games, strict=True):
        row[: len(game)] = game

    def act(weights: Weights, key: Array, turn: Turn, phase: Phase) -> Move:
        known = jnp.asarray(moves)[
            turn.seed % len(games), jnp.minimum(turn.time, moves.shape[1] - 1)
        ]
        return _move(
            jnp.where(known < 0, draw(key, 0.0, turn.position.legal), known), known >= 0, turn
        )

    return act


def _against_snapshot(
    network: Network, snapshots: int, weights: Any, key: Array, turn: Turn, phase: Phase
) -> Move:
    """The policy takes one seat. Each move of the other is made by a random snapshot."""
    snapshot_key, move_key = jax.random.split(key)
    taken = 1 + (phase.progress * snapshots).astype(int)
    index = jax.random.randint(snapshot_key, (), 0, taken)
    snapshot = weights._replace(params=jax.tree.map(lambda x: x[index], weights.kept["snapshots"]))
    own = turn.time % 2 == turn.seed % 2
    mine, theirs = (network(w, turn.position.observation)[0] for w in (weights, snapshot))
    return _move(
        draw(move_key, jnp.where(own[:, None], mine, theirs), turn.position.legal), own, turn
    )


def _value_games(
    network: Network, longest: int, weights: Any, key: Array, turn: Turn, phase: Phase
) -> Move:
    """The supervised policy for U moves, one random move, then the reinforced policy."""
    time, opening = turn.time[:, None], (turn.seed % max(1, longest // 2))[:, None]
    supervised, reinforced = (
        network(weights.of(name), turn.position.observation)[0]
        for name in ("supervised", "reinforced")
    )
    logits = jnp.where(time < opening, supervised, jnp.where(time == opening, 0, reinforced))
    action = draw(key, logits, turn.position.legal)
    return _move(action, turn.time < 0, turn, explored=(time <= opening)[:, 0])


@dataclass(frozen=True, eq=False)
class _Imitate(Learner):
    """The first stage, whose weights have room for the policies that later ones set aside."""

    snapshots: int = 1

    def init(self, key: Array) -> LearnerState:
        state = super().init(key)
        weights: Any = AlphaGoWeights.starting_from(state.weights, self.snapshots)
        return state._replace(weights=weights)


@dataclass(frozen=True, eq=False)
class _Reinforce(Learner):
    """Cross-entropy towards z · (the move made) has the gradient −z · ∇log p(move)."""

    def make_batch(self, weights: Weights, key: Array, steps: Record, age: Any = 0) -> Batch:
        batch = super().make_batch(weights, key, steps, age)
        targets = batch.targets
        return batch._replace(
            targets=targets._replace(policy=targets.policy * targets.value[..., None])
        )


@dataclass(frozen=True, eq=False)
class _FitValue(Learner):
    """Only positions from which the reinforced policy played on count."""

    def make_batch(self, weights: Weights, key: Array, steps: Record, age: Any = 0) -> Batch:
        batch = super().make_batch(weights, key, steps, age)
        return batch._replace(targets=batch.targets._replace(value_known=~steps.explored[:1]))


def _keep_supervised(weights: AlphaGoWeights, progress: float) -> Any:
    count = len(jax.tree.leaves(weights.kept["snapshots"])[0])
    return AlphaGoWeights.starting_from(weights, count)


def _keep_reinforced(weights: AlphaGoWeights, progress: float) -> Any:
    # The next free slot follows the policy until `progress` passes it, and is frozen from then on.
    def follow(old: Array, now: Array) -> Array:
        return old.at[int(progress * len(old)) + 1].set(now, mode="drop")

    snapshots = jax.tree.map(follow, weights.kept["snapshots"], weights.params)
    return weights._replace(
        kept=weights.kept | {"reinforced": weights.params, "snapshots": snapshots}
    )


def stages(settings: AlphaGoSettings, expert: Actor, learner: Learner, longest: int) -> list[Stage]:
    """`longest` is the most moves in a game."""
    network = learner.network
    policy_only = learner.settings.model_copy(update={"value_weight": 0.0})
    cautious = {"learning_rate": settings.reinforce_rate, "updates": settings.reinforce_updates}
    outcomes = learner.targets.model_copy(update={"td_lambda": 1.0, "bootstrap": "search"})
    shared: Any = vars(replace(learner, settings=policy_only, targets=outcomes))
    imitate = shared | {"targets": outcomes.model_copy(update={"n_step": 1})}
    # Without symmetries: a mirrored move is not one that the policy drew, as REINFORCE assumes.
    reinforce = shared | {"settings": policy_only.model_copy(update=cautious), "symmetries": None}
    return [
        Stage(
            expert,
            _Imitate(**imitate, snapshots=settings.snapshots),
            settings.supervised_share,
            keep=_keep_supervised,
        ),
        Stage(
            partial(_against_snapshot, network, settings.snapshots),
            _Reinforce(**reinforce),
            settings.reinforce_share,
            True,
            _keep_reinforced,
        ),
        Stage(
            partial(_value_games, network, longest),
            _FitValue(**shared | {"settings": learner.settings}),
            1 - settings.supervised_share - settings.reinforce_share,
        ),
    ]
