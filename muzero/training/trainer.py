"""One iteration of the one training loop: collect, add to replay, update."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from muzero.errors import UserError, require_memory
from muzero.planners.policy import Policy
from muzero.training import replay as ring
from muzero.training.collect import Collector, Experience, HostCollector, JaxCollector
from muzero.training.devices import FIRST_AXIS, SECOND_AXIS, WHOLE, fetch
from muzero.training.learner import Learner, LearnerState
from muzero.training.replay import Record
from muzero.training.settings import CollectSettings, ReplaySettings
from muzero.types import Task

RECENT_EPISODES = 20
_INIT, _START, _COLLECT, _LEARN = range(4)


class Tally(NamedTuple):
    """Returns of the training episodes, for the first player. NumPy arrays, on the host."""

    running: np.ndarray  # [envs]
    side: np.ndarray  # [envs] +1 where the first player is to move
    recent: np.ndarray  # [RECENT_EPISODES] a ring
    episodes: np.ndarray  # []

    def after(self, records: Record) -> "Tally":
        running, side, recent, episodes = (np.array(x) for x in self)
        for reward, discount, truncated in zip(
            records.reward, records.discount, records.truncated, strict=True
        ):
            running += side * reward
            side *= discount
            for lane in np.flatnonzero(truncated | (discount == 0)):
                recent[episodes % RECENT_EPISODES] = running[lane]
                running[lane], side[lane] = 0, 1
                episodes += 1
        return Tally(running, side, recent, episodes)


class TrainState(NamedTuple):
    """All that a run needs in order to go on. Keys follow from the seed and the iteration."""

    iteration: np.ndarray
    learner: LearnerState
    replay: Record
    actors: Any
    tally: Tally


@dataclass
class Trainer:
    task: Task
    policy: Policy
    learner: Learner
    collect: CollectSettings
    replay: ReplaySettings
    seed: int
    steps: int

    def __post_init__(self) -> None:
        self.devices = self.learner.devices
        self.steps_per_iteration = self.collect.envs * self.collect.steps
        self.iterations = self.steps // self.steps_per_iteration
        self._require_memory()
        parts = (self.policy, self.collect, self.devices)
        self.collector: Collector
        if self.task.simulator is not None:
            self.collector = JaxCollector(self.task.simulator, *parts)
        elif jax.process_count() > 1:
            raise UserError("a run across several processes needs a JAX environment")
        else:
            self.collector = HostCollector(self.task, *parts)
        compiled = self.devices.compile
        self._store = compiled(
            self.learner.store, (WHOLE, SECOND_AXIS, WHOLE, SECOND_AXIS), (WHOLE, SECOND_AXIS), (1,)
        )
        self._learn = compiled(self.learner.learn, (WHOLE, SECOND_AXIS, WHOLE, WHOLE, WHOLE), WHOLE)

    def _key(self, purpose: int, iteration: int = 0) -> Any:
        return np.random.SeedSequence([self.seed, purpose, iteration]).generate_state(2)

    def _empty_replay(self, length: int) -> Record:
        shape, actions = self.task.observation_shape, self.task.num_actions
        return ring.empty_replay(length, self.collect.envs, shape, actions)

    def _require_memory(self) -> None:
        def size(function: Any, *args: Any) -> int:
            leaves = jax.tree.leaves(jax.eval_shape(function, *args))
            return sum(x.size * x.dtype.itemsize for x in leaves)

        record = size(lambda: self._empty_replay(1)) / self.collect.envs
        # Saving a checkpoint holds two more copies.
        require_memory(3 * record * self.replay.capacity, "the replay", "replay.capacity")
        self.policy.require_memory(self.collect.envs)
        network = self.learner.network.settings
        units = 3 * network.width * (1 + 2 * network.blocks) + 2 * network.value_bins
        positions = self.learner.settings.batch_size * self.learner.window
        needed = positions * (record + 8 * units) + 3 * size(self.learner.init, self._key(_INIT))
        require_memory(needed, "an update", "learn.batch_size or the size of the network")

    def start(self) -> TrainState:
        envs, compiled = self.collect.envs, self.devices.compile
        replay = jax.eval_shape(lambda: self._empty_replay(self.replay.capacity // envs))
        replay = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), replay)
        return TrainState(
            iteration=np.array(0),
            learner=compiled(self.learner.init, WHOLE, WHOLE)(self._key(_INIT)),
            replay=self.devices.put(replay, SECOND_AXIS),
            actors=self.collector.start(self._key(_START)),
            tally=Tally(np.zeros(envs), np.ones(envs), np.zeros(RECENT_EPISODES), np.array(0)),
        )

    def to_host(self, state: TrainState) -> TrainState:
        learner, replay, actors = fetch((state.learner, state.replay, state.actors))
        return state._replace(learner=learner, replay=replay, actors=actors)

    def resume(self, saved: TrainState) -> TrainState:
        """Put a state from `to_host` back on the devices."""
        replay, tally, done = saved.replay, saved.tally, int(saved.iteration)
        if not self.collector.resumable:
            self.collector.start(self._key(_START, done))
            replay = ring.cut_episodes(replay, done * self.collect.steps)
            tally = tally._replace(running=np.zeros_like(tally.running))
        return saved._replace(
            learner=self.devices.put(saved.learner, WHOLE),
            replay=self.devices.put(replay, SECOND_AXIS),
            actors=self.devices.put(saved.actors, FIRST_AXIS),
            tally=tally,
        )

    def iterate(self, state: TrainState) -> tuple[TrainState, dict[str, float]]:
        """The next state and its metrics. The replay of `state` is used up."""
        done, learner = int(state.iteration), state.learner
        written = done * self.collect.steps

        key = self._key(_COLLECT, done)
        actors, experience = self.collector.collect(learner.weights, state.actors, key)
        seen = fetch(experience)
        self._check(seen)

        moments, replay = self._store(learner.weights, state.replay, np.int32(written), experience)
        learner = learner._replace(weights=learner.weights._replace(moments=moments))
        written += self.collect.steps

        env_steps = written * self.collect.envs
        losses = {}
        if written >= self.learner.window and env_steps >= self.replay.warmup:
            key, rate = self._key(_LEARN, done), np.float32(self._learning_rate(done))
            learner, metrics = self._learn(learner, replay, np.int32(written), key, rate)
            losses = {name: float(value) for name, value in fetch(metrics).items()}
            if not math.isfinite(losses["loss"]):
                raise UserError(
                    f"the loss became NaN or infinite at step {env_steps:,}. "
                    "Try a lower learn.learning_rate"
                )

        tally = state.tally.after(seen.records)
        report: dict[str, float] = {"env_steps": env_steps, "episodes": int(tally.episodes)}
        if tally.episodes:
            report["return"] = float(tally.recent[: tally.episodes].mean())
        return TrainState(np.array(done + 1), learner, replay, actors, tally), report | losses

    def _learning_rate(self, iteration: int) -> float:
        settings = self.learner.settings
        left = (1 + math.cos(math.pi * iteration / self.iterations)) / 2
        return settings.learning_rate * (settings.final_rate + (1 - settings.final_rate) * left)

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
        if self.task.num_players == 2 and (records.discount > 0).any():
            raise UserError(
                f"{self.task.name} let a player move twice running, "
                "but the learned model assumes that the players alternate"
            )
