"""One iteration of the one training loop: collect, add to replay, update."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from muzero.core.errors import UserError
from muzero.core.progress import warn
from muzero.core.types import Task
from muzero.networks.network import Weights
from muzero.planners.policy import SearchPolicy
from muzero.training import checks
from muzero.training.acting.actors import Phase, Turn
from muzero.training.acting.collect import Collector
from muzero.training.acting.episode_stats import EpisodeStats
from muzero.training.acting.reanalyse import reanalyse
from muzero.training.devices import FIRST_AXIS, SECOND_AXIS, WHOLE, Devices, fetch
from muzero.training.learner import LearnerState
from muzero.training.optimizer import schedule
from muzero.training.replay import ring
from muzero.training.replay.final_observations import FinalObservations
from muzero.training.replay.ring import Experience, Replay
from muzero.training.settings import CollectSettings
from muzero.training.stage import Stage, spans

_INIT, _START, _COLLECT, _LEARN, _REANALYSE, _EVALUATE = range(6)
Report = dict[str, float]


class TrainState(NamedTuple):
    """All that a run needs in order to go on. Keys follow from the seed and the iteration."""

    iteration: np.ndarray
    planned: np.ndarray  # iterations, when the run began. The stages were cut by it
    learner: LearnerState
    replay: Replay
    episodes: Any
    episode_stats: EpisodeStats


class _Compiled(NamedTuple):
    stage: Stage
    collector: Collector
    learn: Any
    reanalyse: Any


@dataclass
class Trainer:
    task: Task
    policy: SearchPolicy
    stages: list[Stage]
    collect: CollectSettings
    seed: int
    steps: int
    make_collector: Callable[[Stage], Collector]

    def __post_init__(self) -> None:
        self.learner = self.stages[0].learner
        self.devices, self.replay = self.learner.devices, self.learner.replay
        self.steps_per_iteration = self.collect.envs * self.collect.steps
        self.iterations = self.steps // self.steps_per_iteration
        self._length = self.replay.capacity // self.collect.envs
        self._range = checks.ValueRange(self.learner)
        self._warmup, self._reanalysed = self.replay.warmup, 0
        if self.stages[0].reanalyser:
            wanted = math.ceil(self.replay.reanalyse * self.collect.steps)
            self._reanalysed = min(wanted, self._length)
        self._init = self.devices.compile(self.learner.init, WHOLE, WHOLE)
        self._restart = self.devices.compile(self.learner.starting_from, WHOLE, WHOLE)
        self._count = self.devices.compile(self.learner.count, (WHOLE, SECOND_AXIS), WHOLE)
        self._shapes = self._init.eval_shape(self._key(_INIT))
        roots = self.collect.envs * max(1, self._reanalysed)
        checks.memory(self.learner, self.policy, roots, self.collect.simulations)
        checks.update_memory(self.learner, self._shapes, jax.eval_shape(self._empty_replay))
        self._compiled = list(map(self._compile, self.stages))
        self._store = self.devices.compile(
            self.learner.store, (WHOLE, SECOND_AXIS, WHOLE, SECOND_AXIS), (WHOLE, SECOND_AXIS), (1,)
        )

    def trace(self) -> None:
        """Go through all that an iteration does, on shapes alone."""
        key, weights, replay = (
            self._key(_INIT),
            self._shapes.weights,
            jax.eval_shape(self._empty_replay),
        )
        usable, clock = np.zeros(2, np.int32), np.zeros(2, np.float32)

        def act_and_store(stage: Stage, weights: Weights, key: Any, replay: Replay) -> None:
            turn = Turn(self.policy.blank_position(), jnp.zeros(1, int), jnp.zeros(1, jnp.uint32))
            stage.actor(weights, key, turn, Phase(jnp.zeros(()), jnp.ones((), bool)))
            seen = jnp.zeros((1, self.collect.envs, *self.learner.network.inputs.shape))
            steps = ring.empty_steps(1, self.collect.envs, self.learner.step)
            alone = replace(stage.learner, devices=Devices())
            alone.store(
                weights, replay, jnp.int32(0), Experience(steps._replace(observation=seen), seen)
            )

        for stage, _, learn, _ in self._compiled:
            schedule(stage.learner.settings, 0)
            jax.eval_shape(partial(act_and_store, stage), weights, key, replay)
            learn.eval_shape(self._shapes, replay, usable, key, clock)

    def iterate(self, state: TrainState) -> tuple[TrainState, Report]:
        """The next state and its metrics. The replay of `state` is used up."""
        done = int(state.iteration)
        compiled, span = self._stage_at(state)
        if done and done == span.start:
            state = self._new_stage(state, compiled.collector)
        progress = (done - span.start) / len(span)

        weights, phase = state.learner.weights, Phase(np.float32(progress))
        episodes, experience = compiled.collector.collect(
            self._acting(state.learner, done), state.episodes, self._key(_COLLECT, done), phase
        )
        outcome = fetch(checks.outcome_of(experience))
        checks.experience(outcome, self.task, self.learner.network)
        self._range.note(outcome)

        written = np.int32(done * self.collect.steps)
        moments, replay = self._store(weights, state.replay, written, experience)
        learner = state.learner._replace(weights=weights._replace(moments=moments))
        if self.learner.bonus:
            learner = learner._replace(bonus=self._count(learner.bonus, experience))

        learner, replay, losses = self._update(compiled, span, done, learner, replay)
        self._range.check(losses, learner.weights)
        learner = learner._replace(weights=compiled.stage.keep(learner.weights, progress))

        episode_stats = state.episode_stats.after(outcome)
        report = {
            "env_steps": (done + 1) * self.steps_per_iteration,
            **episode_stats.report(),
            **losses,
        }
        return TrainState(
            np.array(done + 1), state.planned, learner, replay, episodes, episode_stats
        ), report

    def _acting(self, learner: LearnerState, done: int) -> Weights:
        return self.learner.exploring(learner, np.float32(done / self.iterations))

    def _update(
        self, compiled: _Compiled, span: range, done: int, learner: LearnerState, replay: Replay
    ) -> tuple[LearnerState, Replay, Report]:
        """Reanalyse and take the gradient steps, once the replay holds enough."""
        stage, rows = compiled.stage, self.collect.steps
        written, window = (done + 1) * rows, stage.learner.window
        kept = rows + window - 1 if stage.on_policy else written
        oldest = max(span.start * rows, written - min(kept, self._length))
        if written > self._length:
            oldest += stage.learner.frames - 1  # their earlier frames have been overwritten
        if written - oldest < window or written * self.collect.envs < self._warmup:
            if done == span[-1]:
                warn("a stage of training ends with no update. Raise steps, or lower replay.warmup")
            return learner, replay, {}
        progress, usable = (done - span.start) / len(span), np.array([oldest, written], np.int32)
        if compiled.reanalyse:
            key, phase = self._key(_REANALYSE, done), Phase(np.float32(progress))
            steps = compiled.reanalyse(
                self._acting(learner, done), replay.steps, usable, key, phase
            )
            replay = replay._replace(steps=steps)
        share = schedule(stage.learner.settings, progress)
        clock = np.array(
            [stage.learner.optimizer.first_rate * share, done / self.iterations], np.float32
        )
        learner, metrics, priority = compiled.learn(
            learner, replay, usable, self._key(_LEARN, done), clock
        )
        report = {name: float(value) for name, value in fetch(metrics).items()}
        checks.losses(report, written * self.collect.envs, stage.learner.own_losses)
        replay = replay._replace(steps=replay.steps._replace(priority=priority))
        return (
            learner,
            replay,
            report | {"learning_rate": stage.learner.settings.learning_rate * share},
        )

    def evaluate(self, weights: Weights, episodes: int) -> np.ndarray:
        """[episodes] Returns without exploration, from the same start states at every call."""
        collector, envs = self._compiled[-1].collector, self.collect.envs
        weights = self.devices.put(weights, WHOLE)
        returns = np.concatenate(
            [
                collector.evaluate(weights, [self.seed, _EVALUATE, i], min(envs, episodes - i))
                for i in range(0, episodes, envs)
            ]
        )
        checks.finite(returns, "reward", self.task)
        return returns

    def _stage_at(self, state: TrainState) -> tuple[_Compiled, range]:
        cuts = spans(self.stages, int(state.planned), self.iterations)
        done = int(state.iteration)
        return next(pair for pair in zip(self._compiled, cuts, strict=True) if done in pair[1])

    def initial_params(self, seed: int) -> Any:
        return self._init(self._key(_INIT, seed + 1)).weights.params

    def with_params(self, learner: LearnerState, params: Any) -> LearnerState:
        """The optimiser and the target network start afresh from `params`."""
        weights = learner.weights._replace(params=params)
        return self._restart(weights)._replace(bonus=learner.bonus)

    def _new_stage(self, state: TrainState, collector: Collector) -> TrainState:
        return state._replace(
            learner=self.with_params(state.learner, state.learner.weights.params),
            episodes=collector.start(self._key(_START, int(state.iteration))),
            episode_stats=state.episode_stats.restarted(),
        )

    def _compile(self, stage: Stage) -> _Compiled:
        inputs = (WHOLE, SECOND_AXIS, WHOLE, WHOLE, WHOLE)
        learn = self.devices.compile(stage.learner.learn, inputs, (WHOLE, WHOLE, SECOND_AXIS))
        renew = None
        if stage.reanalyser and self._reanalysed:
            function = partial(reanalyse, stage.reanalyser, stage.learner, self._reanalysed)
            renew = self.devices.compile(function, inputs, SECOND_AXIS, (1,), searches=True)
        return _Compiled(stage, self.make_collector(stage), learn, renew)

    def close(self) -> None:
        for compiled in self._compiled:
            compiled.collector.close()

    def _key(self, purpose: int, iteration: int = 0) -> Any:
        return np.random.SeedSequence([self.seed, purpose, iteration]).generate_state(2)

    def _empty_replay(self) -> Replay:
        steps = ring.empty_steps(self._length, self.collect.envs, self.learner.step)
        if self.learner.targets.bootstrap != "network":
            return Replay(steps)
        return Replay(
            steps,
            FinalObservations.empty(steps.observation, self.task.max_steps, self.learner.frames),
        )

    def start(self, initial: Weights | None = None) -> TrainState:
        """`initial` has the network's weights to start from, in place of random ones."""

        def zeros(x: Any) -> Any:
            # NumPy needs no compilation, but cannot hold the keys that a state may have.
            return (np if isinstance(x.dtype, np.dtype) else jnp).zeros(x.shape, x.dtype)

        learner = self._init(self._key(_INIT))
        if initial is not None:
            params, moments = self.devices.put((initial.params, initial.moments), WHOLE)
            learner = learner._replace(weights=learner.weights._replace(moments=moments))
            learner = self.with_params(learner, learner.weights.params | params)
        replay = jax.tree.map(zeros, jax.eval_shape(self._empty_replay))
        return TrainState(
            iteration=np.array(0),
            planned=np.array(self.iterations),
            learner=learner,
            replay=self.devices.put(replay, SECOND_AXIS),
            episodes=self._compiled[0].collector.start(self._key(_START)),
            episode_stats=EpisodeStats.empty(self.collect.envs),
        )

    def to_host(self, state: TrainState) -> TrainState:
        learner, replay, episodes = fetch((state.learner, state.replay, state.episodes))
        return state._replace(learner=learner, replay=replay, episodes=episodes)

    def resume(self, saved: TrainState) -> TrainState:
        """Put a state from `to_host` back on the devices."""
        steps, episode_stats, done = saved.replay.steps, saved.episode_stats, int(saved.iteration)
        last = spans(self.stages, int(saved.planned), self.iterations)[-1]
        if done > self.iterations or not last:
            taken, least = (n * self.steps_per_iteration for n in (done, last.start))
            reason = (
                f"taken {taken}" if done > self.iterations else f"set its last stage at {least}"
            )
            raise UserError(f"steps = {self.steps}, but the run has already {reason}")
        written = done * self.collect.steps
        if done and not self._compiled[0].collector.resume(self._key(_START), steps, written):
            steps = ring.cut_episodes(steps, written, self.learner.gamma)
            episode_stats = episode_stats.restarted()
        return saved._replace(
            learner=self.devices.put(saved.learner, WHOLE),
            replay=self.devices.put(saved.replay._replace(steps=steps), SECOND_AXIS),
            episodes=self.devices.put(saved.episodes, FIRST_AXIS),
            episode_stats=episode_stats,
        )
