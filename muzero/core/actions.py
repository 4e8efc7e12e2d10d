"""The three kinds of action. An action is one whole number, or a flat vector of D numbers."""

import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from muzero.core.errors import UserError

# Some environments write the largest float where they mean infinity.
_LARGEST_BOUND = 1e30
MOST_VALUES = 4096


class OddAction(UserError):
    """One that the environment does not have. `index` is its place in a batch."""

    def __init__(self, message: str, index: int = 0) -> None:
        super().__init__(message)
        self.index = index


def _mask(given: Any, size: int) -> np.ndarray:
    mask = np.asarray(given)
    if mask.shape != (size,):
        raise ValueError(f"an action_mask of shape {mask.shape} for {size} actions")
    if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
        raise ValueError(f"the action_mask {given!r:.60}, which holds more than 0 and 1")
    if not mask.any():
        raise ValueError("an action_mask that allows no action")
    return mask.astype(bool)


class Actions(ABC):
    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> type:
        return np.int32

    @property
    def num_discrete(self) -> int:
        """The number of actions: 0 where they are vectors, which are never listed."""
        return 0

    @property
    def mask_size(self) -> int:
        return self.num_discrete

    def mask(self, given: Any) -> np.ndarray:
        """[mask_size] bool, from an environment's mask. Raises ValueError."""
        raise ValueError("an action_mask, which real-valued actions cannot have")

    def allowed(self, action: Any, legal: Any) -> Any:
        """[B] Whether each action is legal under its mask."""
        return np.ones(len(action), bool)

    def spread_legal(self, shares: Any, legal: Any) -> Any:
        """As `spread`, for vectors, with one mask [..., mask_size] for each."""
        return self.spread(shares)

    @abstractmethod
    def features(self, action: Any) -> Any:
        """[..., *shape] -> [..., F] as a network is shown it, in NumPy or in JAX."""

    @abstractmethod
    def spread(self, shares: Any) -> Any:
        """Uniform actions, from uniform numbers in (0, 1) of the same shape."""

    def any_legal(self, random: np.random.Generator, legal: Any) -> Any:
        """One uniformly drawn legal action, on the host."""
        if not self.num_discrete:
            return self.spread_legal(random.random(self.shape, np.float32), legal)
        choices = np.asarray(legal).nonzero()[0]
        return int(choices[random.integers(len(choices))])

    def random(self, key: Array, leading: tuple[int, ...]) -> Array:
        return self.spread(jax.random.uniform(key, leading + self.shape))

    @property
    @abstractmethod
    def bounds(self) -> tuple[Any, Any]:
        """The least and the greatest of each number."""

    def checked(self, given: Any, batch: tuple[int, ...], first: int = 0) -> np.ndarray:
        """A user's actions as [*batch, *shape]. They count from `first`."""
        try:
            action = (np.asarray(given, float) - first).reshape(batch + self.shape)
        except (TypeError, ValueError):
            action = None
        if action is None:
            wanted = f"{batch[0]} actions" if batch else "one action"
            raise UserError(f"expected {wanted} of an environment with {self}, got {given!r:.80}")
        low, high = (np.broadcast_to(x, action.shape) for x in self.bounds)
        with np.errstate(invalid="ignore"):
            is_odd = ~np.isclose(action.clip(low, high).astype(self.dtype), action, rtol=1e-6)
        for place in map(tuple, np.argwhere(is_odd)[:1]):
            kind = "numbers" if self.dtype == np.float32 else "whole numbers"
            raise OddAction(
                f"an action holds {action[place] + first:g}, where an environment with {self} "
                f"takes {kind} from {low[place] + first:g} to {high[place] + first:g}",
                place[0] if batch else 0,
            )
        return action.astype(self.dtype)

    def name(self, action: Any) -> str:
        return " ".join(f"{number:.3g}" for number in np.ravel(action))


@dataclass(frozen=True)
class Choice(Actions):
    """One of `count` actions."""

    count: int

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def num_discrete(self) -> int:
        return self.count

    def mask(self, given: Any) -> np.ndarray:
        return _mask(given, self.count)

    def allowed(self, action: Any, legal: Any) -> Any:
        return legal[np.arange(len(action)), action]

    def features(self, action: Any) -> Any:
        return (action[..., None] == np.arange(self.count, dtype=np.int32)).astype(np.float32)

    def spread(self, shares: Any) -> Any:
        return (shares * self.count).astype(np.int32).clip(0, self.count - 1)

    @property
    def bounds(self) -> tuple[Any, Any]:
        return 0, self.count - 1

    def random(self, key: Array, leading: tuple[int, ...]) -> Array:
        return jax.random.randint(key, leading, 0, self.count)

    def __str__(self) -> str:
        return f"{self.count} actions"


@dataclass(frozen=True)
class _Vector(Actions):
    low: tuple[float, ...]
    high: tuple[float, ...]  # included

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.low),)

    @property
    def bounds(self) -> tuple[Any, Any]:
        return self.low, self.high


class Box(_Vector):
    """Real numbers."""

    @property
    def dtype(self) -> type:
        return np.float32

    @property
    def _middle_and_radius(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.array([self.low, self.high])
        return ((high + low) / 2).astype(np.float32), ((high - low) / 2).astype(np.float32)

    def features(self, action: Any) -> Any:
        """Scaled to [−1, 1]."""
        middle, radius = self._middle_and_radius
        return (action - middle) / np.where(radius > 0, radius, 1)

    def from_features(self, features: Any) -> Any:
        middle, radius = self._middle_and_radius
        return (middle + radius * features).clip(*np.array([self.low, self.high], np.float32))

    def spread(self, shares: Any) -> Any:
        return self.from_features(2 * shares - 1)

    def __str__(self) -> str:
        return f"actions of {len(self.low)} real number(s)"


@dataclass(frozen=True)
class MultiChoice(_Vector):
    """Whole numbers. A mask has a row for each, as long as the longest, and is kept flat."""

    masked: bool = field(default=False, compare=False)

    @property
    def mask_size(self) -> int:
        return self.masked * len(self.low) * int(self.sizes.max())

    def mask(self, given: Any) -> np.ndarray:
        """From a mask for each number, or from all of those end to end."""
        if not self.masked:
            raise ValueError("an action_mask, though its first reset gave none")
        flat = (
            np.concatenate([np.ravel(row) for row in given]) if np.iterable(given) else np.ones(0)
        )
        if len(flat) != self.sizes.sum():
            raise ValueError(f"an action_mask of {len(flat)} entries for {self.sizes} values")
        rows = np.zeros((len(self.low), self.sizes.max()), bool)
        for row, own in zip(rows, np.split(flat, self.sizes.cumsum()[:-1]), strict=True):
            row[: len(own)] = _mask(own, len(own))
        return rows.ravel()

    def allowed(self, action: Any, legal: Any) -> Any:
        if not legal.shape[-1]:
            return super().allowed(action, legal)
        places = np.arange(len(self.low)) * self.sizes.max() - np.array(self.low, np.int32)
        return legal[np.arange(len(action))[:, None], action + places].all(-1)

    def spread_legal(self, shares: Any, legal: Any) -> Any:
        if not legal.shape[-1]:
            return self.spread(shares)
        exists = np.arange(self.sizes.max()) < self.sizes[:, None]
        below = (legal.reshape(*legal.shape[:-1], *exists.shape) & exists).cumsum(-1)
        chosen = (shares * below[..., -1]).astype(np.int32).clip(0, below[..., -1] - 1)
        return np.array(self.low, np.int32) + (below <= chosen[..., None]).sum(-1, dtype=np.int32)

    @property
    def sizes(self) -> np.ndarray:
        return np.subtract(self.high, self.low).astype(np.int32) + 1

    def features(self, action: Any) -> Any:
        """Each number one-hot."""
        values = itertools.chain(
            *(range(int(a), int(b) + 1) for a, b in zip(self.low, self.high, strict=True))
        )
        owner = np.repeat(np.arange(len(self.low)), self.sizes)
        return (action[..., owner] == np.fromiter(values, np.int32)).astype(np.float32)

    def spread(self, shares: Any) -> Any:
        steps = (shares * self.sizes).astype(np.int32).clip(0, self.sizes - 1)
        return np.array(self.low, np.int32) + steps

    def __str__(self) -> str:
        return f"actions of {len(self.low)} whole number(s)"


def from_space(space: Any, owner: str) -> Actions:
    """The actions of a Gymnasium space, or an error that says why there are none."""

    def refusal(reason: str) -> UserError:
        return UserError(f"{owner} has the actions {space!s:.200}. {reason}")

    if isinstance(space, spaces.Discrete):
        return Choice(int(space.n))
    if isinstance(space, spaces.Tuple | spaces.Dict):
        inner = list(space.values() if isinstance(space, spaces.Dict) else space)
        parts: list[Any] = [
            MultiChoice((float(x.start),), (float(x.start + x.n - 1),))
            if isinstance(x, spaces.Discrete)
            else from_space(x, owner)
            for x in inner
        ]
        if len({type(part) for part in parts}) != 1:
            raise refusal(
                "Their parts must all be whole numbers, or all real. Cut the real ones into bins"
            )
        return type(parts[0])(
            *(sum((getattr(x, end) for x in parts), ()) for end in ("low", "high"))
        )
    if isinstance(space, spaces.MultiDiscrete):
        low, high = space.start.astype(float), space.start.astype(float) + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    elif isinstance(space, spaces.Box):
        low, high = space.low.astype(float), space.high.astype(float)
    else:
        raise refusal(
            "Only Discrete, MultiDiscrete, MultiBinary, Box, Tuple and Dict are supported"
        )
    if not low.size:
        raise refusal("They hold no number")
    if max(np.abs(low).max(), np.abs(high).max()) > _LARGEST_BOUND:
        raise refusal("They are unbounded, and a policy needs finite bounds to draw between")
    bounds = tuple(low.ravel().tolist()), tuple(high.ravel().tolist())
    if jnp.issubdtype(space.dtype, jnp.floating):
        return Box(*bounds)
    if (high - low).max() >= MOST_VALUES or max(-low.min(), high.max()) >= 2**31:
        raise refusal(f"Each whole number may take {MOST_VALUES:,} values, within ±2³¹")
    return MultiChoice(*bounds)
