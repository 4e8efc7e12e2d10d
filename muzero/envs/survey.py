"""What a few random episodes show of any environment, and the warnings that follow from it."""

import functools
import random
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from muzero.core.errors import UserError
from muzero.core.progress import warn_once
from muzero.core.types import Episode, Outcome, Position, Task
from muzero.envs.host.contract import HostEpisode, HostTask
from muzero.envs.host.copying import Copier, global_states, layers
from muzero.envs.jax_task import JaxEpisode

_EPISODES, _STEPS = 8, 60
# Slow environments get fewer steps.
_SECONDS = 2.0
# Games of which it is known, though a few random episodes seldom show it.
_HIDING_LEGALITY = tuple(
    f"openspiel:{name}" for name in ("nine_mens_morris", "quoridor", "hive", "chinese_checkers")
)
_STATISTICS = {
    "NormalizeObservation": "network.normalize_observations",
    "NormalizeReward": "network.scale_rewards",
}


class _Trace(NamedTuple):
    seed: int
    first: Position
    actions: list[Any]
    outcomes: list[Outcome]


def _look(position: Position) -> bytes:
    return np.asarray(position.observation).tobytes() + np.asarray(position.legal).tobytes()


def _result(outcome: Outcome) -> tuple[Any, ...]:
    # What is shown after the end is never used.
    return outcome.over or _look(outcome.position), outcome.reward, outcome.discount


@contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    """Some environments draw from the global generators, whose state is not ours to change."""
    before = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


@dataclass(frozen=True, eq=False)
class Survey:
    """Each finding is worked out when it is first asked for."""

    task: Task

    def _move(self, position: Position, step: int, variant: int) -> Any:
        """The same in equal positions, so that episodes which start alike stay alike."""
        shares, actions = np.random.default_rng([step, variant]), self.task.actions
        if actions.num_discrete:
            return int(shares.choice(np.flatnonzero(position.legal)))
        return actions.spread_legal(shares.random(actions.shape, np.float32), position.legal)

    def _trace(self, episode: Episode, seed: int, steps: int = _STEPS) -> _Trace:
        with _global_seed(seed):
            trace, began = _Trace(seed, episode.reset(seed), [], []), time.monotonic()
            while len(trace.actions) < steps and time.monotonic() < began + _SECONDS:
                trace.actions.append(self._move(episode.position, len(trace.actions), seed // 4))
                trace.outcomes.append(episode.step(trace.actions[-1]))
                if trace.outcomes[-1].over:
                    break
        return trace

    @functools.cached_property
    def traces(self) -> list[_Trace]:
        with closing(self.task.open()) as episode:
            return [self._trace(episode, seed) for seed in range(_EPISODES)]

    @property
    def positions(self) -> list[Position]:
        """Those at which a move was to be made."""
        later = [x.position for trace in self.traces for x in trace.outcomes if not x.over]
        return [trace.first for trace in self.traces] + later

    @property
    def has_masks(self) -> bool:
        return not all(np.all(position.legal) for position in self.positions)

    @property
    def has_random_starts(self) -> bool:
        return len({_look(trace.first) for trace in self.traces}) > 1

    @property
    def is_binary(self) -> bool:
        return all(np.isin(position.observation, (0, 1)).all() for position in self.positions)

    @property
    def hides_legality(self) -> bool:
        """Whether one observation was seen with different legal moves."""
        if self.task.name.startswith(_HIDING_LEGALITY):
            return True
        seen = {np.asarray(position.observation).tobytes() for position in self.positions}
        return len(seen) < len(set(map(_look, self.positions)))

    @property
    def steps_per_second(self) -> float:
        with closing(self.task.open()) as episode:
            self._trace(episode, 0, 1)
            began = time.perf_counter()
            steps = sum(len(self._trace(episode, seed).actions) for seed in range(_EPISODES))
        return steps / (time.perf_counter() - began)

    @property
    def statistics(self) -> dict[str, str]:
        """Wrappers that keep running statistics, each with the key that does its job."""
        with closing(self.task.open()) as episode:
            wrapped = layers(episode.live) if isinstance(episode, HostEpisode) else []
        kinds = [
            kind.__name__
            for layer in wrapped
            for kind in type(layer).__mro__
            if getattr(layer, "_update_running_mean", True)
        ]
        return {name: key for name, key in _STATISTICS.items() if name in kinds}

    @functools.cached_property
    def _copying(self) -> tuple[str, bool]:
        """Why it cannot be copied, if so, and whether its steps are random."""
        if self.task.simulator is not None:
            return "", not self.task.simulator.deterministic
        traces = self.traces
        try:
            with closing(self.task.open()) as episode:
                assert isinstance(episode, HostEpisode)
                # A list, so that every episode is checked.
                return "", any([self._copies_draw(episode, trace) for trace in traces[::3]])
        except UserError as error:
            return str(error), False

    @property
    def obstacle(self) -> str:
        return self._copying[0]

    @property
    def is_random(self) -> bool:
        return self._copying[1]

    def _copies_draw(self, episode: HostEpisode, trace: _Trace) -> bool:
        """Replay an episode. At each step, a copy and the original must both do as before."""
        again = self._trace(episode, trace.seed, len(trace.actions))
        repeats = all(
            _result(a) == _result(b) for a, b in zip(again.outcomes, trace.outcomes, strict=False)
        )
        is_random = not repeats
        with _global_seed(trace.seed):
            episode.reset(trace.seed)
            for action, outcome in list(zip(trace.actions, trace.outcomes, strict=True))[
                : 20 if repeats else 1
            ]:
                copier, states = Copier(self.task.name), (random.getstate(), np.random.get_state())
                before = global_states()
                copied = episode.fork(copier.adopt(episode.live, None)).step(action)
                is_random |= copier.has_drawn() or global_states() != before
                random.setstate(states[0])
                np.random.set_state(states[1])
                if repeats and not _result(copied) == _result(episode.step(action)) == _result(
                    outcome
                ):
                    raise UserError(
                        f"{self.task.name} cannot be copied: after the same move, a copy and the "
                        "original differ. Some of its state lies outside the object, or is lost by "
                        "copy.deepcopy. Give it a __deepcopy__, or learn a model"
                    )
        return is_random

    @functools.cached_property
    def hides_state(self) -> bool:
        """Whether episodes that have looked alike so far give different results for one move,
        though that move is given the same random numbers in each.
        """
        if self.obstacle:
            return False
        results: dict[Any, Any] = {}
        with closing(self.task.open()) as episode:
            for trace in self.traces:
                with _global_seed(trace.seed):
                    history: Any = (_look(episode.reset(trace.seed)), trace.seed // 4)
                    if sum(history == (_look(t.first), t.seed // 4) for t in self.traces) < 2:
                        continue
                    for action in trace.actions[:20]:
                        result = self._with_fixed_chance(episode, action)
                        if results.setdefault(history, result) != result:
                            return self._with_fixed_chance(episode, action) == result
                        outcome = episode.step(action)
                        history += _result(outcome)
                        if outcome.over:
                            break
        return False

    def _with_fixed_chance(self, episode: Episode, action: Any) -> tuple[Any, ...]:
        if isinstance(episode, HostEpisode):
            with _global_seed(0):
                twin = episode.fork(Copier(self.task.name).adopt(episode.live, 0))
                return _result(twin.step(action))
        assert isinstance(episode, JaxEpisode)
        return _result(episode.fork(0).step(action))

    def of_learning(self) -> Iterator[str]:
        """Warnings for whatever trains on the task."""
        name = self.task.name
        for wrapper, key in self.statistics.items():
            yield (
                f"{name} has the wrapper {wrapper}, whose statistics are not stored with a run, so "
                f"a loaded agent would see other numbers. Remove it, and set {key}=true"
            )
        if self.hides_legality:
            yield (
                f"{name} shows one observation with different legal moves, so a network cannot "
                "see all of its state. network.history may help"
            )

    def of_planning(self) -> Iterator[str]:
        """Warnings for whatever plans on the true simulator."""
        if self.hides_state:
            yield (
                f"{self.task.name} has state that its observation does not show, such as a deck "
                "shuffled at reset or a random key. A planner on the simulator reads that state, "
                "so its score may be one that no real policy can reach"
            )


@functools.lru_cache(32)
def _kept(task: Any) -> Survey:
    return Survey(task)


def survey_of(task: Task) -> Survey:
    return _kept(cast(Any, task))


def warn_before_planning(task: Task) -> None:
    if isinstance(task, HostTask) or not type(task.simulator).__module__.startswith("muzero."):
        for warning in survey_of(task).of_planning():
            warn_once(warning)


def warn_before_learning(task: Task) -> None:
    if isinstance(task, HostTask) or task.name.startswith("openspiel:"):
        for warning in survey_of(task).of_learning():
            warn_once(warning)
