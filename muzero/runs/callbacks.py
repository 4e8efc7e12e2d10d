"""What watches a run. Each callback gets every row of metrics."""

import functools
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from muzero.core.errors import UserError
from muzero.core.progress import warn
from muzero.planners.agent import Agent


class Metrics(dict[str, Any]):
    """One row of metrics.jsonl: a plain dict, with the agent as it was then beside it."""

    def __init__(self, row: Mapping[str, Any], make_agent: Callable[[], Agent]) -> None:
        super().__init__(row)
        self._make_agent = make_agent

    @functools.cached_property
    def agent(self) -> Agent:
        return self._make_agent()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


Callback = Callable[[Metrics], Any]
"""It may return True to save and end the run, or a dict of numbers to add to the row."""


def run_callbacks(
    callbacks: Sequence[Callback], row: dict[str, Any], make_agent: Callable[[], Agent]
) -> bool:
    """Add to `row` what the callbacks return, and say whether one asked to stop."""
    stop = False
    for callback in callbacks:
        answer = callback(Metrics(row, make_agent))
        stop |= answer is True or answer is np.True_
        for name, value in answer.items() if isinstance(answer, dict) else ():
            number = np.asarray(value)[()] if np.ndim(value) == 0 else value
            if not (isinstance(name, str) and isinstance(number, Real)):
                raise UserError(f"a callback returned {name!r}: {value!r:.40}, which is no metric")
            row.setdefault(name, float(number))
    return stop


def clipping_warning(value_limit: float) -> Callback:
    once = functools.cache(warn)

    def check(row: Metrics) -> None:
        if row.get("clipped_targets"):
            once(
                f"some targets lie beyond network.value_limit = {value_limit:g} and are being "
                "clipped. Raise it"
            )

    return check
