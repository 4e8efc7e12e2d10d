"""Play with the current weights. Both collectors give the same records."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from muzero.core.turns import seats
from muzero.core.types import Env, Episode, Position, Task, paid
from muzero.envs.host.cloned import ClonedEnv
from muzero.envs.host.vector import VectorEnv
from muzero.networks.network import AUXILIARY, Network, Weights
from muzero.planners.policy import SearchPolicy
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


def _record(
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


def _keys(seed: list[int]) -> Iterator[Any]:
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
        keeps_states: bool,
        network: Network,
        actor: Actor,
        settings: CollectSettings,
        devices: Devices,
        starts: Starts | None = None,
        seats: Seats | None = None,
    ) -> None:
        self.starts, self.seats = starts, seats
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
        keys = _keys(seed)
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
            record = _record(
                kept, move, *jax.vmap(partial(paid, env))(states, moved), discount, truncated
            )
            return episodes, Experience(record, observe(reached))

        keys = jax.random.split(self.devices.own_key(key), self.settings.steps)
        # A start in Python costs more than a step, so the lanes share one draw for several steps.
        is_dear = isinstance(getattr(env, "_wrapped", env), ClonedEnv)
        drawn = jax.vmap(partial(jax.random.fold_in, data=4))(keys[::_SHARED_STEPS])
        shared = jax.vmap(self._fresh)(drawn) if is_dear else None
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


def _fresh_turn(episode: Episode, random: np.random.Generator) -> Turn:
    seed = int(random.integers(2**31))
    return Turn(episode.reset(seed), 0, seed)


class HostCollector(Collector):
    """A Python loop over live environments, with one batched search per step.

    Its `episodes` are what a memory carries.
    """

    def __init__(
        self,
        task: Task,
        policy: SearchPolicy,
        actor: Actor,
        settings: CollectSettings,
        devices: Devices,
    ) -> None:
        self.task, self.policy, self.settings, self.devices = task, policy, settings, devices
        self.processes, self.episode_steps = settings.processes, settings.episode_steps
        self.envs: VectorEnv | None = None
        self.turns: list[Turn] = []
        self.random = np.random.default_rng(0)

        def act(
            weights: Weights, key: Array, step: Array, turn: Turn, memory: Any, phase: Phase
        ) -> tuple[Move, Any, Any]:
            before = policy.network.forgotten(*memory) if memory else ()
            after, shown = policy.network.remember(weights, before, turn.position.observation)
            turn = turn._replace(position=turn.position._replace(observation=shown))
            move = actor(weights, devices.own_key(jax.random.fold_in(key, step)), turn, phase)
            return move, jax.tree.map(lambda x: x[None], before), after

        inputs = (WHOLE, WHOLE, WHOLE, FIRST_AXIS, FIRST_AXIS, WHOLE)
        outputs = (FIRST_AXIS, SECOND_AXIS, FIRST_AXIS)
        self._act = devices.compile(act, inputs, outputs, searches=True)

    def start(self, key: Array) -> Any:
        self.random = np.random.default_rng(np.asarray(key))
        self.envs = self.envs or VectorEnv(
            self.task, self.settings.envs, self.processes, self.episode_steps
        )
        self._replay([[]] * self.settings.envs, self._seeds())
        return self._first_memory()

    def _first_memory(self) -> Any:
        return self.devices.put(self.policy.network.first_memory(self.settings.envs), FIRST_AXIS)

    def resume(self, key: Array, steps: Record, written: int) -> bool:
        """Play the episodes under way again, from their seeds and their stored actions."""
        rows, lanes = (
            np.arange(written)[-len(steps.reward) :] % len(steps.reward),
            range(self.settings.envs),
        )
        ends = np.asarray(steps.truncated | (steps.discount == 0))[rows]
        times = np.vstack([ends[::-1], np.ones_like(ends[:1])]).argmax(0)
        self.random, seeds = np.random.default_rng(np.asarray(key)), np.zeros(len(lanes), int)
        for moves_since in range(written, -1, -1):
            seeds = np.where(times == moves_since, newest := self._seeds(), seeds)
        actions = [list(steps.action[rows[len(rows) - times[i] :], i]) for i in lanes]

        def is_as_stored(lane: int, before: Any) -> bool:
            stored = steps.observation[rows[-1], lane]
            seen = (
                before and self.policy.history.recalled(before).observation[..., : stored.shape[-1]]
            )
            return not times[lane] or np.array_equal(seen, stored)

        if not (
            is_restored := all(map(is_as_stored, lanes, self._replay(actions, seeds.tolist())))
        ):
            self._replay([[]] * len(lanes), newest)
        return is_restored

    def _replay(self, actions: list[list[Any]], seeds: list[int]) -> list[Position | None]:
        """Gives each lane's position before its last action, or None if it ended too soon."""
        assert self.envs is not None
        found: list[Any] = [x or (None, None) for x in self.envs.replay(actions, seeds)]
        self.turns = [Turn(x[1], len(a), s) for x, a, s in zip(found, actions, seeds, strict=True)]
        return [before for before, _ in found]

    def _seeds(self) -> list[int]:
        return self.random.integers(2**31, size=self.settings.envs).tolist()

    def collect(
        self, weights: Weights, episodes: Any, key: Array, phase: Phase
    ) -> tuple[Any, Experience]:
        steps, carried = [], []
        for step in range(self.settings.steps):
            seen, move, before, episodes = self._move(
                weights, key, step, self.turns, episodes, phase
            )
            steps.append(self._step(seen, move))
            carried.append(before)
        experience = jax.tree.map(lambda *rows: np.stack(rows), *steps)._replace(carried=carried[0])
        return episodes, self.devices.put(experience, SECOND_AXIS)

    def evaluate(self, weights: Weights, seed: list[int], count: int) -> np.ndarray:
        random, returns = np.random.default_rng(seed), np.zeros(count)
        with ExitStack() as stack:
            going = {i: stack.enter_context(closing(self.task.open())) for i in range(count)}
            turns, keys = [_fresh_turn(episode, random) for episode in going.values()], _keys(seed)
            carried = self._first_memory()
            while going:
                # Finished lanes repeat one that goes on, so that the program keeps its size.
                shown = [turns[i if i in going else min(going)] for i in range(self.settings.envs)]
                _, move, _, carried = self._move(weights, next(keys), 0, shown, carried, EVALUATION)
                for lane, episode in list(going.items()):
                    outcome = episode.step(move.action[lane])
                    returns[lane] += outcome.reward
                    turns[lane] = turns[lane]._replace(position=outcome.position)
                    if outcome.over:
                        del going[lane]
        return returns

    def _positions(self, positions: Any) -> Position:
        _, observations, legal, *_ = zip(*map(self.policy.history.recalled, positions), strict=True)
        table = jax.tree.map(lambda *x: np.stack(x), *((x.mover, x.others) for x in positions))
        return Position(
            None, np.stack(observations), np.stack(legal), mover=table[0], others=table[1]
        )

    def _move(
        self, weights: Weights, key: Any, step: int, turns: list[Turn], carried: Any, phase: Phase
    ) -> tuple[Position, Move, Any, Any]:
        """Also gives what a memory carried into this step [1, envs, ...], and out of it."""
        positions, time, seeds = zip(*turns, strict=True)
        seen = given = self._positions(positions)
        if self.policy.copies:
            adopted = self.policy.copies.with_states(positions, np.append(key, step))
            states = [self.policy.history.recalled(position).state for position in adopted]
            given = seen._replace(state=jax.tree.map(lambda *x: np.stack(x), *states))
        turn = Turn(given, np.int32(time), np.uint32(seeds))
        memory = self.policy.network.recall and (
            carried,
            np.array([not x.actions for x in positions]),
        )
        move, *carried = self._act(weights, key, np.int32(step), turn, memory, phase)
        move = jax.tree.map(np.asarray, move)
        if self.policy.copies:
            self.policy.copies.raise_failure()
        return seen, move, carried[0], carried[1]

    def _step(self, seen: Position, move: Move) -> Experience:
        assert self.envs is not None
        seeds, outcomes = self._seeds(), []
        for lane, (outcome, start) in enumerate(self.envs.step(move.action, seeds)):
            position, time, seed = self.turns[lane]
            position = position.then(move.action[lane], outcome.position)
            discount = 0.0 if outcome.life_lost else outcome.discount
            outcomes.append((position, outcome.reward, discount, outcome.truncated))
            if outcome.life_lost:  # The replay starts a history afresh after a discount of 0.
                position = position._replace(past=(), actions=())
            self.turns[lane] = (
                Turn(start, 0, seeds[lane]) if start else Turn(position, time + 1, seed)
            )
        reached, reward, discount, truncated = zip(*outcomes, strict=True)
        after, paid, passes = self._positions(reached), np.array(reward, np.float32), None
        if players := seats(self.task):
            paid = np.take_along_axis(paid, (seen.mover[:, None] + np.arange(players)) % players, 1)
            passes = np.int32(after.mover - seen.mover) % players
        record = _record(seen, move, paid, passes, np.float32(discount), np.array(truncated))
        return Experience(record, after.observation)

    def close(self) -> None:
        if self.envs:
            self.envs.close()
