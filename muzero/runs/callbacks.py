"""What watches a run. Each callback gets every row of metrics."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import jax
import numpy as np

from muzero.core.errors import UserError
from muzero.core.progress import warn
from muzero.planners.agent import Agent

_LEAST_STEPS = 2000
_LEAST_ENTROPY = 0.01


@dataclass
class RunView:
    """What callbacks can reach of a run, and the parameters that one of them has set."""

    make_agent: Callable[[], Agent]
    initial_params: Callable[[int], Any]
    warn: Callable[[str], None]
    new_params: Any = None


class Metrics(dict[str, Any]):
    """One row of metrics.jsonl: a plain dict, with the agent as it was then beside it."""

    def __init__(self, row: Mapping[str, Any], run: RunView) -> None:
        super().__init__(row)
        self._run = run

    @functools.cached_property
    def agent(self) -> Agent:
        return self._run.make_agent()

    def initial_params(self, seed: int) -> Any:
        """Newly drawn parameters, shaped as `agent.weights.params`."""
        return self._run.initial_params(seed)

    def set_params(self, params: Any) -> None:
        """Training goes on from `params`, with a new optimiser and target network."""
        if jax.process_count() > 1:
            raise UserError("callbacks run in the first process alone, so they cannot set_params")
        old = self.agent.weights.params
        if _shapes(params) != _shapes(old):
            raise UserError("set_params() takes a tree shaped as row.agent.weights.params")
        self._run.new_params = jax.tree.map(lambda x, like: np.asarray(x, like.dtype), params, old)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


Callback = Callable[[Metrics], Any]
"""It may return True to save and end the run, or a dict of numbers to add to the row."""


def _shapes(tree: Any) -> Any:
    return jax.tree.structure(tree), list(map(np.shape, jax.tree.leaves(tree)))


def run_callbacks(callbacks: Sequence[Callback], row: dict[str, Any], run: RunView) -> bool:
    """Add to `row` what the callbacks return, and say whether one asked to stop."""
    stop = False
    for callback in callbacks:
        answer = callback(Metrics(row, run))
        if isinstance(answer, bool | np.bool_ | np.ndarray | jax.Array):
            stop |= np.asarray(answer).tolist() is True
        for name, value in answer.items() if isinstance(answer, dict) else ():
            number = np.asarray(value)[()] if np.ndim(value) == 0 else value
            if not (isinstance(name, str) and isinstance(number, Real)):
                raise UserError(f"a callback returned {name!r}: {value!r:.40}, which is no metric")
            if row.setdefault(name, float(number)) != number and number == number:
                run.warn(f"a callback returned the metric {name!r}, whose name is taken. Rename it")
    return stop


class Symptoms:
    """Says, once each, what looks wrong with a run after a third of its steps."""

    def __init__(self, steps: int, is_discrete: bool, is_game: bool) -> None:
        self.steps, self.is_discrete, self.is_game = steps, is_discrete, is_game
        self.returns: list[float] = []
        self.warn = functools.cache(warn)

    def __call__(self, row: Metrics) -> None:
        self.returns += [row["return"]] if "return" in row else []
        if row["env_steps"] < max(self.steps / 3, _LEAST_STEPS):
            return
        if not row["episodes"]:
            self.warn("no episode has ended yet. Does the environment end them? Try more steps")
        if not row.get("rewarded_steps", 1):
            self.warn("every reward so far was 0. Try collect.random_moves, or a denser reward")
        early, late = (
            self.returns[: len(self.returns) // 4],
            self.returns[-len(self.returns) // 4 :],
        )
        is_flat = len(early) > 2 and np.mean(late) <= np.mean(early) and not self.is_game
        if self.is_discrete and is_flat and row.get("policy_entropy", 1) < _LEAST_ENTROPY:
            self.warn(
                "the policy has collapsed to one action in each state, and the return has not "
                "risen. Try search.prior_temperature=2, or collect.random_moves"
            )
