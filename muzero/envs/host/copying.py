"""Copies of an environment that runs in Python, with random numbers of their own."""

import copy
import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import gymnasium
import numpy as np

from muzero.core.errors import UserError, cause_of

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
# Never changed by a step, and slow to copy.
_CONSTANTS = (gymnasium.spaces.Space, gymnasium.envs.registration.EnvSpec)

Live = TypeVar("Live")


class Copier:
    """Copies one environment. With a `seed`, the copy `first` cannot foresee its random numbers.

    Copies of `first` share its generators, so that each of them sees new draws.
    """

    def __init__(self, name: str, live: Any, seed: int | None = None) -> None:
        parts: dict[int, Any] = {}
        self.first = exact_copy(name, live, parts)
        own = [part for part in parts.values() if isinstance(part, _GENERATORS)]
        for number, generator in enumerate(own if seed is not None else ()):
            _reseed(generator, (seed or 0) + number)
        shared = [part for part in parts.values() if isinstance(part, _CONSTANTS)]
        self._shared = {id(part): part for part in (*own, *shared, *_tables(self.first))}
        self._generators = [*own, *_outside_generators(live)]
        self._states = b""
        self.has_drawn()

    def copy(self, live: Live) -> Live:
        return _deep_copy(live, dict(self._shared))

    def has_drawn(self) -> bool:
        """Whether any copy has drawn a random number since this was last asked."""
        before, self._states = self._states, pickle.dumps(list(map(_state_of, self._generators)))
        return before != self._states


def exact_copy(name: str, live: Live, parts: dict[int, Any] | None = None) -> Live:
    """`parts` is filled with the copy of each of its parts, by the id of the original."""
    parts = {} if parts is None else parts
    parts |= {id(table): table for table in _tables(live)}
    if "pygame" in sys.modules:
        parts |= dict.fromkeys(map(id, _for_drawing(list(map(vars, layers(live))))))
    try:
        return _deep_copy(live, parts)
    except Exception as error:
        raise UserError(f"{name} cannot be copied: {cause_of(error)}") from error


def layers(live: Any) -> list[Any]:
    """An environment and all that it wraps, the outermost first."""
    found = [live]
    while (inner := vars(found[-1]).get("env")) is not None and hasattr(inner, "__dict__"):
        found.append(inner)
    return found


def _tables(live: Any) -> list[Any]:
    """Gymnasium's toy-text tasks list all their transitions, and never change the list."""
    inner = layers(live)[-1]
    is_toy = type(inner).__module__.startswith("gymnasium.envs.toy_text")
    return [inner.P] if is_toy and hasattr(inner, "P") else []


def _deep_copy(live: Live, parts: dict[int, Any]) -> Live:
    # With EzPickle, deepcopy would start the environment afresh, so its attributes are copied.
    afresh = [
        x
        for x in layers(live)
        if isinstance(x, gymnasium.utils.EzPickle) and not hasattr(type(x), "__deepcopy__")
    ]
    parts |= {id(x): object.__new__(type(x)) for x in afresh}
    for layer in afresh:
        vars(parts[id(layer)]).update(copy.deepcopy(vars(layer), parts))
    return copy.deepcopy(live, parts)


def _for_drawing(part: Any, depth: int = 4) -> Iterator[Any]:
    """pygame's clocks, fonts and the like. They cannot be copied, and a copy is never drawn."""
    if isinstance(part, list | tuple | dict) and depth:
        for inner in part.values() if isinstance(part, dict) else part:
            yield from _for_drawing(inner, depth - 1)
    elif type(part).__module__.startswith("pygame"):
        try:
            copy.deepcopy(part)
        except Exception:
            yield part


def _outside_generators(live: Any) -> list[Any]:
    """Those that an environment may use without holding them: global, or of its own module."""
    modules = {kind.__module__ for layer in layers(live) for kind in type(layer).__mro__}
    named = (
        x for name in sorted(modules & sys.modules.keys()) for x in vars(sys.modules[name]).values()
    )
    of_libraries: list[Any] = [random.random, np.random.random]
    return [x.__self__ for x in of_libraries] + [x for x in named if type(x) in _GENERATORS]


@contextmanager
def leaving_no_trace(live: Any, seed: int | None = None) -> Iterator[None]:
    """Put the generators outside an environment back afterwards. They may first get a `seed`."""
    generators = _outside_generators(live)
    states = list(map(_state_of, generators))
    for number, generator in enumerate(generators if seed is not None else ()):
        _reseed(generator, (seed or 0) + number)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = state
            else:
                (
                    generator.setstate
                    if isinstance(generator, random.Random)
                    else generator.set_state
                )(state)


def _reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        bits.state = type(bits)(seed % 2**32).state
    else:
        generator.seed(seed % 2**32)


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()
