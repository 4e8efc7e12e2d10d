"""Play with the current weights. Both collectors give the same records."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from muzero.core.types import Env, Position, Task
from muzero.envs.history import History
from muzero.networks.network import Weights
from muzero.training.actors import Actor, Move, Turn
from muzero.training.devices import FIRST_AXIS, SECOND_AXIS, WHOLE, Devices
from muzero.training.replay import Record
from muzero.training.settings import CollectSettings


class Experience(NamedTuple):
    """Every field is [steps, envs, ...]."""

    records: Record
    reached: Array  # the observation after each step, before any reset


class Collector(Protocol):
    resumable: bool
    """Whether `episodes` holds all there is to know about the episodes under way."""

    def start(self, key: Array) -> Any:
        """The first `episodes`: a pytree of [envs, ...]."""

    def collect(
        self, weights: Weights, episodes: Any, key: Array, progress: Any
    ) -> tuple[Any, Experience]: ...
    def close(self) -> None: ...


def _record(position: Position, move: Move, reward: Any, discount: Any, truncated: Any) -> Record:
    return Record(
        observation=position.observation,
        legal=position.legal,
        state=position.state,
        reward=reward,
        discount=discount,
        truncated=truncated,
        next_value=move.value,  # the learner replaces it, for all steps in one batch
        **move._asdict(),
    )


class _Episodes(NamedTuple):
    state: Any
    time: Array
    seed: Array


class JaxCollector:
    """All steps of all environments in one compiled scan."""

    resumable = True

    def __init__(
        self,
        env: Env,
        keeps_states: bool,
        actor: Actor,
        settings: CollectSettings,
        devices: Devices,
    ) -> None:
        self.env, self.actor, self.settings, self.devices = env, actor, settings, devices
        self.keeps_states = keeps_states
        self.lanes = settings.envs // devices.count
        self._start = devices.compile(lambda k: self._fresh(devices.own_key(k)), WHOLE, FIRST_AXIS)
        self._collect = devices.compile(
            self._play, (WHOLE, FIRST_AXIS, WHOLE, WHOLE), (FIRST_AXIS, SECOND_AXIS)
        )

    def start(self, key: Array) -> Any:
        return self._start(key)

    def collect(
        self, weights: Weights, episodes: Any, key: Array, progress: Any
    ) -> tuple[Any, Experience]:
        return self._collect(weights, episodes, key, progress)

    def close(self) -> None:
        """A simulator holds nothing to release."""

    def _fresh(self, key: Array) -> _Episodes:
        keys = jax.random.split(key, self.lanes + 1)
        # A weakly typed start state would have the collector compiled a second time.
        states = jax.tree.map(lambda x: x.astype(x.dtype), jax.vmap(self.env.reset)(keys[1:]))
        seed = jax.random.bits(keys[0], (self.lanes,), jnp.uint32)
        return _Episodes(states, jnp.zeros(self.lanes, jnp.int32), seed)

    def _play(
        self, weights: Weights, episodes: _Episodes, key: Array, progress: Array
    ) -> tuple[_Episodes, Experience]:
        env = self.env

        def observe(states: Any) -> Array:
            return jax.vmap(env.observe)(states).astype(jnp.float32)

        def step(episodes: _Episodes, key: Array) -> tuple[_Episodes, Experience]:
            states, time, seed = episodes
            actor_key, step_key, reset_key = jax.random.split(key, 3)
            positions = Position(states, observe(states), jax.vmap(env.legal)(states))
            move = self.actor(weights, actor_key, Turn(positions, time, seed), progress)
            keys = jax.random.split(step_key, self.lanes)
            reached, reward, discount = jax.vmap(env.step)(states, move.action, keys)
            truncated = time + 1 >= env.max_steps
            episodes = jax.tree.map(
                lambda fresh, kept: jax.vmap(jnp.where)(truncated | (discount == 0), fresh, kept),
                self._fresh(reset_key),
                _Episodes(reached, time + 1, seed),
            )
            kept = positions if self.keeps_states else positions._replace(state=None)
            record = _record(kept, move, reward, discount, truncated)
            return episodes, Experience(record, observe(reached))

        keys = jax.random.split(self.devices.own_key(key), self.settings.steps)
        return lax.scan(step, episodes, keys)


class HostCollector:
    """A Python loop over live environments, with one batched search per step."""

    resumable = False

    def __init__(
        self,
        task: Task,
        history: History,
        actor: Actor,
        settings: CollectSettings,
        devices: Devices,
    ) -> None:
        self.history, self.settings, self.devices = history, settings, devices
        self.live = [task.open() for _ in range(settings.envs)]
        self.turns: list[Turn] = []
        self.seeds = np.random.default_rng(0)

        def act(weights: Weights, key: Array, step: Array, turn: Turn, progress: Array) -> Move:
            return actor(weights, devices.own_key(jax.random.fold_in(key, step)), turn, progress)

        self._act = devices.compile(act, (WHOLE, WHOLE, WHOLE, FIRST_AXIS, WHOLE), FIRST_AXIS)

    def _fresh(self, lane: int) -> Turn:
        seed = int(self.seeds.integers(2**31))
        return Turn(self.live[lane].reset(seed), 0, seed)

    def start(self, key: Array) -> Any:
        self.seeds = np.random.default_rng(np.asarray(key))
        self.turns = [self._fresh(lane) for lane in range(self.settings.envs)]
        return ()

    def collect(
        self, weights: Weights, episodes: Any, key: Array, progress: Any
    ) -> tuple[Any, Experience]:
        steps = [self._step(weights, key, step, progress) for step in range(self.settings.steps)]
        experience = jax.tree.map(lambda *rows: np.stack(rows), *steps)
        return episodes, self.devices.put(experience, SECOND_AXIS)

    def _batch(self, positions: Any) -> Position:
        _, observations, legal, *_ = zip(*map(self.history.recalled, positions), strict=True)
        return Position(None, np.stack(observations), np.stack(legal))

    def _step(self, weights: Weights, key: Array, step: int, progress: Any) -> Experience:
        positions, time, seed = zip(*self.turns, strict=True)
        turn = Turn(self._batch(positions), np.int32(time), np.uint32(seed))
        move = jax.tree.map(np.asarray, self._act(weights, key, np.int32(step), turn, progress))
        outcomes = [e.step(a) for e, a in zip(self.live, move.action, strict=True)]
        for lane, out in enumerate(outcomes):
            self.turns[lane] = (
                self._fresh(lane) if out.over else Turn(out.position, time[lane] + 1, seed[lane])
            )
        reached, reward, discount, truncated = zip(*outcomes, strict=True)
        record = _record(
            turn.position, move, np.float32(reward), np.float32(discount), np.array(truncated)
        )
        return Experience(record, self._batch(reached).observation)

    def close(self) -> None:
        for episode in self.live:
            episode.close()
