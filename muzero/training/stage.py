"""A stretch of training with one actor and one loss. Only AlphaGo has more than one."""

from collections.abc import Callable
from dataclasses import dataclass

from muzero.networks.network import Weights
from muzero.training.actors import Actor
from muzero.training.learner import Learner


@dataclass(frozen=True)
class Stage:
    actor: Actor
    learner: Learner
    share: float = 1.0
    """Of the run's iterations."""
    on_policy: bool = False
    """Learn only from the last iteration's steps."""
    keep: Callable[[Weights, float], Weights] = lambda weights, progress: weights
    """Applied after each iteration."""
