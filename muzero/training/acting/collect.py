"""Play with the current weights, in a simulator."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from muzero.core.env import Env, paid
from muzero.core.types import Position
from muzero.networks.network import AUXILIARY, Network, Weights
from muzero.training.acting.actors import EVALUATION, Actor, Move, Phase, Turn
from muzero.training.acting.episode_stats import Ended
from muzero.training.acting.parts import Seats, Starts
from muzero.training.devices import FIRST_AXIS, SECOND_AXIS, WHOLE, Devices, fetch
from muzero.training.replay.ring import Experience, Record
from muzero.training.settings.collect import CollectSettings

_SHARED_STEPS = 16


class Collector(Protocol):
    ended: Ended | None = None
    """The episodes that the last `collect` finished, unless its steps show that."""

    def start(self, key: Array) -> Any:
        """The first `episodes`: a pytree of [envs, ...]."""

    def resume(self, key: Array, steps: Record, written: int) -> bool:
        """Go on after a `start` with this key and `written` stored steps.

        False if the episodes under way could not be restored, so that new ones have begun.
        """

    def collect(
        self, weights: Weights, episodes: Any, key: Array, phase: Phase
    ) -> tuple[Any, Experience]: ...

    def evaluate(self, weights: Weights, seed: list[int], count: int) -> np.ndarray:
        """[count] Returns of new one-player episodes without exploration, for count ≤ envs.

        They run on the program that collects, so they cost no compilation.
        """

    def close(self) -> None: ...


def record_of(
    position: Position, move: Move, reward: Any, passes: Any, discount: Any, truncated: Any
) -> Record:
    return Record(
        observation=position.observation,
        legal=position.legal,
        state=position.state,
        others=position.others,
        reward=reward,
        passes=passes,
        discount=discount,
        truncated=truncated,
        next_value=move.value,  # the learner replaces it, for all steps in one batch
        **move._asdict(),
    )


def keys_from(seed: list[int]) -> Iterator[Any]:
    random = np.random.default_rng(seed)
    while True:
        yield random.integers(2**32, size=2, dtype=np.uint32)


class _Episodes(NamedTuple):
    state: Any
    time: Array
    seed: Array
    carried: Any = ()
    kept: Any = ()  # [1, ...] by the parts for starts and seats


class JaxCollector(Collector):
    """All steps of all environments in one compiled scan."""

    def __init__(
        self,
        env: Env,
        shares_starts: bool,
        keeps_states: bool,
        network: Network,
        actor: Actor,
        settings: CollectSettings,
        devices: Devices,
        starts: Starts | None = None,
        seats: Seats | None = None,
    ) -> None:
        self.starts, self.seats, self.shares_starts = starts, seats, shares_starts
        self.env, self.actor, self.settings, self.devices = env, actor, settings, devices
        self.keeps_states, self.episode_steps = keeps_states, settings.episode_steps
        self.network, self.lanes = network, settings.envs // devices.count
        self._start = devices.compile(self._first, WHOLE, FIRST_AXIS)
        self._collect = devices.compile(
            self._play, (WHOLE, FIRST_AXIS, WHOLE, WHOLE), (FIRST_AXIS, SECOND_AXIS), searches=True
        )

    def start(self, key: Array) -> Any:
        return self._start(key)

    def resume(self, key: Array, steps: Record, written: int) -> bool:
        return True  # `episodes` holds all there is to know.

    def collect(
        self, weights: Weights, episodes: Any, key: Array, phase: Phase
    ) -> tuple[Any, Experience]:
        return self._collect(weights, episodes, key, phase)

    def evaluate(self, weights: Weights, seed: list[int], count: int) -> np.ndarray:
        keys = keys_from(seed)
        episodes, returns, going = self.start(next(keys)), np.zeros(count), np.ones(count, bool)
        while going.any():
            episodes, (steps, *_) = self.collect(weights, episodes, next(keys), EVALUATION)
            found = fetch((steps.reward, steps.discount, steps.truncated))
            for reward, discount, truncated in zip(*(x[:, :count] for x in found), strict=True):
                returns += np.where(going, reward, 0)
                going &= (discount != 0) & ~truncated
        return returns

    def close(self) -> None:
        """A simulator holds nothing to release."""

    def _fresh(self, key: Array) -> _Episodes:
        keys = jax.random.split(key, self.lanes + 1)
        # A weakly typed start state would have the collector compiled a second time.
        states = jax.tree.map(lambda x: x.astype(x.dtype), jax.vmap(self.env.reset)(keys[1:]))
        seeds = jax.random.bits(keys[0], (self.lanes,), jnp.uint32)
        carried = self.network.first_memory(self.lanes)
        return _Episodes(states, jnp.zeros(self.lanes, jnp.int32), seeds, carried)

    def _first(self, key: Array) -> _Episodes:
        episodes = self._fresh(self.devices.own_key(key))
        shapes = self.seats and jax.eval_shape(self.network.init, key).params
        kept = (
            self.starts and self.starts.init(episodes.state),
            self.seats and self.seats.init(jax.tree.map(jnp.zeros_like, shapes)),
        )
        return episodes._replace(kept=jax.tree.map(lambda x: jnp.asarray(x)[None], kept))

    def _act(self, weights: Weights, league: Any, key: Array, turn: Turn, phase: Phase) -> Move:
        move = self.actor(weights, key, turn, phase)
        if self.seats is None:
            return move
        params, is_theirs = self.seats(league, jax.random.fold_in(key, 7), turn)
        other = self.actor(weights._replace(params=params), key, turn, phase)
        other = other._replace(policy=0 * other.policy, value=move.value)
        return _chosen(is_theirs & phase.training, other, move)

    def _play(
        self, weights: Weights, episodes: _Episodes, key: Array, phase: Phase
    ) -> tuple[_Episodes, Experience]:
        env, (pool, league) = self.env, jax.tree.map(lambda x: x[0], episodes.kept)
        if self.seats:
            own = {name: x for name, x in weights.params.items() if name != AUXILIARY}
            league = self.seats.update(league, own, phase.progress)

        def observe(states: Any) -> Array:
            return jax.vmap(env.observe)(states).astype(jnp.float32)

        def step(episodes: _Episodes, given: Any) -> tuple[_Episodes, Experience]:
            key, number = given
            states, time, seeds, carried, _ = episodes
            actor_key, step_key, reset_key = jax.random.split(key, 3)
            positions = jax.vmap(partial(Position.of, env))(states)
            carried, shown = self.network.remember(weights, carried, positions.observation)
            turn = Turn(positions._replace(observation=shown), time, seeds)
            move = self._act(weights, league, actor_key, turn, phase)
            keys = jax.random.split(step_key, self.lanes)
            reached, _, discount = moved = jax.vmap(env.step)(states, move.action, keys)
            fresh = self._fresh(reset_key) if shared is None else _rolled(shared, number)
            if self.starts:
                fresh = fresh._replace(
                    state=self.starts(pool, jax.random.fold_in(key, 3), fresh.state)
                )
            truncated = time + 1 >= env.max_steps
            if self.episode_steps:
                truncated |= phase.training & (time + 1 >= self.episode_steps)
            going = _Episodes(reached, time + 1, seeds, carried)
            episodes = _chosen(truncated | (discount == 0), fresh, going)
            kept = positions if self.keeps_states or self.starts else positions._replace(state=None)
            record = record_of(
                kept, move, *jax.vmap(partial(paid, env))(states, moved), discount, truncated
            )
            return episodes, Experience(record, observe(reached))

        keys = jax.random.split(self.devices.own_key(key), self.settings.steps)
        # A start in Python costs more than a step, so the lanes share one draw for several steps.
        drawn = jax.vmap(partial(jax.random.fold_in, data=4))(keys[::_SHARED_STEPS])
        shared = jax.vmap(self._fresh)(drawn) if self.shares_starts else None
        later, experience = lax.scan(
            step, episodes._replace(kept=()), (keys, jnp.arange(len(keys)))
        )
        if self.starts:
            pool = self.starts.update(pool, records := experience.records, phase.progress)
            stored = records if self.keeps_states else records._replace(state=None)
            experience = experience._replace(records=stored)
        later = later._replace(kept=jax.tree.map(lambda x: x[None], (pool, league)))
        return later, experience._replace(carried=jax.tree.map(lambda x: x[None], episodes.carried))


def _chosen(condition: Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(partial(jax.vmap(jnp.where), condition), chosen, otherwise)


def _rolled(episodes: _Episodes, step: Array) -> _Episodes:
    return jax.tree.map(lambda x: jnp.roll(x[step // _SHARED_STEPS], step, 0), episodes)
