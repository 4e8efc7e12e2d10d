"""Store experience and take gradient steps on it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from muzero.networks.moments import Moments, RewardSizes
from muzero.networks.network import AUXILIARY, Network, State, Weights, over_steps
from muzero.training import losses
from muzero.training.devices import Devices
from muzero.training.losses import Loss
from muzero.training.optimizer import optimizer
from muzero.training.replay import ring
from muzero.training.replay.ring import Experience, Record, Replay, Starts, Symmetries
from muzero.training.settings import LearnSettings, ReplaySettings, TargetSettings
from muzero.training.targets.lookahead import Lookahead
from muzero.training.targets.returns import (
    ValueTarget,
    lambda_return,
    later_moves,
    unroll_targets,
    value_targets,
)
from muzero.training.unroll import Batch, Unroll, unroll

Metrics = dict[str, Array]


class LearnerState(NamedTuple):
    weights: Weights
    optimizer: Any


@dataclass(frozen=True, eq=False)
class Learner:
    """Pure functions on one device's share of the replay."""

    network: Network
    settings: LearnSettings
    targets: TargetSettings
    replay: ReplaySettings
    gamma: float
    devices: Devices
    step: Record  # the shapes of one stored step
    symmetries: Symmetries | None = None
    own_losses: tuple[Loss, ...] = ()
    own_value_target: ValueTarget | None = None
    frames: int = 1  # stored frames that are stacked to make one observation
    lookahead: Lookahead | None = None

    @property
    def terms(self) -> tuple[Loss, ...]:
        built_in = losses.built_in_losses(self.settings, self.network)
        return losses.with_own(built_in, self.own_losses)

    @property
    def unroll(self) -> int:
        return self.targets.unroll if self.network.has_dynamics else 0

    @property
    def window(self) -> int:
        """Consecutive steps behind one training position."""
        return self.unroll + self.targets.n_step + 1

    @property
    def observed(self) -> int:
        """How many of them the network has to look at."""
        return self.window if self.targets.bootstrap == "network" else self.unroll + 1

    @property
    def _masks(self) -> int:
        return self.unroll + 1 if self.network.learns_legality or self.lookahead else 1

    def blank_unroll(self, weights: Weights, key: Array) -> Unroll:
        """Of two positions, for tracing."""
        steps = ring.empty_steps(self.window, 2, self.step._replace(state=None))
        seen = jnp.zeros((self.window, 2, *self.network.inputs.shape))
        steps = steps._replace(observation=seen, legal=steps.legal[: self._masks])
        return self._unrolled(weights, self.make_batch(weights, key, steps))

    def _unrolled(self, weights: Weights, batch: Batch) -> Unroll:
        discount = self.lookahead.discount if self.lookahead else None
        return unroll(self.network, weights, batch, discount)

    def init(self, key: Array) -> LearnerState:
        weights = self.network.init(key)
        if own := losses.parameters_of(self.terms, key, partial(self.blank_unroll, weights, key)):
            weights = weights._replace(params=weights.params | {AUXILIARY: own})
        return LearnerState(weights, optimizer(self.settings).init(weights.params))

    def store(
        self, weights: Weights, replay: Replay, written: Array, experience: Experience
    ) -> tuple[Moments, Replay]:
        """Add experience to the replay, and its observations to the running moments."""
        records, reached = experience
        # Only a truncated step needs the value of what it reached, and most iterations have none.
        next_value = lax.cond(
            (records.truncated & (records.discount != 0)).any(),
            lambda: over_steps(self.network, weights, reached)[1],
            lambda: jnp.zeros(records.reward.shape),
        )
        seen, average = records.observation, self.devices.mean
        mean = average(seen.mean((0, 1)))
        count = jnp.float32(records.reward.size * self.devices.count)
        moments = Moments(count, mean, average(((seen - mean) ** 2).mean((0, 1))))
        if self.frames > 1:
            records = records._replace(observation=seen[..., :1])
        if self.targets.clip_rewards:
            records = records._replace(reward=jnp.sign(records.reward))
        replay = ring.add(replay, written, records._replace(next_value=next_value), reached)
        moments = weights.moments.merged(moments)
        if moments.rewards is not None:
            sizes = RewardSizes.of(self.devices.gathered(records.reward))
            moments = moments._replace(rewards=moments.rewards.merged(sizes))
        return moments, replay

    def sample(self, weights: Weights, replay: Replay, starts: Starts) -> Record:
        """[window, B] Stored steps. The first truncation of each is valued by `weights`."""
        steps = ring.runs_from(
            replay.steps, starts, self.window, self.observed, self._masks, self.frames
        )
        if replay.final_observations is None:
            return steps
        first = steps.truncated.argmax(0)
        final, is_known = replay.final_observations.after_step(
            starts.row + first, starts.lane, replay.length
        )
        is_renewed = is_known & (jnp.arange(self.window)[:, None] == first)
        fresh = self.network(weights, final)[1]
        return steps._replace(next_value=jnp.where(is_renewed, fresh, steps.next_value))

    def make_batch(self, weights: Weights, key: Array, steps: Record, age: Any = 0) -> Batch:
        """[window, B] stored steps, `age` environment steps old -> inputs and targets."""
        settings, network = self.targets, self.network
        if self.symmetries:
            key, symmetry_key = jax.random.split(key)
            steps = self.symmetries.applied(symmetry_key, steps)
        real, values = over_steps(network.represent, weights, steps.observation), steps.value
        overestimated = None
        if network.has_dynamics:
            # Imagined rewards can add up to more than any real return, which is no cause to warn.
            support = network.support_of(weights)
            overestimated = (steps.explored & support.outside(values)).any(0, keepdims=True)
            values = jnp.clip(values, -support.limit * support.unit, support.limit * support.unit)
        if settings.bootstrap == "network":
            values = over_steps(network.policy_and_value, weights, real)[1]
        n, horizon = settings.n_step, None
        if settings.shorten_every:
            horizon = jnp.maximum(n - age // settings.shorten_every, 1)
        target = self.own_value_target or partial(lambda_return, lam=settings.td_lambda)
        if self.lookahead:
            steps = steps._replace(value=values)
        returns = value_targets(target, steps, values, self.gamma, n, horizon)
        steps, returns = self._looked_ahead(weights, key, real, steps, returns)
        listed = network.actions.num_discrete
        return Batch(
            steps.observation[: self.unroll + 1],
            over_steps(network.embedding, weights, real)[1 : self.unroll + 1],
            unroll_targets(key, steps, returns, network.actions, self.gamma),
            overestimated=overestimated,
            draws=jax.random.bits(jax.random.fold_in(key, 1), returns[1:].shape, jnp.uint32),
            later_moves=later_moves(steps, listed) if listed else None,
        )

    def _looked_ahead(
        self, weights: Weights, key: Array, real: State, steps: Record, returns: Array
    ) -> tuple[Record, Array]:
        """With the lookahead's policy in place of the stored one, and its share of the returns."""
        if not self.lookahead:
            return steps, returns
        rows, share = len(returns), self.targets.lookahead
        look = partial(self.lookahead, self.network, weights, jax.random.fold_in(key, 2))
        given = jax.tree.map(lambda x: x[:rows], (real, steps.legal))
        found = over_steps(lambda _, given: look(*given), None, given)
        mixed = found.value if share == 1 else share * found.value + (1 - share) * returns
        returns = jnp.where(steps.explored[:rows], found.value, mixed)
        return steps._replace(policy=found.policy, candidates=found.candidates), returns

    def loss(
        self, weights: Weights, batch: Batch, schedule: Any = 1.0
    ) -> tuple[Array, tuple[Metrics, Array]]:
        """Σ weight · term. Also the metrics, and [B] the error of the first value."""
        found = replace(self._unrolled(weights, batch), schedule=schedule)
        support = self.network.support_of(weights)
        own, targets = weights.params.get(AUXILIARY, {}), found.targets
        terms = {f"{term.name}_loss": losses.term_value(term, own, found) for term in self.terms}
        total: Any = sum(term.weight * terms[f"{term.name}_loss"] for term in self.terms)
        clipped = support.outside(jnp.concatenate([targets.value, targets.reward]))
        if batch.overestimated is not None:
            clipped &= ~batch.overestimated
        metrics = {"loss": total, **terms, "clipped_targets": clipped.mean()}
        errors = jnp.abs(support.decode(found.value_logits[0]) - targets.value[0]) / support.unit
        return total, (metrics | losses.policy_metrics(found), errors)

    def update(
        self, state: LearnerState, batch: Batch, rate: Array
    ) -> tuple[LearnerState, tuple[Metrics, Array]]:
        """One gradient step. Also gives its metrics, and [B] the errors of the values."""
        weights, params = state.weights, state.weights.params
        schedule = rate / self.settings.learning_rate
        gradients, (metrics, errors) = jax.grad(
            lambda params: self.loss(weights._replace(params=params), batch, schedule), has_aux=True
        )(params)
        gradients, metrics = self.devices.mean((gradients, metrics))
        metrics["grad_norm"] = jnp.linalg.norm(ravel_pytree(gradients)[0])
        changes, moved = optimizer(self.settings).update(gradients, state.optimizer, params)
        params = jax.tree.map(lambda old, change: old + rate * change, params, changes)
        return LearnerState(weights._replace(params=params), moved), (metrics, errors)

    def learn(
        self, state: LearnerState, replay: Replay, usable: Array, key: Array, rate: Array
    ) -> tuple[LearnerState, Metrics, Array | None]:
        """One iteration's gradient steps, their mean metrics, and the replay's new priorities."""
        updates, size = self.settings.updates, self.settings.batch_size // self.devices.count
        stored, before = replay.steps, state.weights
        envs = stored.reward.shape[1] * self.devices.count

        def step(
            state: LearnerState, given: tuple[Array, Starts | None]
        ) -> tuple[LearnerState, Any]:
            keys, starts = given
            starts = starts or ring.uniform_starts(stored, usable, keys[0], size, self.window)
            # A lookahead by the newest weights would chase its own errors.
            weights = before if self.lookahead else state.weights
            steps = self.sample(weights, replay, starts)
            batch = self.make_batch(weights, keys[1], steps, (usable[1] - starts.row) * envs)
            if starts.chance is not None:
                weight = ring.importance(starts.chance, self.replay.priority_correction)
                batch = batch._replace(weight=weight)
            return self.update(state, batch, rate)

        keys, starts = jax.random.split(self.devices.own_key(key), (updates, 2)), None
        if alpha := self.replay.priority:
            # Drawn for all updates at once, since each draw reads every priority.
            starts = ring.prioritised_starts(
                stored, usable, keys[0, 0], (updates, size), self.window, alpha
            )
        state, (metrics, errors) = lax.scan(step, state, (keys, starts))
        # The last step's loss cannot show a NaN that the step itself put into the weights.
        zero_or_nan = 0 * ravel_pytree(state.weights.params)[0].sum()
        means = {name: values.mean() + zero_or_nan for name, values in metrics.items()}
        return state, means, ring.with_errors(stored, starts, errors) if starts else None
