"""Copies of an environment that runs in Python, with random numbers of their own."""

import copy
import random
from typing import Any

import gymnasium
import numpy as np

from muzero.core.errors import UserError, cause_of
from muzero.envs.host.contract import HostEnv

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
# Never changed by a step, and slow to copy.
_CONSTANTS = (gymnasium.spaces.Space, gymnasium.envs.registration.EnvSpec)


class Copier:
    """Copies of an adopted copy share its generators, so that each of them sees new draws."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.forget()

    def forget(self) -> None:
        self._shared: dict[int, Any] = {}
        self._untouched: list[tuple[Any, str]] = []

    def adopt(self, live: HostEnv, seed: int | None) -> HostEnv:
        """Copy the real environment. With a `seed`, the copy cannot foresee its random numbers."""
        parts: dict[int, Any] = {}
        try:
            adopted = _deep_copy(live, parts)
        except Exception as error:
            raise UserError(f"{self.name} cannot be copied: {cause_of(error)}") from error
        for number, part in enumerate(parts.values()):
            if isinstance(part, _GENERATORS):
                if seed is not None:
                    _reseed(part, (seed + number) % 2**32)
                self._untouched.append((part, _state_of(part)))
            if isinstance(part, _GENERATORS + _CONSTANTS):
                self._shared[id(part)] = part
        return adopted

    def copy(self, live: HostEnv) -> HostEnv:
        return _deep_copy(live, dict(self._shared))

    def has_drawn(self) -> bool:
        """Whether any copy has used a generator that it holds."""
        return any(_state_of(generator) != state for generator, state in self._untouched)


def layers(live: HostEnv) -> list[Any]:
    """An adapter's environment and all that it wraps, the outermost first."""
    found = [live]
    while (inner := vars(found[-1]).get("env")) is not None and hasattr(inner, "__dict__"):
        found.append(inner)
    return found


def _deep_copy(live: HostEnv, parts: dict[int, Any]) -> HostEnv:
    every = layers(live)
    # A copy is never drawn, and pygame's window and clock cannot be copied.
    parts |= {id(x): None for x in vars(every[-1]).values() if _is_for_drawing(x)}
    # With EzPickle, deepcopy would start the environment afresh, so its attributes are copied.
    afresh = [
        x
        for x in every
        if isinstance(x, gymnasium.utils.EzPickle) and not hasattr(type(x), "__deepcopy__")
    ]
    parts |= {id(x): object.__new__(type(x)) for x in afresh}
    for layer in afresh:
        vars(parts[id(layer)]).update(copy.deepcopy(vars(layer), parts))
    return copy.deepcopy(live, parts)


def _is_for_drawing(part: Any) -> bool:
    if isinstance(part, list | tuple) and part:
        return _is_for_drawing(part[0])
    return type(part).__module__.startswith("pygame")


def _reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        bits.state = type(bits)(seed).state
    else:
        generator.seed(seed)


def global_states() -> tuple[Any, ...]:
    """Of the generators that an environment may use without holding them."""
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2]


def _state_of(generator: Any) -> str:
    """Changes whenever the generator is drawn from."""
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    return repr(copy.deepcopy(generator).random())
