"""A user's own parts: from `py:MODULE:FACTORY`, or an object given in Python, to the part."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from muzero.config.schema import Config
from muzero.core import trust
from muzero.core.errors import SettingError, UserError, cause_of
from muzero.core.importing import import_named
from muzero.core.settings import OBJECT
from muzero.core.types import Task
from muzero.envs.datasets import PREFIX, logged_task
from muzero.envs.names import make_task
from muzero.envs.spaces import read_spaces

_PASSED_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_KINDS = {
    "learn.losses": "loss",
    "targets.value": "value target",
    "targets.maker": "target maker",
    "network.heads": "heads module",
}


def given_object(config: Config, key: str, name: str) -> Any:
    if name not in config.origin.objects:
        how = "env=..." if key == "env" else f"parts={{{key!r}: ...}}"
        raise SettingError(
            key,
            f"this run's {key} was the Python object {name.removeprefix(OBJECT)}, which is not "
            f"stored with it. Pass it again, as in muzero.load(run, {how})",
        )
    return config.origin.objects[name]


def task_of(config: Config) -> Task:
    """The environment that a run trains on."""
    if config.origin.task is not None:
        return config.origin.task
    trust.require(name := config.env, config.origin.stored_in)
    if (
        name.startswith(PREFIX)
        and config.origin.stored_in
        and (kept := read_spaces(config.origin.stored_in.parent))
    ):
        return logged_task(name.removeprefix(PREFIX), *kept)
    return make_task(given_object(config, "env", name) if name.startswith(OBJECT) else name)


def of_kind(part: Any, kind: type) -> Any:
    if not isinstance(part, kind):
        foreign = {"Module": "a Flax module", "GradientTransformation": "an optax transformation"}
        wanted = foreign.get(kind.__name__, f"a muzero.{kind.__name__}")
        raise UserError(f"expected {wanted}, got {part!r:.60}")
    return part


def _parameters(factory: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(factory).parameters.values())
    except ValueError:  # Some functions written in C have no signature.
        return []


class Parts:
    """Makes the parts of one config, and notes which `user.` keys they take."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.unused = set(config.user)

    @contextmanager
    def blaming(self, key: str, name: str = "") -> Iterator[None]:
        """Report a fault in a user's code as one of that part."""
        try:
            yield
        except SettingError:
            raise
        except Exception as error:
            part = f"{_KINDS.get(key, key.split('.')[1])} {name or self.config.part_name(key)}"
            cause = str(error) if isinstance(error, UserError) else cause_of(error)
            raise SettingError(key, f"the {part} fails ({cause})") from error

    def make(
        self, key: str, section: Any, kind: type = object, name: str = "", **offered: Any
    ) -> Any:
        """The part that `key` names. `section` is the table of the config that `key` is in.

        A factory with an argument named in `offered` gets that value.
        """
        name = name or self.config.part_name(key).strip()
        trust.require(name, self.config.origin.stored_in)
        with self.blaming(key, name):
            if is_object := name.startswith(OBJECT):
                made = given_object(self.config, key, name)
            else:
                made = import_named(name.partition(":")[2])
            is_factory = inspect.isclass(made) or (key == "learn.optimizer" and callable(made))
            if is_factory or not is_object:
                made = made(**self._arguments(_parameters(made), section, offered))
            return of_kind(made, kind)

    def _arguments(
        self, parameters: list[inspect.Parameter], section: Any, offered: Mapping[str, Any]
    ) -> Mapping[str, Any]:
        user, arguments = self.config.user, {}
        for parameter in parameters:
            name = parameter.name
            if name == "settings":
                arguments[name] = section
            elif name in offered:
                arguments[name] = offered[name]
            elif name == "user" or parameter.kind is parameter.VAR_KEYWORD:
                taken = {key.lower() for key in arguments}
                rest = {key: value for key, value in user.items() if key not in taken}
                arguments |= {name: dict(user)} if parameter.kind in _PASSED_BY_NAME else rest
                self.unused.clear()
            elif parameter.kind in _PASSED_BY_NAME and name.lower() in user:
                arguments[name] = user[name.lower()]
                self.unused.discard(name.lower())
            elif parameter.kind in _PASSED_BY_NAME and parameter.default is parameter.empty:
                raise UserError(
                    f"it is called as a factory that returns the part, and its argument {name!r} "
                    f"has no value. Set user.{name.lower()}"
                )
        return arguments
