"""A stretch of training with one actor and one loss. Only AlphaGo has more than one."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from muzero.networks.network import Weights
from muzero.training.acting.actors import Actor
from muzero.training.learner import Learner


@dataclass(frozen=True)
class Stage:
    actor: Actor
    learner: Learner
    share: float = 1.0
    """Of the run's iterations."""
    on_policy: bool = False
    """Learn only from the last iteration's steps."""
    keep: Callable[[Any, float], Weights] = lambda weights, progress: weights
    """Applied after each iteration."""
    reanalyser: Actor | None = None
    """Searches stored positions again, if the targets have a use for that."""


def spans(stages: Sequence[Stage], planned: int, iterations: int) -> list[range]:
    """The iterations of each stage, as shares of those first `planned`. The last takes the rest."""
    shares = itertools.accumulate((stage.share * planned for stage in stages[:-1]), initial=0)
    cuts = [*map(round, shares), iterations]
    return list(map(range, cuts, cuts[1:]))
