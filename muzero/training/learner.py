"""Store experience and take gradient steps on it."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from muzero.networks.moments import Moments
from muzero.networks.network import Network, Weights
from muzero.training import replay as ring
from muzero.training.collect import Experience
from muzero.training.devices import Devices
from muzero.training.loss import Batch, unroll_loss
from muzero.training.replay import Record, Starts, Symmetries
from muzero.training.settings import LearnSettings, ReplaySettings, TargetSettings
from muzero.training.targets import lambda_returns, unroll_targets

Metrics = dict[str, Array]


class LearnerState(NamedTuple):
    weights: Weights
    optimizer: Any


def _muon(weight_decay: float) -> optax.GradientTransformation:
    """Scaled so that AdamW's learning rates suit it."""

    def hidden_layers(params: Any) -> Any:
        matrix = optax.contrib.MuonDimensionNumbers()
        return jax.tree.map(lambda x: matrix if x.ndim == 2 and min(x.shape) > 16 else None, params)

    return optax.contrib.muon(
        1.0,
        ns_steps=4,
        weight_decay=weight_decay,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=hidden_layers,
    )


@dataclass(frozen=True)
class Learner:
    """Pure functions on one device's share of the replay."""

    network: Network
    settings: LearnSettings
    targets: TargetSettings
    replay: ReplaySettings
    gamma: float
    devices: Devices
    symmetries: Symmetries | None = None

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

    def rate(self, progress: float) -> float:
        first, share = self.settings.learning_rate, self.settings.final_rate
        return first * (share + (1 - share) * (1 + math.cos(math.pi * progress)) / 2)

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        # The rate is applied in `update`, so that the length of a run is no part of the program.
        adamw = optax.adamw(1.0, weight_decay=self.settings.weight_decay)
        clip = optax.clip_by_global_norm(self.settings.max_grad_norm)
        if self.settings.optimizer == "muon":
            return optax.chain(clip, _muon(self.settings.weight_decay))
        # As one vector it compiles to a few kernels, rather than a few for every layer.
        return optax.flatten(optax.chain(clip, adamw))

    def init(self, key: Array) -> LearnerState:
        weights = self.network.init(key)
        return LearnerState(weights, self._optimizer.init(weights.params))

    def store(
        self, weights: Weights, replay: Record, written: Array, experience: Experience
    ) -> tuple[Moments, Record]:
        """Add experience to the replay, and its observations to the running moments."""
        # Only a truncated step needs the value of what it reached, and most iterations have none.
        next_value = lax.cond(
            (experience.records.truncated & (experience.records.discount != 0)).any(),
            lambda: self.network.assess(weights, experience.reached)[1],
            lambda: jnp.zeros(experience.records.reward.shape),
        )
        records = experience.records._replace(next_value=next_value)
        seen, average = records.observation, self.devices.mean
        mean = average(seen.mean((0, 1)))
        count = jnp.float32(records.reward.size * self.devices.count)
        moments = Moments(count, mean, average(((seen - mean) ** 2).mean((0, 1))))
        return weights.moments.merged(moments), ring.add(replay, written, records)

    def make_batch(self, weights: Weights, key: Array, steps: Record, age: Any = 0) -> Batch:
        """[window, B] stored steps, `age` environment steps old -> inputs and targets."""
        settings = self.targets
        if self.symmetries:
            key, symmetry_key = jax.random.split(key)
            steps = self.symmetries.applied(symmetry_key, steps)
        encoded, values = self.network.represent(weights, steps.observation), steps.value
        if settings.bootstrap == "network":
            values = self.network.evaluate(weights, encoded)[1]
        elif self.network.has_dynamics:
            # Imagined rewards can add up to more than any real return, which is no cause to warn.
            values = jnp.clip(values, -self.network.support.limit, self.network.support.limit)
        n, horizon = settings.n_step, None
        if settings.shorten_every:
            horizon = jnp.maximum(n - age // settings.shorten_every, 1)
        returns = lambda_returns(steps, values, self.gamma, n, settings.td_lambda, horizon)
        targets = unroll_targets(key, steps, returns, self.network.actions)
        inflated = (steps.explored & self.network.support.outside(steps.value)).any(
            0, keepdims=True
        )
        return Batch(
            steps.observation[: self.unroll + 1],
            steps.legal[:1],
            encoded.vector[1 : self.unroll + 1],
            targets,
            inflated=inflated if self.network.has_dynamics else None,
        )

    def update(
        self, state: LearnerState, batch: Batch, rate: Array
    ) -> tuple[LearnerState, tuple[Metrics, Array]]:
        """One gradient step. Also gives its metrics, and [B] the errors of the values."""

        def loss(params: Any) -> tuple[Array, Any]:
            weights = state.weights._replace(params=params)
            return unroll_loss(self.network, self.settings, weights, batch)

        params = state.weights.params
        gradients, (metrics, errors) = jax.grad(loss, has_aux=True)(params)
        gradients, metrics = self.devices.mean((gradients, metrics))
        changes, optimizer = self._optimizer.update(gradients, state.optimizer, params)
        params = jax.tree.map(lambda old, change: old + rate * change, params, changes)
        return LearnerState(state.weights._replace(params=params), optimizer), (metrics, errors)

    def learn(
        self, state: LearnerState, replay: Record, usable: Array, key: Array, rate: Array
    ) -> tuple[LearnerState, Metrics, Array | None]:
        """One iteration's gradient steps, their mean metrics, and the replay's new priorities."""
        updates, size = self.settings.updates, self.settings.batch_size // self.devices.count
        envs = replay.reward.shape[1] * self.devices.count

        def step(
            state: LearnerState, given: tuple[Array, Starts | None]
        ) -> tuple[LearnerState, Any]:
            keys, starts = given
            starts = starts or ring.uniform_starts(replay, usable, keys[0], size, self.window)
            steps = ring.runs_from(replay, starts, self.window, self.observed)
            batch = self.make_batch(state.weights, keys[1], steps, (usable[1] - starts.row) * envs)
            if starts.chance is not None:
                weight = starts.chance**-self.replay.priority_correction
                batch = batch._replace(weight=weight / weight.mean())
            return self.update(state, batch, rate)

        keys, starts = jax.random.split(self.devices.own_key(key), (updates, 2)), None
        if alpha := self.replay.priority:
            # Drawn for all updates at once, since each draw reads every priority.
            starts = ring.prioritised_starts(
                replay, usable, keys[0, 0], (updates, size), self.window, alpha
            )
        state, (metrics, errors) = lax.scan(step, state, (keys, starts))
        # The last step's loss cannot show a NaN that the step itself put into the weights.
        damage = 0 * ravel_pytree(state.weights.params)[0].sum()
        means = {name: values.mean() + damage for name, values in metrics.items()}
        return state, means, ring.with_errors(replay, starts, errors) if starts else None
