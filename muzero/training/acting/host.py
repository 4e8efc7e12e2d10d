"""Play in environments that run in Python. It gives the same records as `collect.py`."""

from contextlib import ExitStack, closing
from typing import Any

import jax
import numpy as np
from jax import Array

from muzero.core.turns import seats
from muzero.core.types import Episode, Position, Task
from muzero.envs.host.vector import VectorEnv
from muzero.networks.network import Weights
from muzero.planners.policy import SearchPolicy
from muzero.training.acting.actors import EVALUATION, Actor, Move, Phase, Turn
from muzero.training.acting.collect import Collector, keys_from, record_of
from muzero.training.devices import FIRST_AXIS, SECOND_AXIS, WHOLE, Devices
from muzero.training.replay.ring import Experience, Record
from muzero.training.settings.collect import CollectSettings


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
            turns, keys = (
                [_fresh_turn(episode, random) for episode in going.values()],
                keys_from(seed),
            )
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
        after, rewards, passes = self._positions(reached), np.array(reward, np.float32), None
        if players := seats(self.task):
            from_mover = (seen.mover[:, None] + np.arange(players)) % players
            rewards = np.take_along_axis(rewards, from_mover, 1)
            passes = np.int32(after.mover - seen.mover) % players
        record = record_of(seen, move, rewards, passes, np.float32(discount), np.array(truncated))
        return Experience(record, after.observation)

    def close(self) -> None:
        if self.envs:
            self.envs.close()
