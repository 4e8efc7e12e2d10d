"""The error that a user can put right, and checks that several parts share."""

import difflib
import importlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import psutil

# Bytes that the checks count on, where the work will run on another machine.
assumed_memory: ContextVar[float | None] = ContextVar("assumed_memory", default=None)


class UserError(Exception):
    """Bad input or a condition of the machine. Commands print the message and exit with 2."""


class SettingError(UserError):
    """A wrong key or value. `key` is dotted, so that a caller can tell which part is at fault."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


@contextmanager
def about(place: Any, within: str = "") -> Iterator[None]:
    """Put the place, such as a file or a key, in front of an error that does not start with it."""
    try:
        yield
    except UserError as error:
        if str(error).startswith(tuple(f"{place}{mark}" for mark in (":", ",", " is ", " has "))):
            raise
        raise UserError(f"{place}{within}: {error}") from None


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """An error for an unknown name that suggests the nearest known one."""
    names = {option.lower(): option for option in known}
    if nearest := difflib.get_close_matches(name.lower(), names, n=1):
        hint = f"Did you mean {names[nearest[0]]!r}?"
    elif len(names) <= 20:
        hint = f"Known: {', '.join(names.values()) or 'none'}."
    else:
        hint = ""
    return UserError(f"unknown {kind} {name[:80]!r}. {hint}".rstrip())


def cause_of(error: BaseException) -> str:
    """An exception of someone else's code, in one line."""
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"


def require_extra(module: str, extra: str) -> Any:
    """An optional module, or an error with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(f"{cause_of(error)}. Run: pip install 'muzero[{extra}]'") from None


def available_memory() -> float:
    """Free bytes of the machine, or of the container or batch job if that has fewer."""
    available: float = psutil.virtual_memory().available
    root, own = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
    group = own.read_text().rpartition("0::/")[2].strip() if own.exists() else ""
    for folder in (Path(group), *Path(group).parents):
        file = root / folder / "memory.max"
        if os.path.exists(file) and (limit := file.read_text().strip()).isdigit():
            available = min(available, int(limit))
    return assumed_memory.get() or available


def memory_of(device: Any) -> float:
    """Free bytes for the arrays on a JAX device. A CPU reports none of its own."""
    if assumed_memory.get() or not (found := device and device.memory_stats()):
        return available_memory()
    return found["bytes_limit"] - found["bytes_in_use"]


def require_memory(needed: float, what: str, remedy: str, device: Any = None) -> None:
    """Refuse an allocation of `needed` bytes that would exhaust the host's or a device's memory."""
    available = memory_of(device)
    if needed > available:
        raise UserError(
            f"{what} needs about {needed / 2**30:,.1f} GB of memory, and "
            f"{available / 2**30:,.1f} GB is free. Lower {remedy}."
        )
