"""What a few random episodes show of any environment. What they do not show is unknown."""

import functools
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import gymnasium
import numpy as np

from muzero.core.env import offers
from muzero.core.errors import UserError
from muzero.core.types import Episode, Outcome, Position, Task
from muzero.envs.host.contract import HostEpisode, HostTask
from muzero.envs.host.copying import Copier, layers, leaving_no_trace
from muzero.envs.host.fidelity import compared_step, diverges, look, on_a_copy, result
from muzero.envs.jax_task import JaxEpisode

_EPISODES, _STEPS = 8, 60
# Slow environments get fewer steps.
_SECONDS = 2.0
# The n-th step that draws a random number is tried 32 / n times for a second outcome.
_TRIES = 32
_VARIED_DRAWS = 4
# Games of which it is known, though a few random episodes seldom show it.
_HIDING_LEGALITY = ("nine_mens_morris", "quoridor", "hive", "chinese_checkers")
_STATISTICS = {
    "NormalizeObservation": "network.normalize_observations",
    "NormalizeReward": "network.scale_rewards",
}


class _Trace(NamedTuple):
    seed: int
    first: Position
    actions: list[Any]
    outcomes: list[Outcome]


class _Copying(NamedTuple):
    obstacle: str = ""  # why it cannot be copied
    draws: bool = False  # a step drew a random number
    is_random: bool = False  # a step had several outcomes


class _OneOtherDraw:
    """Stands in for a NumPy generator. Each call has a stream of its own, so that the call
    `changed` can get other numbers while all the rest get the same.
    """

    def __init__(self, changed: int, variant: int) -> None:
        self.changed, self.variant, self.calls = changed, variant, 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.calls += 1
        stream = [self.calls, self.variant * (self.calls == self.changed)]
        return getattr(np.random.default_rng(stream), name)


def _seeded(episode: Episode, seed: int) -> AbstractContextManager[None]:
    """Some environments draw from generators outside them, whose state is not ours to change."""
    is_host = isinstance(episode, HostEpisode)
    return leaving_no_trace(cast(HostEpisode, episode).live, seed) if is_host else nullcontext()


def _advance(episode: Episode, action: Any) -> Outcome:
    return episode.advance(action) if isinstance(episode, HostEpisode) else episode.step(action)


@dataclass(frozen=True, eq=False)
class Survey:
    """Each finding is worked out when it is first asked for."""

    task: Task

    def _move(self, position: Position, step: int, variant: int) -> Any:
        """The same in equal positions, so that episodes which start alike stay alike."""
        return self.task.actions.any_legal(np.random.default_rng([step, variant]), position.legal)

    def _played_on(self, episode: Episode, seed: int, steps: int = _STEPS) -> _Trace:
        trace, began = _Trace(seed, episode.position, [], []), time.monotonic()
        while len(trace.actions) < steps and time.monotonic() < began + _SECONDS:
            trace.actions.append(self._move(episode.position, len(trace.actions), seed // 4))
            trace.outcomes.append(_advance(episode, trace.actions[-1]))
            if trace.outcomes[-1].over:
                break
        return trace

    def _trace(self, episode: Episode, seed: int, steps: int = _STEPS) -> _Trace:
        with _seeded(episode, seed):
            episode.reset(seed)
            return self._played_on(episode, seed, steps)

    @functools.cached_property
    def traces(self) -> list[_Trace]:
        with closing(self.task.open()) as episode:
            return [self._trace(episode, seed) for seed in range(_EPISODES)]

    @functools.cached_property
    def _layers(self) -> list[Any]:
        if self.task.simulator is not None:
            return [self.task.simulator]
        with closing(self.task.open()) as episode:
            return layers(cast(HostEpisode, episode).live)

    def _declared(self, name: str) -> bool | None:
        said = (
            getattr(type(x), name, None) if name not in vars(x) else vars(x)[name]
            for x in self._layers
        )
        return next((x for x in said if isinstance(x, bool)), None)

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
        return len({look(trace.first) for trace in self.traces}) > 1

    @property
    def is_binary(self) -> bool:
        return all(np.isin(position.observation, (0, 1)).all() for position in self.positions)

    @property
    def hides_legality(self) -> bool:
        """Whether one observation was seen with different legal moves."""
        kind, game, *options = (*self.task.name.lower().split(":"), "")
        if kind == "openspiel" and game in _HIDING_LEGALITY and "show_legal=true" not in options[0]:
            return True
        seen = {np.asarray(position.observation).tobytes() for position in self.positions}
        return len(seen) < len(set(map(look, self.positions)))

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
        kinds = [
            kind.__name__
            for layer in self._layers
            for kind in type(layer).__mro__
            if getattr(layer, "_update_running_mean", True)
        ]
        return {name: key for name, key in _STATISTICS.items() if name in kinds}

    @functools.cached_property
    def copying(self) -> _Copying:
        is_random = self._declared("deterministic") is False
        if self.task.simulator is not None:
            return _Copying("", is_random, is_random)
        traces, drawing = self.traces, 0
        try:
            with closing(self.task.open()) as episode:
                assert isinstance(episode, HostEpisode)
                for trace in traces[::3]:
                    for before in self._steps_that_draw(episode, trace):
                        drawing += 1
                        is_random = is_random or self._has_outcomes(before, drawing)
        except UserError as error:
            return _Copying(str(error))
        return _Copying("", is_random or drawing > 0, is_random)

    def _steps_that_draw(self, episode: HostEpisode, trace: _Trace) -> Iterator[HostEpisode]:
        """Play an episode again beside its copies. Yields a copy from before each such step."""
        again = self._trace(episode, trace.seed, len(trace.actions))
        repeats = list(map(result, again.outcomes)) == list(map(result, trace.outcomes))
        with _seeded(episode, trace.seed):
            episode.reset(trace.seed)
            for step, earlier in enumerate(trace.outcomes):
                before = episode.fork(Copier(self.task.name, episode.live).first)
                action = self._move(episode.position, step, trace.seed // 4)
                # A clock outside the object shows once its copies have used up a whole episode.
                outcome, has_drawn = compared_step(
                    episode, action, 1 if step else len(trace.actions)
                )
                if repeats and result(outcome) != result(earlier):
                    raise diverges(self.task.name, step + 1)
                if has_drawn:
                    yield before
                if outcome.over:
                    break

    def _has_outcomes(self, episode: HostEpisode, number: int) -> bool:
        moves = (self._move(episode.position, number, i) for i in range(_TRIES // number))
        return any(
            len({on_a_copy(episode, move, 1000 * number + 2 * i + j) for j in (0, 1)}) > 1
            for i, move in enumerate(moves)
        )

    @functools.cached_property
    def hides_state(self) -> bool | None:
        """None unless it is declared or found, or the observation gives the whole state back."""
        if self.task.hidden_information:
            return True
        if (declared := self._declared("hides_state")) is not None:
            return declared
        if (env := self.task.simulator) is not None and offers(env, "state_from"):
            return False
        is_found = not self.copying.obstacle and (self._alike_then_apart() or self._draws_unseen())
        return True if is_found else None

    def _alike_then_apart(self) -> bool:
        """Whether episodes that have looked alike so far give different results for one move,
        though that move is given the same random numbers in each.
        """
        results: dict[Any, Any] = {}
        with closing(self.task.open()) as episode:
            for trace in self.traces:
                with _seeded(episode, trace.seed):
                    history: Any = (look(episode.reset(trace.seed)), trace.seed // 4)
                    if sum(history == (look(t.first), t.seed // 4) for t in self.traces) < 2:
                        continue
                    for action in trace.actions:
                        found = self._with_fixed_chance(episode, action)
                        if results.setdefault(history, found) != found:
                            return self._with_fixed_chance(episode, action) == found
                        outcome = _advance(episode, action)
                        history += result(outcome)
                        if outcome.over:
                            break
        return False

    def _with_fixed_chance(self, episode: Episode, action: Any) -> tuple[Any, ...]:
        if isinstance(episode, HostEpisode):
            return on_a_copy(episode, action, 0)
        return result(cast(JaxEpisode, episode).fork(0).step(action))

    def _draws_unseen(self) -> bool:
        """Whether one draw of a Gymnasium reset changes the episode, and not how it starts."""
        if not isinstance(self._layers[-1], gymnasium.Env):
            return False
        with closing(cast(HostTask, self.task).open()) as episode:
            for changed in range(1, _VARIED_DRAWS + 1):
                courses: dict[bytes, list[Any]] = {}
                for variant in range(_EPISODES):
                    if (twin := self._started(episode, _OneOtherDraw(changed, variant))) is None:
                        return False
                    with _seeded(twin, 0):
                        trace = self._played_on(twin, 0, _STEPS // 3)
                    course = list(map(result, trace.outcomes))
                    earlier = courses.setdefault(look(trace.first), course)
                    if any(a != b for a, b in zip(earlier, course, strict=False)):
                        return True
        return False

    def _started(self, episode: HostEpisode, draws: Any) -> HostEpisode | None:
        """A copy, after a reset with these draws. None if the environment cannot use them."""
        inner = layers(episode.live)[-1]
        try:
            with _seeded(episode, 0):
                inner.np_random = draws
                episode.reset(cast(int, None))  # With a seed it would make a generator of its own.
                inner.np_random = np.random.default_rng(0)
                return episode.fork(Copier(self.task.name, episode.live, 0).first)
        except UserError:
            return None

    def against_learning(self, remembers: bool = False) -> Iterator[str]:
        """Why no network could learn the task rightly."""
        task, name = self.task, self.task.name
        for wrapper, key in self.statistics.items():
            yield (
                f"{name} has the wrapper {wrapper}, whose statistics are not stored with a run, so "
                f"a loaded agent would see other numbers. Remove it, and set {key}=true"
            )
        if not (remembers or task.hidden_information) and self.hides_legality:
            is_openspiel = name.startswith("openspiel:")
            remedy = "Add the option show_legal=true" if is_openspiel else "Observe the mask too"
            yield (
                f"{name} shows one observation with different legal moves, so a network cannot "
                f"see all of its state. {remedy}, or set network.memory or network.history"
            )
        if isinstance(task, HostTask) and (loss := task.observations.loss):
            yield loss

    def against_planning(self) -> Iterator[str]:
        """Why a planner on the simulator would be an oracle."""
        if self.hides_state and not self.task.hidden_information:
            yield (
                f"{self.task.name} has state that its observation does not show, such as a deck "
                "shuffled at reset. A planner on the simulator reads that state, so its score may "
                "be one that no real policy can reach"
            )


@functools.lru_cache(32)
def _kept(task: Any) -> Survey:
    return Survey(task)


def survey_of(task: Task) -> Survey:
    return _kept(cast(Any, task))


def needs_survey(task: Task) -> bool:
    """The built-in simulators are known to be sound, or declare what they hide."""
    env = task.simulator
    return env is None or bool(env.hides_state) or not type(env).__module__.startswith("muzero.")


def require_learnable(task: Task, remembers: bool) -> None:
    if needs_survey(task) or task.name.startswith("openspiel:"):
        for reason in survey_of(task).against_learning(remembers):
            raise UserError(reason)
