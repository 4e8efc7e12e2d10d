"""From a window of stored steps to a gradient step. The methods are in the order of that path."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from muzero.core import turns
from muzero.networks.moments import ModelErrors, Moments, RewardSizes
from muzero.networks.network import AUXILIARY, BoundNetwork, Network, Weights, over_steps
from muzero.training import losses
from muzero.training.devices import Devices
from muzero.training.losses import Loss
from muzero.training.optimizer import Optimizer, built_in, without_frozen
from muzero.training.replay import ring, sequences
from muzero.training.replay.final_observations import FinalObservations
from muzero.training.replay.ring import Experience, Record, Replay, Starts, Symmetries
from muzero.training.settings.learn import LearnSettings
from muzero.training.settings.replay import ReplaySettings
from muzero.training.settings.targets import TargetSettings
from muzero.training.targets.bonus import Bonus
from muzero.training.targets.maker import Improved, SearchTargets, TargetMaker, Window
from muzero.training.targets.network import TargetNetwork
from muzero.training.targets.returns import (
    ValueTarget,
    lambda_return,
    later_moves,
    unroll_targets,
)
from muzero.training.unroll import Batch, Unroll, action_values, unroll

Metrics = dict[str, Array]
_MOST_MEASURED = 128  # steps of an iteration on which the model's errors are measured


class Sample(NamedTuple):
    """[window, B] Stored steps. With a learned memory, B counts the sequences."""

    steps: Record
    carried: Any = ()  # [B, ...] by the memory, into the first
    recalled: Any = None  # what h is shown, where that is not the observations


class LearnerState(NamedTuple):
    weights: Weights
    optimizer: Any
    target: Any = None  # the target network's parameters
    bonus: Any = None  # the state of the bonus on rewards


@dataclass(frozen=True, eq=False)
class Learner:
    """Pure functions on one device's share of the replay."""

    network: Network
    settings: LearnSettings
    targets: TargetSettings
    replay: ReplaySettings
    discount: float  # γ, negative for two players
    devices: Devices
    step: Record  # the shapes of one stored step
    symmetries: Symmetries | None = None
    frames: int = 1  # stored frames that are stacked to make one observation
    maker: TargetMaker = field(default_factory=SearchTargets)
    target_network: TargetNetwork = field(default_factory=TargetNetwork)
    own_value_target: ValueTarget | None = None
    own_losses: tuple[Loss, ...] = ()
    bonus: Bonus | None = None
    make_optimizer: Callable[[LearnSettings], Optimizer] = built_in
    sequence: int = 1  # consecutive positions that are drawn together. More for a learned memory
    stride: int = 1  # rows between the starts of such runs

    @cached_property
    def optimizer(self) -> Optimizer:
        return self.make_optimizer(self.settings)

    @property
    def gamma(self) -> float:
        return abs(self.discount)

    @property
    def terms(self) -> tuple[Loss, ...]:
        standard = losses.built_in_losses(self.settings, self.network, self.maker.policy_loss)
        return losses.with_own(standard, self.own_losses)

    @property
    def unroll(self) -> int:
        return self.targets.unroll if self.network.has_dynamics else 0

    @property
    def rows(self) -> int:
        """Consecutive steps that need targets."""
        return self.sequence + self.unroll

    @property
    def window(self) -> int:
        """Consecutive steps behind those targets."""
        return self.rows + self.targets.n_step

    @property
    def observed(self) -> int:
        """How many of their observations are needed."""
        return self.window if self.targets.bootstrap == "network" or self.bonus else self.rows

    def init(self, key: Array) -> LearnerState:
        weights = self.network.init(key)
        if own := losses.parameters_of(self.terms, key, partial(self.blank_unroll, weights, key)):
            weights = weights._replace(params=weights.params | {AUXILIARY: own})
        shape = self.network.inputs.shape
        bonus = self.bonus.init(jax.random.fold_in(key, 1), shape) if self.bonus else None
        return self.starting_from(weights)._replace(bonus=bonus)

    def starting_from(self, weights: Weights) -> LearnerState:
        """With a new optimiser, and a target network that equals `weights`."""
        fresh = self.optimizer.transformation.init(weights.params)
        return LearnerState(weights, fresh, self.target_network.at_rest(weights.params))

    def empty_replay(self, envs: int, max_steps: int) -> Replay:
        steps = ring.empty_steps(self.replay.capacity // envs, envs, self.step)
        first = self.network.first_memory(envs)
        slots = sequences.empty_slots(first, len(steps.reward), self.stride)
        if self.targets.bootstrap != "network":
            return Replay(steps, None, slots)
        return Replay(
            steps, FinalObservations.empty(steps.observation, max_steps, self.frames), slots
        )

    def blank_batch(self, weights: Weights, key: Array, size: int) -> Batch:
        """For tracing."""
        network, window = self.network, self.window
        steps = ring.empty_steps(window, size, self.step._replace(state=None))
        seen, recalled = (
            jnp.zeros((window, size, *x.shape)) for x in (network.observed, network.inputs)
        )
        steps = steps._replace(observation=seen, legal=steps.legal[: self.rows])
        return self.make_batch(weights, key, Sample(steps, network.first_memory(size), recalled))

    def blank_unroll(self, weights: Weights, key: Array) -> Unroll:
        return unroll(self.network, weights, self.blank_batch(weights, key, 2), self.discount)

    def store(
        self, weights: Weights, replay: Replay, written: Array, experience: Experience
    ) -> tuple[Moments, Replay]:
        """Add experience to the replay, and to the running statistics."""
        records, reached, carried = experience
        carried = jax.tree.map(lambda x: x[0], carried)
        shown, after = self.network.recalled(weights, sequences.of_steps(carried, records), reached)
        # Only a truncated step needs the value of what it reached, and most iterations have none.
        next_value = lax.cond(
            (records.truncated & (records.discount != 0)).any(),
            lambda: over_steps(self.network, weights, after)[1],
            lambda: jnp.zeros(records.reward.shape),
        )
        seen, average = records.observation, self.devices.mean
        mean = average(seen.mean((0, 1)))
        count = jnp.float32(records.discount.size * self.devices.count)
        moments = Moments(count, mean, average(((seen - mean) ** 2).mean((0, 1))))
        if self.frames > 1:
            records = records._replace(observation=seen[..., :1])
        if self.targets.clip_rewards:
            records = records._replace(reward=jnp.sign(records.reward))
        replay = ring.add(replay, written, records._replace(next_value=next_value), reached)
        replay = sequences.with_carried(replay, written, self.stride, carried)
        moments = weights.moments.merged(moments)
        if moments.rewards is not None:
            sizes = RewardSizes.of(self.devices.gathered(records.reward))
            moments = moments._replace(rewards=moments.rewards.merged(sizes))
        if moments.errors is not None:
            errors = self._errors(weights, records._replace(observation=shown), after)
            moments = moments._replace(errors=moments.errors.merged(average(errors)))
        return moments, replay

    def _errors(self, weights: Weights, records: Record, reached: Array) -> ModelErrors:
        network, size = self.network, records.reward.size
        some = np.random.default_rng(0).permutation(size)[:_MOST_MEASURED]
        given = (records.observation, records.action, records.reward, records.discount, reached)
        seen, action, reward, discount, reached = (lax.collapse(x, 0, 2)[some] for x in given)
        state = network.represent(weights, seen)
        real = turns.backed_up(reward, self.gamma * discount, network(weights, reached)[1])
        imagined = action_values(network, weights, state, action[:, None], self.discount)[:, 0]
        before = network.policy_and_value(weights, state)[1]
        return ModelErrors(*(jnp.abs(real - x).mean() for x in (before, imagined)))

    def count(self, bonus: Any, experience: Experience) -> Any:
        """The state of the bonus, once it has seen this experience."""
        assert self.bonus is not None
        new = (experience.records.observation, experience.records.action)
        return self.bonus.update(
            bonus, *(lax.collapse(self.devices.gathered(x), 0, 2) for x in new)
        )

    def learn(
        self, state: LearnerState, replay: Replay, usable: Array, key: Array, clock: Array
    ) -> tuple[LearnerState, Metrics, Array | None]:
        """One iteration's gradient steps, their mean metrics, and the replay's new priorities.

        `clock` holds the learning rate, and the run's progress from 0 to 1.
        """
        updates = self.settings.updates
        size = self.settings.batch_size // (self.devices.count * self.sequence)
        stored, follow, (rate, progress) = replay.steps, self.target_network, clock
        envs = stored.reward.shape[1] * self.devices.count

        def step(
            state: LearnerState, given: tuple[Array, Starts | None]
        ) -> tuple[LearnerState, Any]:
            keys, starts = given
            starts = starts or ring.uniform_starts(
                stored, usable, keys[0], size, self.window, self.stride
            )
            target = self.exploring(state, progress)._replace(params=state.target)
            sample = self.sample(target, replay, starts)
            sample = sample._replace(steps=self.with_bonus(state, sample.steps, progress))
            batch = self.make_batch(target, keys[1], sample, (usable[1] - starts.row) * envs)
            if starts.chance is not None:
                weight = ring.importance(starts.chance, self.replay.priority_correction)
                batch = batch._replace(weight=weight)
            state, found = self.update(state, batch, rate)
            moved = follow.after_update(state.target, state.weights.params)
            return state._replace(target=moved), found

        keys, starts = jax.random.split(self.devices.own_key(key), (updates, 2)), None
        if alpha := self.replay.priority:
            # Drawn for all updates at once, since each draw reads every priority.
            starts = ring.prioritised_starts(
                stored, usable, keys[0, 0], (updates, size), self.window, alpha
            )
        state = state._replace(target=follow.at_start(state.target, state.weights.params))
        state, (metrics, errors) = lax.scan(step, state, (keys, starts))
        # The last step's loss cannot show a NaN that the step itself put into the weights.
        zero_or_nan = 0 * ravel_pytree(state.weights.params)[0].sum()
        means = {name: values.mean() + zero_or_nan for name, values in metrics.items()}
        state = state._replace(target=follow.at_rest(state.target))
        return state, means, ring.with_errors(stored, starts, errors) if starts else None

    def sample(self, weights: Weights, replay: Replay, starts: Starts) -> Sample:
        """The truncations that matter are valued by `weights`."""
        network, sizes = self.network, (self.window, self.observed, self.rows, self.frames)
        steps = ring.runs_from(replay.steps, starts, *sizes)
        if not network.recall:
            return Sample(replay.revalued(steps, starts, lambda final: network(weights, final)[1]))
        carried = sequences.carried_into(replay, starts, self.stride)
        steps, recalled = sequences.recalled(network, weights, replay, starts, steps, carried)
        return Sample(steps, carried, recalled)

    def with_bonus(self, state: LearnerState, steps: Record, progress: Array) -> Record:
        if self.bonus is None:
            return steps
        seen, action = (lax.collapse(x, 0, 2) for x in (steps.observation, steps.action))
        bonus = self._bonus(state.bonus, state.weights, progress, seen, action)
        return steps._replace(reward=steps.reward + bonus.reshape(steps.reward.shape))

    def _bonus(
        self, state: Any, weights: Weights, progress: Array, seen: Array, action: Array
    ) -> Array:
        assert self.bonus is not None
        scale = self.targets.bonus_weight * self.network.support_of(weights).unit
        return scale * self.bonus(state, seen.astype(jnp.float32), action, progress)

    def exploring(self, state: LearnerState, progress: Any) -> Weights:
        """The weights, with the bonus for search and lookahead to add to their rewards."""
        if self.bonus is None:
            return state.weights
        bonus = jax.tree_util.Partial(self._bonus, state.bonus, state.weights, progress)
        return state.weights._replace(bonus=bonus)

    def make_batch(self, weights: Weights, key: Array, sample: Sample, age: Any = 0) -> Batch:
        """Stored steps, `age` environment steps old -> inputs and targets."""
        settings, network, rows, steps = self.targets, self.network, self.rows, sample.steps
        if self.symmetries:
            key, symmetry_key = jax.random.split(key)
            steps = self.symmetries.applied(symmetry_key, steps)
        shown = sample.recalled if network.recall else steps.observation
        real, searched = over_steps(network.represent, weights, shown), steps.value
        spread = partial(sequences.by_position, length=self.sequence)
        overestimated = None
        if network.has_dynamics:
            # Imagined rewards can add up to more than any real return, which is no cause to warn.
            support = network.support_of(weights)
            explored = turns.for_each(steps.explored, searched)
            overestimated = spread(explored & support.outside(searched)).any(0, keepdims=True)
            searched = jnp.clip(searched, *(x * support.limit * support.unit for x in (-1, 1)))

        values, horizon = searched, None
        if settings.bootstrap == "network":
            values = over_steps(network.policy_and_value, weights, real)[1]
        if settings.shorten_every:
            horizon = jnp.maximum(settings.n_step - age // settings.shorten_every, 1)
        inputs = steps._replace(observation=steps.observation[:rows])
        states = jax.tree.map(lambda x: x[:rows], real)
        target = self.own_value_target or partial(lambda_return, lam=settings.td_lambda)
        window = Window(inputs, states, values, target, self.gamma, settings.n_step, horizon)
        bound = BoundNetwork(network, weights)
        wanted = Improved(*self.maker(bound, jax.random.fold_in(key, 2), window))
        learned = steps._replace(observation=steps.observation[: self.sequence])
        steps = spread(inputs._replace(policy=wanted.policy, candidates=wanted.candidates))
        value, discrete = spread(wanted.value), network.actions.num_discrete
        return Batch(
            steps.observation,
            spread(over_steps(network.embedding, weights, real)[1:rows]),
            unroll_targets(key, steps, value, network.actions, self.gamma),
            overestimated=overestimated,
            draws=jax.random.bits(jax.random.fold_in(key, 1), value[1:].shape[:2], jnp.uint32),
            later_moves=later_moves(steps, discrete) if discrete and value.ndim == 2 else None,
            sequences=sequences.of_steps(sample.carried, learned) if network.recall else None,
        )

    def loss(
        self, weights: Weights, batch: Batch, schedule: Any = 1.0
    ) -> tuple[Array, tuple[Metrics, Array]]:
        """Σ weight · term. Also the metrics, and [B] the error of the first value."""
        found = replace(unroll(self.network, weights, batch, self.discount), schedule=schedule)
        support = self.network.support_of(weights)
        own, targets = weights.params.get(AUXILIARY, {}), found.targets
        terms = {f"{term.name}_loss": losses.term_value(term, own, found) for term in self.terms}
        total: Any = sum(term.weight * terms[f"{term.name}_loss"] for term in self.terms)
        clipped = support.outside(jnp.concatenate([targets.value, targets.reward]))
        if batch.overestimated is not None:
            clipped &= ~batch.overestimated
        metrics = {"loss": total, **terms, "clipped_targets": clipped.mean()}
        value = self.network.value_of(weights, found.value_logits[0])
        errors = jnp.abs(value - targets.value[0]) / support.unit
        return total, (metrics | losses.policy_metrics(found), errors)

    def update(
        self, state: LearnerState, batch: Batch, rate: Array
    ) -> tuple[LearnerState, tuple[Metrics, Array]]:
        """One gradient step. Also gives its metrics, and [B] the errors of the values."""
        weights, params = state.weights, state.weights.params
        schedule = rate / self.optimizer.first_rate
        gradients, (metrics, errors) = jax.grad(
            lambda params: self.loss(weights._replace(params=params), batch, schedule), has_aux=True
        )(params)
        gradients, metrics = self.devices.mean((without_frozen(gradients), metrics))
        metrics["grad_norm"] = jnp.linalg.norm(ravel_pytree(gradients)[0])
        changes, moved = self.optimizer.transformation.update(gradients, state.optimizer, params)
        params = jax.tree.map(
            lambda old, change: old + rate * change, params, without_frozen(changes)
        )
        state = state._replace(weights=weights._replace(params=params), optimizer=moved)
        return state, (metrics, errors)
