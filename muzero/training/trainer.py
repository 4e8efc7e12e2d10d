"""One iteration of the one training loop: collect, add to replay, update."""

import math
from collections.abc import Callable
from dataclasses import dataclass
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
from muzero.training.acting.actors import Actor, Phase
from muzero.training.acting.collect import Collector
from muzero.training.acting.episode_stats import EpisodeStats
from muzero.training.acting.reanalyse import reanalyse
from muzero.training.devices import FIRST_AXIS, SECOND_AXIS, WHOLE, fetch
from muzero.training.learner import Learner, LearnerState
from muzero.training.optimizer import schedule
from muzero.training.replay import ring
from muzero.training.replay.ring import Replay
from muzero.training.settings.collect import CollectSettings

_INIT, _START, _COLLECT, _LEARN, _REANALYSE, _EVALUATE = range(6)
Report = dict[str, float]


class TrainState(NamedTuple):
    """All that a run needs in order to go on. Keys follow from the seed and the iteration."""

    iteration: np.ndarray
    planned: np.ndarray  # iterations, when the run began. AlphaGo's stages were cut by it
    learner: LearnerState
    replay: Replay
    episodes: Any
    episode_stats: EpisodeStats


@dataclass
class Trainer:
    task: Task
    policy: SearchPolicy
    actor: Actor
    learner: Learner
    collect: CollectSettings
    seed: int
    steps: int
    make_collector: Callable[[Actor, Learner], Collector]
    reanalyser: Actor | None = None
    """Searches stored positions again, if the targets have a use for that."""
    on_policy: bool = False
    """Learn only from the last iteration's steps."""

    def __post_init__(self) -> None:
        learner, envs = self.learner, self.collect.envs
        self.devices, self.steps_per_iteration = learner.devices, envs * self.collect.steps
        self.iterations = self.steps // self.steps_per_iteration
        self._length, self._range = learner.replay.capacity // envs, checks.ValueRange(learner)
        wanted = math.ceil(learner.replay.reanalyse * self.collect.steps)
        self._reanalysed = min(wanted, self._length) if self.reanalyser else 0
        compile = self.devices.compile
        self._init = compile(learner.init, WHOLE, WHOLE)
        self._shapes = self._init.eval_shape(self._key(_INIT))
        checks.memory(
            learner, self.policy, envs * max(1, self._reanalysed), self.collect.simulations
        )
        self._replay = jax.eval_shape(partial(learner.empty_replay, envs, self.task.max_steps))
        checks.update_memory(learner, self._shapes, self._replay)
        self._restart = compile(learner.starting_from, WHOLE, WHOLE)
        self._count = compile(learner.count, (WHOLE, SECOND_AXIS), WHOLE)
        self._store = compile(learner.store, (WHOLE, SECOND_AXIS) * 2, (WHOLE, SECOND_AXIS), (1,))
        inputs = (WHOLE, SECOND_AXIS, WHOLE, WHOLE, WHOLE)
        self._learn = compile(learner.learn, inputs, (WHOLE, WHOLE, SECOND_AXIS))
        if self.reanalyser:
            renew = partial(reanalyse, self.reanalyser, learner, self._reanalysed)
            self._reanalyse = compile(renew, inputs, SECOND_AXIS, (1,), searches=True)
        self.collector = self.make_collector(self.actor, learner)

    def iterate(self, state: TrainState, span: range | None = None) -> tuple[TrainState, Report]:
        """The next state and its metrics. The replay of `state` is used up.

        Schedules run over the iterations in `span`, which by default are all.
        """
        done, span = int(state.iteration), span or range(self.iterations)
        weights, phase = state.learner.weights, Phase(np.float32((done - span.start) / len(span)))
        episodes, experience = self.collector.collect(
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

        learner, replay, losses = self._update(span, done, learner, replay)
        self._range.check(losses, learner.weights)
        stats = state.episode_stats.after(outcome, self.collector.ended)
        report = {"env_steps": (done + 1) * self.steps_per_iteration, **stats.report(), **losses}
        if moments.errors is not None:
            report["model_reliability"] = float(fetch(moments.errors).reliability)
        after = TrainState(np.array(done + 1), state.planned, learner, replay, episodes, stats)
        return after, report

    def _acting(self, learner: LearnerState, done: int) -> Weights:
        return self.learner.exploring(learner, np.float32(done / self.iterations))

    def _update(
        self, span: range, done: int, state: LearnerState, replay: Replay
    ) -> tuple[LearnerState, Replay, Report]:
        """Reanalyse and take the gradient steps, once the replay holds enough."""
        learner, rows = self.learner, self.collect.steps
        written = (done + 1) * rows
        kept = rows + learner.window - 1 if self.on_policy else written
        oldest = max(span.start * rows, written - min(kept, self._length))
        if written > self._length:
            oldest += learner.frames - 1  # their earlier frames have been overwritten
        oldest += -oldest % learner.stride
        if written - oldest < learner.window or written * self.collect.envs < learner.replay.warmup:
            if done == span[-1]:
                warn("training ends with no update. Raise steps, or lower replay.warmup")
            return state, replay, {}
        progress, usable = (done - span.start) / len(span), np.array([oldest, written], np.int32)
        if self._reanalysed:
            key, phase = self._key(_REANALYSE, done), Phase(np.float32(progress))
            replay = self._reanalyse(self._acting(state, done), replay, usable, key, phase)
        share = schedule(learner.settings, progress)
        clock = np.array([learner.optimizer.first_rate * share, done / self.iterations], np.float32)
        state, metrics, priority = self._learn(
            state, replay, usable, self._key(_LEARN, done), clock
        )
        report = {name: float(value) for name, value in fetch(metrics).items()}
        checks.losses(report, written * self.collect.envs, learner.own_losses)
        replay = replay._replace(steps=replay.steps._replace(priority=priority))
        return state, replay, report | {"learning_rate": learner.settings.learning_rate * share}

    def evaluate(self, weights: Weights, episodes: int) -> np.ndarray:
        """[episodes] Returns without exploration, from the same start states at every call."""
        weights, envs = self.devices.put(weights, WHOLE), self.collect.envs
        returns = np.concatenate(
            [
                self.collector.evaluate(weights, [self.seed, _EVALUATE, i], min(envs, episodes - i))
                for i in range(0, episodes, envs)
            ]
        )
        checks.finite(returns, "reward", self.task)
        return returns

    def initial_params(self, seed: int) -> Any:
        return self._init(self._key(_INIT, seed + 1)).weights.params

    def with_params(self, learner: LearnerState, params: Any) -> LearnerState:
        """The optimiser and the target network start afresh from `params`."""
        weights = learner.weights._replace(params=params)
        return self._restart(weights)._replace(bonus=learner.bonus)

    def taking_over(self, state: TrainState) -> TrainState:
        """From another trainer: its weights, with a new optimiser and new episodes."""
        return state._replace(
            learner=self.with_params(state.learner, state.learner.weights.params),
            episodes=self.collector.start(self._key(_START, int(state.iteration))),
            episode_stats=state.episode_stats.restarted(),
        )

    def close(self) -> None:
        self.collector.close()

    def _key(self, purpose: int, iteration: int = 0) -> Any:
        return np.random.SeedSequence([self.seed, purpose, iteration]).generate_state(2)

    def start(self, initial: Weights | None = None) -> TrainState:
        """`initial` has the network's weights to start from, in place of random ones."""

        def zeros(x: Any) -> Any:
            # NumPy needs no compilation, but cannot hold the keys that a state may have.
            return (np if isinstance(x.dtype, np.dtype) else jnp).zeros(x.shape, x.dtype)

        learner = self._init(self._key(_INIT))
        if initial is not None:
            params, moments = self.devices.put((initial.params, initial.moments), WHOLE)
            moments = moments._replace(errors=learner.weights.moments.errors)
            learner = learner._replace(weights=learner.weights._replace(moments=moments))
            learner = self.with_params(learner, learner.weights.params | params)
        replay = jax.tree.map(zeros, self._replay)
        return TrainState(
            iteration=np.array(0),
            planned=np.array(self.iterations),
            learner=learner,
            replay=self.devices.put(replay, SECOND_AXIS),
            episodes=self.collector.start(self._key(_START)),
            episode_stats=EpisodeStats.empty(self.collect.envs),
        )

    def to_host(self, state: TrainState) -> TrainState:
        learner, replay, episodes = fetch((state.learner, state.replay, state.episodes))
        return state._replace(learner=learner, replay=replay, episodes=episodes)

    def resume(self, saved: TrainState) -> TrainState:
        """Put a state from `to_host` back on the devices."""
        steps, episode_stats, done = saved.replay.steps, saved.episode_stats, int(saved.iteration)
        if done > self.iterations:
            taken = done * self.steps_per_iteration
            raise UserError(f"steps = {self.steps}, but the run has already taken {taken}")
        written = done * self.collect.steps
        if done and not self.collector.resume(self._key(_START), steps, written):
            steps = ring.cut_episodes(steps, written, self.learner.gamma)
            episode_stats = episode_stats.restarted()
        return saved._replace(
            learner=self.devices.put(saved.learner, WHOLE),
            replay=self.devices.put(saved.replay._replace(steps=steps), SECOND_AXIS),
            episodes=self.devices.put(saved.episodes, FIRST_AXIS),
            episode_stats=episode_stats,
        )
