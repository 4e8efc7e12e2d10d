"""Making targets is one part: (target network, key, stored window) -> values and policies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from jax import Array

from muzero.networks.network import BoundNetwork
from muzero.training.losses import policy_loss
from muzero.training.replay.ring import Record
from muzero.training.unroll import Unroll


@dataclass(frozen=True)
class Window:
    """W consecutive stored steps from each of B positions. The first K + 1 need targets."""

    steps: Record
    """`reward`, `discount`, `action`, `truncated`, `explored`, and the planner's `policy`,
    `candidates` and `value`, each [W, B, ...]. `observation` and `legal` are [K + 1, B, ...]."""
    states: Any
    """[K + 1, B, ...] The target network's states for those observations."""
    returns: Callable[..., Array]
    """() -> [K + 1, B] The value targets that the config describes. It may be given `values`
    [W, B] to bootstrap from, and those with which a return is `stopped` before a random move."""
    bootstrap: Callable[[], Array]
    """() -> [W, B] The values that `returns` bootstraps from by default."""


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
