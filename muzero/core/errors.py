"""The error that a user can put right, and checks that several parts share."""

import difflib
from collections.abc import Iterable
from contextvars import ContextVar
from pathlib import Path

import psutil

# Bytes that the checks count on, where the work will run on another machine.
assumed_memory: ContextVar[float | None] = ContextVar("assumed_memory", default=None)


class UserError(Exception):
    """Bad input or a condition of the machine. Commands print the message and exit with 2."""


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


def require_memory(needed: float, what: str, remedy: str) -> None:
    """Refuse an allocation of `needed` bytes that would exhaust the machine or its container."""
    available: float = psutil.virtual_memory().available
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (limit := container.read_text().strip()).isdigit():
        available = min(available, int(limit))
    available = assumed_memory.get() or available
    if needed > available:
        raise UserError(
            f"{what} needs about {needed / 2**30:,.1f} GB of memory, and "
            f"{available / 2**30:,.1f} GB is free. Lower {remedy}."
        )
