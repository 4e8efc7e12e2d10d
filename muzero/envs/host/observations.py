"""From an observation of any Gymnasium space to the one array that a network takes."""

import functools
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from muzero.core.errors import UserError
from muzero.core.progress import warn_once
from muzero.core.types import Image

# The keys that lead to one part of a Dict or Tuple.
_Path = tuple[Any, ...]


def _parts(space: Any, path: _Path = ()) -> list[tuple[_Path, Any]]:
    """In the order of `spaces.flatten`."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [(path, space)]
    inner = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return [part for key, one in inner for part in _parts(one, (*path, key))]


def _size(space: Any) -> int | None:
    try:
        return spaces.flatdim(space)
    except (ValueError, NotImplementedError):
        return None


def _is_image(space: Any) -> bool:
    is_bytes = isinstance(space, spaces.Box) and space.dtype in (np.uint8, bool)
    return is_bytes and len(space.shape) in (2, 3)


def _label(path: _Path) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def _flat(space: Any, value: Any) -> Any:
    if isinstance(space, spaces.Text):
        value = "".join(c for c in value if c in space.character_set)[: space.max_length]
    if isinstance(space, spaces.Discrete) and not space.start <= value < space.start + space.n:
        raise ValueError(f"{value} lies outside {space}")
    if isinstance(space, spaces.Box | spaces.MultiBinary | spaces.Discrete | spaces.MultiDiscrete):
        given = np.asarray(value)
        if given.dtype != space.dtype and space.dtype.kind != "f" and given.dtype.kind in "fiu":
            with np.errstate(invalid="ignore"):
                lost = given[given.astype(space.dtype) != given]
            if lost.size:
                raise ValueError(f"it holds {lost.flat[0]:g}, which {space.dtype} cannot hold")
        if isinstance(space, spaces.Box) and space.dtype.kind == "f":
            return given.astype(np.float32).ravel()
    return np.asarray(spaces.flatten(space, value), np.float32)


class Observations:
    """A Box keeps its shape. Other spaces are flattened, less the parts that cannot be."""

    def __init__(self, space: Any, owner: str) -> None:
        self.space, self.image = space, None
        self._parts = [(path, part, _size(part)) for path, part in _parts(space)]
        self._owner, self._unread = owner, {path: "" for path, _, n in self._parts if n is None}
        self.loss = ""  # says so, once a part that is left out has been seen to change
        self._parts = [part for part in self._parts if part[2] is not None]
        if not self._parts:
            raise UserError(
                f"{owner} has observations {space}, which cannot be flattened to a fixed size"
            )
        total = 0
        for path, part, size in self._parts:
            if isinstance(part, spaces.Text):
                warn_once(f"{owner}: {_label(path)} is text, and is read only as character codes")
            if _is_image(part) and self.image is None:
                self.image = Image(part.shape, max(int(part.high.max()), 1), None, total, not path)
            total += size or 0
        self.shape = space.shape if isinstance(space, spaces.Box) and space.shape else (total,)

    @property
    def readable(self) -> Any:
        """The space, less the entries that no network can read."""
        if not isinstance(self.space, spaces.Dict):
            return self.space
        return spaces.Dict([(key, x) for key, x in self.space.items() if _size(x) is not None])

    def encode(self, observation: Any) -> np.ndarray:
        """Raises ValueError, with the part at fault."""
        self._note_unread(observation)
        flat = []
        for path, space, size in self._parts:
            try:
                value = functools.reduce(lambda outer, key: outer[key], path, observation)
                flat.append(_flat(space, value))
            except (TypeError, ValueError, LookupError, OverflowError) as error:
                raise ValueError(
                    f"an {_label(path)} that does not fit {space}: {error!r}"
                ) from None
            if flat[-1].size != size:
                raise ValueError(
                    f"an {_label(path)} of shape {np.shape(value)}, where the space has shape "
                    f"{space.shape}"
                )
        return np.concatenate(flat).reshape(self.shape)

    def _note_unread(self, observation: Any) -> None:
        for path, first in self._unread.items():
            # A dataset, or a user's own loop, may have left the part out already.
            with suppress(TypeError, LookupError):
                now = repr(functools.reduce(lambda outer, key: outer[key], path, observation))
                self._unread[path] = first or now
                if first not in ("", now):
                    self.loss = (
                        f"{_label(path)} of {self._owner} changes, and no network can read it, "
                        "since it has no fixed size. Use a wrapper that encodes or removes it"
                    )

    def unbatch(self, observation: Any) -> list[Any] | None:
        """A batch is a list, or laid out as by `gymnasium.vector`. None for one observation."""
        if isinstance(observation, list) and isinstance(self.space, spaces.Dict):
            return observation
        if self._is_one(self.space, observation):
            return None
        if isinstance(observation, list):
            return observation
        if isinstance(self.space, spaces.Dict) and not all(map(_size, self.space.values())):
            rows = zip(*observation.values(), strict=True)
            return [dict(zip(observation, row, strict=True)) for row in rows]
        return list(iterate(batch_space(self.space), observation))

    def _is_one(self, space: Any, observation: Any) -> bool:
        if isinstance(space, spaces.Dict):
            return isinstance(observation, Mapping) and all(
                self._is_one(inner, observation[key]) for key, inner in space.items()
            )
        if isinstance(space, spaces.Tuple):
            return len(observation) == len(space) and all(map(self._is_one, space, observation))
        return space.shape is None or np.ndim(observation) <= len(space.shape)
