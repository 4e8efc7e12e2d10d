"""Making targets is one part: (target network, key, stored window) -> values and policies."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from jax import Array

from muzero.networks.network import BoundNetwork
from muzero.training.losses import policy_loss
from muzero.training.replay.ring import Record
from muzero.training.targets.returns import ValueTarget, value_targets
from muzero.training.unroll import Unroll


@dataclass(frozen=True)
class Window:
    """W consecutive stored steps from each of B positions. The first K + 1 need targets.

    With a learned memory, B counts sequences, and K + `learn.sequence` steps need targets.
    """

    steps: Record
    """`reward`, `discount`, `action`, `truncated`, `explored`, and the planner's `policy`,
    `candidates` and `value`, each [W, B, ...]. `observation` and `legal` are [K + 1, B, ...]."""
    states: Any
    """[K + 1, B, ...] The target network's states for those observations."""
    values: Array
    """[W, B] Those that `targets.bootstrap` names."""
    target: ValueTarget
    gamma: float
    n_step: int
    horizon: Any = None  # [B] rewards after which a return stops sooner

    def bootstrap(self) -> Array:
        return self.values

    def returns(self, values: Any = None, stopped: Any = None) -> Array:
        """[K + 1, B] The value targets that the config describes. It may be given other `values`
        [W, B] to bootstrap from, and those with which a return is `stopped` before a random move.
        """
        steps = self.steps if stopped is None else self.steps._replace(value=stopped)
        values = self.values if values is None else values
        return value_targets(self.target, steps, values, self.gamma, self.n_step, self.horizon)


class Improved(NamedTuple):
    """What positions are worth, and how to play them."""

    value: Array  # [K + 1, B]
    policy: Array  # [K + 1, B, A]; or [K + 1, B, n], over `candidates`
    candidates: Any = None  # [K + 1, B, n, D] where actions are vectors


class TargetMaker(ABC):
    reads: Collection[str] = ("policy", "value")
    """Which of the planner's stored results it uses. Reanalyse runs only if it uses any."""
    lags: bool = False
    """Unless `learn.target_rate` is set: use the weights that the iteration began with."""

    @abstractmethod
    def __call__(self, network: BoundNetwork, key: Array, window: Window) -> tuple[Any, ...]:
        """(value, policy) or (value, policy, candidates), as in `Improved`."""

    def policy_loss(self, unroll: Unroll) -> Array:
        """[] By default the cross-entropy with the policy target."""
        return policy_loss(unroll)


@dataclass(frozen=True)
class SearchTargets(TargetMaker):
    """MuZero's: the policy that the planner found, and the return that followed."""

    reads: Collection[str] = ("policy", "value")

    def __call__(self, network: BoundNetwork, key: Array, window: Window) -> Improved:
        value, found = window.returns(), (window.steps.policy, window.steps.candidates)
        return Improved(value, *jax.tree.map(lambda x: x[: len(value)], found))
