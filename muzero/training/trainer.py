"""One iteration of the one training loop: collect, add to replay, update."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from muzero.core.actions import Box
from muzero.core.errors import UserError, require_memory
from muzero.core.progress import warn
from muzero.core.types import Task
from muzero.envs.board import BoardGame
from muzero.planners.policy import Policy
from muzero.training import replay as ring
from muzero.training.collect import Collector, Experience, HostCollector, JaxCollector
from muzero.training.devices import FIRST_AXIS, SECOND_AXIS, WHOLE, fetch
from muzero.training.learner import LearnerState
from muzero.training.reanalyse import reanalyse
from muzero.training.replay import Record
from muzero.training.settings import CollectSettings
from muzero.training.stage import Stage
from muzero.training.tally import Tally

_INIT, _START, _COLLECT, _LEARN, _REANALYSE = range(5)


class TrainState(NamedTuple):
    """All that a run needs in order to go on. Keys follow from the seed and the iteration."""

    iteration: np.ndarray
    learner: LearnerState
    replay: Record
    episodes: Any
    tally: Tally


class _Compiled(NamedTuple):
    stage: Stage
    iterations: range
    collector: Collector
    learn: Any
    reanalyse: Any


@dataclass
class Trainer:
    task: Task
    policy: Policy
    stages: list[Stage]
    collect: CollectSettings
    seed: int
    steps: int

    def __post_init__(self) -> None:
        self.learner = self.stages[0].learner
        self.devices, self.replay = self.learner.devices, self.learner.replay
        self._step = self._blank_step()
        self.steps_per_iteration = self.collect.envs * self.collect.steps
        self.iterations = self.steps // self.steps_per_iteration
        self._init = self.devices.compile(self.learner.init, WHOLE, WHOLE)
        self._require_memory()
        ends = [round(x) for x in np.cumsum([0] + [s.share * self.iterations for s in self.stages])]
        self._compiled = list(map(self._compile, self.stages, map(range, ends, ends[1:])))
        self._store = self.devices.compile(
            self.learner.store, (WHOLE, SECOND_AXIS, WHOLE, SECOND_AXIS), (WHOLE, SECOND_AXIS), (1,)
        )

    def _compile(self, stage: Stage, iterations: range) -> _Compiled:
        parts = (stage.actor, self.collect, self.devices)
        history, keeps_states = self.policy.history, self._step.state is not None
        collector: Collector
        if self.task.simulator is not None:
            collector = JaxCollector(history.wrap(self.task.simulator), keeps_states, *parts)
        elif jax.process_count() > 1:
            raise UserError("a run across several processes needs a JAX environment")
        else:
            collector = HostCollector(self.task, history, *parts)
        inputs = (WHOLE, SECOND_AXIS, WHOLE, WHOLE, WHOLE)
        learn = self.devices.compile(stage.learner.learn, inputs, (WHOLE, WHOLE, SECOND_AXIS))
        renew = None
        if rows := self._reanalysed_rows:
            function = partial(reanalyse, stage.actor, stage.learner, rows)
            renew = self.devices.compile(function, inputs, SECOND_AXIS, (1,))
        return _Compiled(stage, iterations, collector, learn, renew)

    @property
    def _reanalysed_rows(self) -> int:
        wanted = math.ceil(self.replay.reanalyse * self.collect.steps)
        return min(wanted, self.replay.capacity // self.collect.envs)

    def close(self) -> None:
        for compiled in self._compiled:
            compiled.collector.close()

    def _key(self, purpose: int, iteration: int = 0) -> Any:
        return np.random.SeedSequence([self.seed, purpose, iteration]).generate_state(2)

    def _blank_step(self) -> Record:
        policy = self.policy
        whole = self.task.image or isinstance(self.task.simulator, BoardGame)
        whole = whole and not isinstance(policy.history.actions, Box)
        observation = jax.ShapeDtypeStruct(
            policy.network.observation_shape, np.uint8 if whole else np.float32
        )
        step = ring.blank_step(
            observation, self.task.actions, policy.sampling.count if policy.sampling else 0
        )
        if self.replay.reanalyse and policy.simulator is not None:
            step = step._replace(state=jax.eval_shape(policy.simulator.reset, jax.random.key(0)))
        return step._replace(priority=step.reward if self.replay.priority else None)

    def _require_memory(self) -> None:
        def size(shapes: Any) -> int:
            return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))

        record = size(self._step)
        # Saving a checkpoint holds two more copies.
        require_memory(3 * record * self.replay.capacity, "the replay", "replay.capacity")
        self.policy.require_memory(self.collect.envs * max(1, self._reanalysed_rows))
        network = self.learner.network.settings
        units = 3 * network.width * (1 + 2 * network.blocks) + 2 * network.value_bins
        positions = self.learner.settings.batch_size * self.learner.observed
        needed = positions * (record + 8 * units) + 3 * size(
            jax.eval_shape(self._init, self._key(_INIT))
        )
        require_memory(needed, "an update", "learn.batch_size or the size of the network")

    def _replay_shapes(self) -> Record:
        length, envs = self.replay.capacity // self.collect.envs, self.collect.envs
        return jax.eval_shape(lambda: ring.empty_replay(length, envs, self._step))

    def start(self) -> TrainState:
        def zeros(x: Any) -> Any:
            # NumPy needs no compilation, but cannot hold the keys that a state may have.
            return (np if isinstance(x.dtype, np.dtype) else jnp).zeros(x.shape, x.dtype)

        return TrainState(
            iteration=np.array(0),
            learner=self._init(self._key(_INIT)),
            replay=self.devices.put(jax.tree.map(zeros, self._replay_shapes()), SECOND_AXIS),
            episodes=self._compiled[0].collector.start(self._key(_START)),
            tally=Tally.empty(self.collect.envs),
        )

    def to_host(self, state: TrainState) -> TrainState:
        learner, replay, episodes = fetch((state.learner, state.replay, state.episodes))
        return state._replace(learner=learner, replay=replay, episodes=episodes)

    def resume(self, saved: TrainState) -> TrainState:
        """Put a state from `to_host` back on the devices."""
        replay, tally, done = saved.replay, saved.tally, int(saved.iteration)
        # An older checkpoint holds boards and images as floats.
        replay = replay._replace(
            observation=replay.observation.astype(self._step.observation.dtype)
        )
        if not (collector := self._compiled[0].collector).resumable:
            collector.start(self._key(_START, done))
            replay, tally = ring.cut_episodes(replay, done * self.collect.steps), tally.restarted()
        return saved._replace(
            learner=self.devices.put(saved.learner, WHOLE),
            replay=self.devices.put(replay, SECOND_AXIS),
            episodes=self.devices.put(saved.episodes, FIRST_AXIS),
            tally=tally,
        )

    def iterate(self, state: TrainState) -> tuple[TrainState, dict[str, float]]:
        """The next state and its metrics. The replay of `state` is used up."""
        done, (_, learner, replay, episodes, tally) = int(state.iteration), state
        stage, span, collector, learn, renew = next(
            c for c in self._compiled if done in c.iterations
        )
        if done and done == span.start:
            learner = self._init(self._key(_INIT))._replace(weights=learner.weights)
            episodes, tally = collector.start(self._key(_START, done)), tally.restarted()
        progress, rows = (done - span.start) / len(span), self.collect.steps

        key = self._key(_COLLECT, done)
        episodes, experience = collector.collect(
            learner.weights, episodes, key, np.float32(progress)
        )
        seen = fetch(experience)
        self._check(seen)

        moments, replay = self._store(learner.weights, replay, np.int32(done * rows), experience)
        learner = learner._replace(weights=learner.weights._replace(moments=moments))

        written, losses = (done + 1) * rows, {}
        env_steps, window = written * self.collect.envs, stage.learner.window
        kept_rows = rows + window - 1 if stage.on_policy else written
        oldest = max(span.start * rows, written - min(kept_rows, len(replay.reward)))
        if written - oldest >= window and env_steps >= self.replay.warmup:
            rate = np.float32(stage.learner.rate(progress))
            usable = np.array([oldest, written], np.int32)
            if renew:
                key = self._key(_REANALYSE, done)
                replay = renew(learner.weights, replay, usable, key, np.float32(progress))
            learner, metrics, priority = learn(
                learner, replay, usable, self._key(_LEARN, done), rate
            )
            replay = replay._replace(priority=priority)
            losses = {name: float(value) for name, value in fetch(metrics).items()}
            if not math.isfinite(losses["loss"]):
                raise UserError(
                    f"the loss became NaN or infinite at step {env_steps:,}. "
                    "Try a lower learn.learning_rate"
                )
        elif done == span[-1]:
            warn("this stage of training ends with no update. Raise steps, or lower replay.warmup")
        learner = learner._replace(weights=stage.keep(learner.weights, progress))

        tally = tally.after(seen.records)
        report = {"env_steps": env_steps, **tally.report(), **losses}
        return TrainState(np.array(done + 1), learner, replay, episodes, tally), report

    def _check(self, seen: Experience) -> None:
        records = seen.records
        for name, values in (
            ("observation", records.observation),
            ("observation", seen.reached),
            ("reward", records.reward),
            ("discount", records.discount),
        ):
            if not np.isfinite(values).all():
                raise UserError(f"{self.task.name} returned a NaN or infinite {name}")
        learned = self.learner.network.has_dynamics
        if learned and self.task.num_players == 2 and (records.discount > 0).any():
            raise UserError(
                f"{self.task.name} let a player move twice running, but the learned model assumes "
                "that the players alternate. Set model=simulator"
            )
