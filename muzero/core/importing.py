"""Importing what a user names as `py:MODULE:NAME`."""

import importlib
import os
import sys
from typing import Any

from muzero.core.errors import UserError, unknown


def import_from_working_directory() -> None:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def import_named(target: str) -> Any:
    """The object that `MODULE:NAME` names."""
    module_name, _, name = (part.strip() for part in target.partition(":"))
    if not (module_name and name):
        raise UserError(f"expected py:MODULE:FACTORY, got py:{target}")
    import_from_working_directory()
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise UserError(f"cannot import py:{target}: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        raise unknown(f"name in {module_name}", name, dir(module))
    return getattr(module, name)
