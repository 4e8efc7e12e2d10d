"""A stored file never decides alone what code runs, or what program starts.

It may name only code that this user has named before, on this machine. Each such name is kept as a
file, so that deleting the file withdraws it.
"""

import functools
import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from muzero.core.errors import UserError
from muzero.core.settings import parse_options

# A variable of the environment, so that the workers of an experiment inherit it.
_TRUSTS_ALL = "MUZERO_TRUST"
_AS_OPTION = re.compile(r"=\s*(py\s*:[^,]*)", re.IGNORECASE)
# gym:MODULE:ID and gym:PACKAGE/ID import, and an environment may import what an option names.
_IN_LIBRARY = re.compile(r"[:/](?![^:/]*=)|=.*:", re.DOTALL)
_in_this_process: set[Path] = set()  # for a home folder that cannot be written

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def code_in(value: Any) -> Iterator[str]:
    """Every name of code among the texts of nested tables and lists, with its arguments."""
    if isinstance(value, Mapping | list | tuple):
        for inner in value.items() if isinstance(value, Mapping) else value:
            yield from code_in(inner)
    elif isinstance(value, str):
        kind, colon, rest = (part.strip() for part in value.partition(":"))
        kind = kind.lower() + colon
        is_library = kind in ("gym:", "atari:", "openspiel:", "pettingzoo:")
        if kind == "py:" or (is_library and _IN_LIBRARY.search(rest.removeprefix("ALE/"))):
            yield kind + rest
        else:
            yield from (*_programs(value), *code_in(_AS_OPTION.findall(value)))


def _programs(planner: str) -> Iterator[str]:
    kind, _, options = planner.partition(":")
    if kind.strip().lower() == "gtp":
        yield f"gtp:program={parse_options(options).get('program')}"


def _file_of(name: str) -> Path:
    home = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    return home / "muzero/trusted" / hashlib.sha256(repr(name).encode()).hexdigest()


def _is_trusted(name: str) -> bool:
    return (file := _file_of(name)) in _in_this_process or os.path.exists(file)


def grant(value: Any) -> None:
    """Note the code in something that the user has typed."""
    for name in code_in(value):
        if not _is_trusted(name):
            _in_this_process.add(file := _file_of(name))
            with suppress(OSError):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(f"{name!r}\n", "utf-8")


def require(value: Any, stored_in: Path | None) -> None:
    """Refuse the code that a stored file names, unless it is trusted. None stands for the user."""
    if stored_in is None or os.environ.get(_TRUSTS_ALL) == "1":
        return grant(value)
    if names := [name for name in dict.fromkeys(code_in(value)) if not _is_trusted(name)]:
        raise UserError(
            f"{stored_in} names the code {', '.join(map(repr, names))}, which you have not used on "
            "this machine. If you trust it, add --trust, or in Python trust=True"
        )


@contextmanager
def trusting(trust: bool) -> Iterator[None]:
    if not trust or os.environ.get(_TRUSTS_ALL) == "1":
        yield
        return
    os.environ[_TRUSTS_ALL] = "1"
    try:
        yield
    finally:
        del os.environ[_TRUSTS_ALL]


def takes_trust(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Gives effect to a function's keyword `trust`."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with trusting(options.get("trust") is True):
            return function(*arguments, **options)

    return call
