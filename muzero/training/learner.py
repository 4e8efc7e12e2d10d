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
from muzero.training.replay import Record, Symmetries
from muzero.training.settings import LearnSettings, TargetSettings
from muzero.training.targets import lambda_returns, unroll_targets

Metrics = dict[str, Array]


class LearnerState(NamedTuple):
    weights: Weights
    optimizer: Any


@dataclass(frozen=True)
class Learner:
    """Pure functions on one device's share of the replay."""

    network: Network
    settings: LearnSettings
    targets: TargetSettings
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
        # As one vector it compiles to a few kernels, rather than a few for every layer.
        return optax.flatten(optax.chain(clip, adamw))

    def init(self, key: Array) -> LearnerState:
        weights = self.network.init(key)
        return LearnerState(weights, self._optimizer.init(weights.params))

    def store(
        self, weights: Weights, replay: Record, written: Array, experience: Experience
    ) -> tuple[Moments, Record]:
        """Add experience to the replay, and its observations to the running moments."""
        next_value = self.network.assess(weights, experience.reached)[1]
        records = experience.records._replace(next_value=next_value)
        seen, average = records.observation, self.devices.mean
        mean = average(seen.mean((0, 1)))
        count = jnp.float32(records.action.size * self.devices.count)
        moments = Moments(count, mean, average(((seen - mean) ** 2).mean((0, 1))))
        return weights.moments.merged(moments), ring.add(replay, written, records)

    def make_batch(self, weights: Weights, key: Array, steps: Record) -> Batch:
        """[window, B] stored steps -> inputs and targets."""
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
        returns = lambda_returns(steps, values, self.gamma, settings.n_step, settings.td_lambda)
        targets = unroll_targets(key, steps, returns)
        return Batch(
            steps.observation[:1], steps.legal[:1], encoded.vector[1 : self.unroll + 1], targets
        )

    def update(
        self, state: LearnerState, batch: Batch, rate: Array
    ) -> tuple[LearnerState, Metrics]:
        """One gradient step."""

        def loss(params: Any) -> tuple[Array, Metrics]:
            weights = state.weights._replace(params=params)
            return unroll_loss(self.network, self.settings, weights, batch)

        params = state.weights.params
        gradients, metrics = self.devices.mean(jax.grad(loss, has_aux=True)(params))
        changes, optimizer = self._optimizer.update(gradients, state.optimizer, params)
        params = jax.tree.map(lambda old, change: old + rate * change, params, changes)
        return LearnerState(state.weights._replace(params=params), optimizer), metrics

    def learn(
        self, state: LearnerState, replay: Record, usable: Array, key: Array, rate: Array
    ) -> tuple[LearnerState, Metrics]:
        """One iteration's gradient steps, and their mean metrics."""
        size = self.settings.batch_size // self.devices.count

        def step(state: LearnerState, keys: Array) -> tuple[LearnerState, Metrics]:
            steps = ring.sample(replay, usable, keys[0], size, self.window, self.observed)
            return self.update(state, self.make_batch(state.weights, keys[1], steps), rate)

        keys = jax.random.split(self.devices.own_key(key), (self.settings.updates, 2))
        state, metrics = lax.scan(step, state, keys)
        # The last step's loss cannot show a NaN that the step itself put into the weights.
        damage = 0 * ravel_pytree(state.weights.params)[0].sum()
        return state, {name: values.mean() + damage for name, values in metrics.items()}
