"""AlphaGo's pipeline as three trainers in turn: imitate, reinforce, fit a value.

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

from muzero.core.env import Env, actions_of
from muzero.core.errors import UserError
from muzero.core.types import Leaf
from muzero.dynamics.rollout import rollout_evaluator
from muzero.dynamics.simulator import simulator_model
from muzero.envs import history
from muzero.networks.alphago import AlphaGoWeights
from muzero.networks.network import Network, Weights
from muzero.search import loop
from muzero.search.rules.ucb import Ucb
from muzero.training.acting.actors import Actor, Move, Phase, Turn, draw, explore
from muzero.training.learner import Learner, LearnerState, Sample
from muzero.training.settings.collect import CollectSettings
from muzero.training.settings.recipes import AlphaGoSettings
from muzero.training.trainer import Report, Trainer, TrainState
from muzero.training.unroll import Batch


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
class _Keeping(Learner):
    """Its weights have room for the policies that are set aside."""

    snapshots: int = 1

    def init(self, key: Array) -> LearnerState:
        state = super().init(key)
        weights: Any = AlphaGoWeights.starting_from(state.weights, self.snapshots)
        return state._replace(weights=weights)


@dataclass(frozen=True, eq=False)
class _Reinforce(_Keeping):
    """Cross-entropy towards z · (the move made) has the gradient −z · ∇log p(move)."""

    def make_batch(self, weights: Weights, key: Array, sample: Sample, age: Any = 0) -> Batch:
        batch = super().make_batch(weights, key, sample, age)
        targets = batch.targets
        return batch._replace(
            targets=targets._replace(policy=targets.policy * targets.value[..., None])
        )


@dataclass(frozen=True, eq=False)
class _FitValue(_Keeping):
    """Only positions from which the reinforced policy played on count."""

    def make_batch(self, weights: Weights, key: Array, sample: Sample, age: Any = 0) -> Batch:
        batch = super().make_batch(weights, key, sample, age)
        return batch._replace(
            targets=batch.targets._replace(value_known=~sample.steps.explored[:1])
        )


def _keep_reinforced(weights: AlphaGoWeights, progress: float) -> Any:
    # The next free slot follows the policy until `progress` passes it, and is frozen from then on.
    def follow(old: Array, now: Array) -> Array:
        return old.at[int(progress * len(old)) + 1].set(now, mode="drop")

    snapshots = jax.tree.map(follow, weights.kept["snapshots"], weights.params)
    return weights._replace(
        kept=weights.kept | {"reinforced": weights.params, "snapshots": snapshots}
    )


class AlphaGo(Trainer):
    """It imitates the expert itself, and then hands the state on to two other trainers."""

    def __init__(
        self, settings: AlphaGoSettings, expert: Actor, learner: Learner, longest: int, **run: Any
    ) -> None:
        """`longest` is the most moves in a game, and `run` has what all trainers take."""
        policy_only = learner.settings.model_copy(update={"value_weight": 0.0})
        cautious = {"learning_rate": settings.reinforce_rate, "updates": settings.reinforce_updates}
        outcomes = learner.targets.model_copy(update={"td_lambda": 1.0, "bootstrap": "search"})
        fields: Any = vars(replace(learner, targets=outcomes)) | {"snapshots": settings.snapshots}
        one_step = outcomes.model_copy(update={"n_step": 1})
        imitate = _Keeping(**fields | {"settings": policy_only, "targets": one_step})
        # No symmetries: a mirrored move is not one that the policy drew, as REINFORCE assumes.
        changes = {"settings": policy_only.model_copy(update=cautious), "symmetries": None}
        opponents = partial(_against_snapshot, learner.network, settings.snapshots)
        value_games = partial(_value_games, learner.network, longest)
        super().__init__(actor=expert, learner=imitate, **run)
        self.settings = settings
        self.later = (
            Trainer(actor=opponents, learner=_Reinforce(**fields | changes), on_policy=True, **run),
            Trainer(actor=value_games, learner=_FitValue(**fields), **run),
        )

    def _spans(self, state: TrainState) -> list[range]:
        """Two stages take their shares of what was first planned, and the last takes the rest."""
        first = self.settings.supervised_share * int(state.planned)
        second = first + self.settings.reinforce_share * int(state.planned)
        cuts = [0, round(first), round(second), self.iterations]
        return list(map(range, cuts, cuts[1:]))

    def iterate(self, state: TrainState, span: range | None = None) -> tuple[TrainState, Report]:
        done = int(state.iteration)
        stage, span = next(x for x in enumerate(self._spans(state)) if done in x[1])
        trainer = (self, *self.later)[stage]
        if done and done == span.start:
            state = trainer.taking_over(state)
        state, report = Trainer.iterate(trainer, state, span)
        weights: Any = state.learner.weights
        if stage == 0:
            weights = AlphaGoWeights.starting_from(weights, self.settings.snapshots)
        elif stage == 1:
            weights = _keep_reinforced(weights, (done - span.start) / len(span))
        return state._replace(learner=state.learner._replace(weights=weights)), report

    def resume(self, saved: TrainState) -> TrainState:
        if not (last := self._spans(saved)[-1]):
            least = last.start * self.steps_per_iteration
            raise UserError(f"steps = {self.steps}, but the run has set its last stage at {least}")
        return super().resume(saved)

    def close(self) -> None:
        for trainer in (self, *self.later):
            Trainer.close(trainer)
