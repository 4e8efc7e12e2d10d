"""Play with the current weights. Both collectors give the same records."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from muzero.networks.network import Weights
from muzero.planners.policy import Policy
from muzero.search.loop import Result
from muzero.training.devices import FIRST_AXIS, SECOND_AXIS, WHOLE, Devices
from muzero.training.replay import Record
from muzero.training.settings import CollectSettings
from muzero.types import Env, Position, Task


class Experience(NamedTuple):
    """Every field is [steps, envs, ...]."""

    records: Record
    reached: Array  # the observation after each step, before any reset


class Collector(Protocol):
    resumable: bool
    """Whether `actors` holds all there is to know about the episodes under way."""

    def start(self, key: Array) -> Any:
        """The first `actors`: a pytree of [envs, ...]."""

    def collect(self, weights: Weights, actors: Any, key: Array) -> tuple[Any, Experience]: ...
    def close(self) -> None: ...


def _record(observation: Any, found: Result, reward: Any, discount: Any, truncated: Any) -> Record:
    # The learner fills in `next_value`, for all steps in one batch.
    value = found.value
    return Record(observation, found.action, reward, discount, truncated, found.weights, value, value)


class JaxCollector:
    """All steps of all environments in one compiled scan."""

    resumable = True

    def __init__(
        self, env: Env, policy: Policy, settings: CollectSettings, devices: Devices
    ) -> None:
        self.env, self.policy, self.settings, self.devices = env, policy, settings, devices
        self.lanes = settings.envs // devices.count
        self._start = devices.compile(self._first_actors, WHOLE, FIRST_AXIS)
        self._collect = devices.compile(
            self._play, (WHOLE, FIRST_AXIS, WHOLE), (FIRST_AXIS, SECOND_AXIS)
        )

    def start(self, key: Array) -> Any:
        return self._start(key)

    def collect(self, weights: Weights, actors: Any, key: Array) -> tuple[Any, Experience]:
        return self._collect(weights, actors, key)

    def close(self) -> None:
        """A simulator holds nothing to release."""

    def _reset(self, key: Array) -> Any:
        states = jax.vmap(self.env.reset)(jax.random.split(key, self.lanes))
        # A weakly typed start state would have the collector compiled a second time.
        return jax.tree.map(lambda x: x.astype(x.dtype), states)

    def _first_actors(self, key: Array) -> Any:
        return self._reset(self.devices.own_key(key)), jnp.zeros(self.lanes, jnp.int32)

    def _play(self, weights: Weights, actors: Any, key: Array) -> tuple[Any, Experience]:
        env = self.env

        def observe(states: Any) -> Array:
            return jax.vmap(env.observe)(states).astype(jnp.float32)

        def step(actors: Any, key: Array) -> tuple[Any, Experience]:
            states, time = actors
            search_key, step_key, reset_key = jax.random.split(key, 3)
            positions = Position(states, observe(states), jax.vmap(env.legal)(states))
            found, _ = self.policy.search(weights, search_key, positions)
            keys = jax.random.split(step_key, self.lanes)
            reached, reward, discount = jax.vmap(env.step)(states, found.action, keys)
            truncated = time + 1 >= env.max_steps
            over = truncated | (discount == 0)
            states = jax.tree.map(
                lambda fresh, kept: jax.vmap(jnp.where)(over, fresh, kept),
                self._reset(reset_key),
                reached,
            )
            record = _record(positions.observation, found, reward, discount, truncated)
            return (states, jnp.where(over, 0, time + 1)), Experience(record, observe(reached))

        keys = jax.random.split(self.devices.own_key(key), self.settings.steps)
        return lax.scan(step, actors, keys)


class HostCollector:
    """A Python loop over live environments, with one batched search per step."""

    resumable = False

    def __init__(
        self, task: Task, policy: Policy, settings: CollectSettings, devices: Devices
    ) -> None:
        self.settings, self.devices = settings, devices
        self.episodes = [task.open() for _ in range(settings.envs)]
        self.positions: list[Position] = []
        self.seeds = np.random.default_rng(0)

        def search(weights: Weights, key: Array, step: Array, positions: Position) -> Result:
            step_key = devices.own_key(jax.random.fold_in(key, step))
            return policy.search(weights, step_key, positions)[0]

        self._search = devices.compile(search, (WHOLE, WHOLE, WHOLE, FIRST_AXIS), FIRST_AXIS)

    def _seed(self) -> int:
        return int(self.seeds.integers(2**31))

    def start(self, key: Array) -> Any:
        self.seeds = np.random.default_rng(np.asarray(key))
        self.positions = [episode.reset(self._seed()) for episode in self.episodes]
        return ()

    def collect(self, weights: Weights, actors: Any, key: Array) -> tuple[Any, Experience]:
        steps = [self._step(weights, key, step) for step in range(self.settings.steps)]
        experience = jax.tree.map(lambda *rows: np.stack(rows), *steps)
        return actors, self.devices.put(experience, SECOND_AXIS)

    def _step(self, weights: Weights, key: Array, step: int) -> Experience:
        observation = np.stack([position.observation for position in self.positions])
        legal = np.stack([position.legal for position in self.positions])
        found = self._search(weights, key, np.int32(step), Position(None, observation, legal))
        found = Result(*map(np.asarray, found))
        outcomes = [e.step(int(a)) for e, a in zip(self.episodes, found.action, strict=True)]
        self.positions = [
            episode.reset(self._seed()) if out.truncated or out.discount == 0 else out.position
            for episode, out in zip(self.episodes, outcomes, strict=True)
        ]
        reached, reward, discount, truncated = zip(*outcomes, strict=True)
        record = _record(
            observation, found, np.float32(reward), np.float32(discount), np.array(truncated)
        )
        return Experience(record, np.stack([position.observation for position in reached]))

    def close(self) -> None:
        for episode in self.episodes:
            episode.close()
