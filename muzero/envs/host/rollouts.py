"""A host environment as UCT's model. Its rollouts step one copy to the end, which is quicker."""

import zlib
from collections.abc import Iterable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from muzero.core.chance import ChanceModel
from muzero.core.types import Edge, Leaf, Position
from muzero.envs.host.callback import call_host
from muzero.envs.host.contract import HostEnv, HostTask, TimeStep
from muzero.envs.host.copying import Copier


class Copies:
    """Steps copies of an environment, and values them by random rollouts."""

    copier: Copier

    def __init__(self, task: HostTask, rollouts: int, horizon: int | None, gamma: float) -> None:
        self.task, self.rollouts, self.horizon, self.gamma = task, rollouts, horizon, gamma
        self.positions: dict[int, Position] = {}
        self.next_handle = 0
        self.failure: BaseException | None = None
        self.is_random = False  # set once a step has been seen to draw a random number
        # Random steps: those of the last descent, and those that became nodes.
        self._stepped: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        self._reached: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        self.reset(0)

    def reset(self, seed: int) -> None:
        # A stream of its own, even where the real episode was given the same seed.
        self.random = np.random.default_rng([seed, 0xC0B1E5])
        self.positions.clear()

    def _keep(self, position: Position) -> int:
        self.next_handle += 1
        self.positions[self.next_handle] = position
        return self.next_handle

    def root(self, position: Position, candidates: Iterable[int]) -> int:
        """A handle for the real position: one of `candidates` if that surely is the same state."""
        if not self.is_random:
            for handle in candidates:
                known = self.positions.get(handle)
                if known and np.array_equal(known.observation, position.observation):
                    self.copier.has_drawn()  # Draws between two searches are not the copies'.
                    return handle
        self.positions.clear()
        self._reached = {}
        self.copier = Copier(self.task.name, position.state, int(self.random.integers(2**32)))
        return self._keep(position._replace(state=self.copier.first))

    def notices_chance(self) -> bool:
        """True the first time that copies turn out to have drawn random numbers."""
        if self.is_random:
            return False
        self.is_random = self.copier.has_drawn()
        return self.is_random

    def retain(self, handles: Iterable[int]) -> None:
        self.positions = {h: self.positions[h] for h in handles if h in self.positions}

    def _advance(self, live: HostEnv, action: Any, time: int, observes: bool = True) -> TimeStep:
        decoded = self.task.decode(action)
        return self.task.checked(lambda: live.step(decoded), time + 1, observes)

    def _rollout(self, start: Position) -> float:
        live, legal, actions = self.copier.copy(start.state), start.legal, self.task.actions
        total, weight, steps = 0.0, 1.0, 0
        while steps != self.horizon:
            if actions.num_discrete:
                choices = legal.nonzero()[0]
                action = choices[int(self.random.random() * len(choices))]
            else:
                action = actions.spread_legal(self.random.random(actions.shape), legal)
            seen = self._advance(live, action, (start.time or 0) + steps, observes=False)
            total, weight, steps = (
                total + weight * seen.reward,
                weight * self.gamma * seen.discount,
                steps + 1,
            )
            if seen.truncated or not seen.discount:
                break
            legal = seen.mask
        return total

    def _step(self, handle: int, action: Any) -> tuple[Any, ...]:
        position = self.positions[handle]
        live, time = self.copier.copy(position.state), position.time or 0
        seen = self._advance(live, action, time)
        # No estimate exists to bootstrap from, and nothing more can be earned after the time limit.
        over = seen.truncated or not seen.discount
        reached = Position(live, seen.observation, seen.mask, time=time + 1)
        return reached, seen.reward, 0 if over else seen.discount

    def _label(self, handle: Any, action: Any, draw: Any) -> np.uint32:
        """Outcomes count as equal if they look and pay alike. The step is kept for `_expand`."""
        if self.failure is None:
            try:
                step = self._step(int(handle), action.tolist())
                self._stepped[int(handle), int(draw)] = step
                return np.uint32(
                    zlib.crc32(step[0].observation.tobytes() + repr(step[1:]).encode())
                )
            except BaseException as error:
                self.failure = error
        return np.uint32(0)

    def _expand(self, handle: int, action: Any, draw: int) -> list[float]:
        if not self.is_random:
            step = self._step(handle, action)
        elif not (step := self._reached.get((handle, repr(action), draw), ())):
            step = self._reached[handle, repr(action), draw] = self._stepped[handle, draw]
        reached, reward, discount = step
        returns = [self._rollout(reached) for _ in range(self.rollouts if discount else 0)]
        return [self._keep(reached), reward, discount, sum(returns) / self.rollouts, *reached.legal]

    def _expand_all(self, handles: Any, *rest: Any) -> tuple[np.ndarray, np.ndarray]:
        columns = [x.tolist() for x in (handles, *rest)]
        rows = np.zeros((len(handles), 4 + self.task.actions.mask_size))
        # An exception cannot cross the compiled loop, so it waits for `raise_failure`.
        if self.failure is None:
            try:
                rows = np.array(list(map(self._expand, *columns)))
            except BaseException as error:
                self.failure = error
        self._stepped.clear()
        return rows[:, 0].astype(np.int32), rows[:, 1:].astype(np.float32)

    def raise_failure(self) -> None:
        failure, self.failure = self.failure, None
        if failure is not None:
            raise failure

    def chance_model(self) -> ChanceModel:
        shape = jax.ShapeDtypeStruct((), np.uint32)
        label = partial(call_host, self._label, shape, vmap_method="sequential")
        return ChanceModel(self.model, label=label)

    def model(
        self, key: Array, handles: Array, actions: Array, draws: Any = None
    ) -> tuple[Edge, Leaf]:
        draws = handles if draws is None else draws
        shapes = (
            jax.ShapeDtypeStruct(handles.shape, np.int32),
            jax.ShapeDtypeStruct((*handles.shape, 3 + self.task.actions.mask_size), np.float32),
        )
        children, rows = call_host(self._expand_all, shapes, handles, actions, draws)
        reward, discount, value = rows[:, :3].T
        edge = Edge(reward, self.gamma * discount, discount == 0)
        return edge, Leaf(children, None, value, rows[:, 3:] > 0)
