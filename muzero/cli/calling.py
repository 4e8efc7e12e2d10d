"""What all commands share."""

import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Annotated, Any

from typer import Option

from muzero.cli import show

Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on stdout.")]
Trust = Annotated[bool, Option("--trust", help="Import the code that a stored file names.")]


def call(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    # A command that starts workers must not reserve the GPU memory that they need.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from muzero.runs.process import cache_compilations

    cache_compilations()
    # What a user's environment or a C library prints must not end up among the results.
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            return function(*args, **options)
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def answer(function: Callable[..., Any], shown: Callable[[Any], None], /, **options: Any) -> Any:
    """Call the function with a command's arguments, which it has by the same names, and print."""
    as_json = options.pop("json")
    show.result(found := call(function, **options), as_json, shown)
    return found
