"""Frozen, validated settings, with errors that name the key."""

import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple, Self, get_args

import pydantic

from muzero.core.errors import SettingError, UserError, unknown

# Marks a choice among lower-case words, which may be typed in any case.
AnyCase = pydantic.BeforeValidator(lambda x: x.strip().lower() if isinstance(x, str) else x)
# Marks a list of names, of which a single one needs no brackets.
OneOrMore = pydantic.BeforeValidator(lambda x: [x] * bool(x) if isinstance(x, str) else x)
Share = Annotated[float, pydantic.Field(ge=0, le=1)]
Seed = Annotated[int, pydantic.Field(ge=0, lt=2**31)]
# Starts the name under which a config holds the place of an object given in Python.
OBJECT = "object:"
DEEPEST = 32
_BOOLEANS = ("true", "false")
# A comma that no bracket encloses.
_BETWEEN_OPTIONS = re.compile(r",(?![^=]*\])(?![^{]*\})")


def part_name(*built_in: str) -> pydantic.AfterValidator:
    """Marks the name of a part: a built-in one, a factory, or an object given in Python."""

    def checked(text: str) -> str:
        kind, colon, target = text.strip().partition(":")
        if (kind := kind.lower() + colon) not in (*built_in, "py:", OBJECT):
            choices = ", ".join(repr(name) for name in built_in if name)
            raise ValueError(
                f"Input should be {choices}{' or ' * bool(choices)}'py:MODULE:FACTORY'"
            )
        return kind + target

    return pydantic.AfterValidator(checked)


def is_users(name: str) -> bool:
    return name.strip().lower().startswith(("py:", OBJECT))


class Part(NamedTuple):
    """What a class of settings belongs to. Its keys apply only to a config that has chosen it."""

    title: str
    needs: str  # in words
    is_chosen: Callable[[Any], Any]  # of a `Config`


class Settings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    part: ClassVar[Part | None] = None

    @classmethod
    def part_of(cls, name: str) -> Part | None:
        """The one that declares this key. None for a key that always applies."""
        owner = next(kind for kind in cls.__mro__ if name in vars(kind).get("__annotations__", ()))
        return vars(owner).get("part")

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            # A misspelt key is the cause of the missing one beside it, so it comes first.
            first = min(error.errors(), key=lambda e: e["type"] != "extra_forbidden")
        key = ".".join(part for part in first["loc"] if isinstance(part, str))
        given = first["input"]
        if first["type"] == "extra_forbidden":
            key = next(iter(flatten({key: given})), key)
            known = [name for name, _ in cls.described()]
            elsewhere = [name for name in known if name.endswith("." + key.split(".")[-1])]
            hint = f"unknown key {key!r}. Did you mean {elsewhere[0]!r}?" if elsewhere else None
            raise SettingError(key, hint or str(unknown("key", key, known)))
        if first["type"] == "missing":
            raise SettingError(key, f"{key} is missing")
        reason = first["msg"].removeprefix("Value error, ")
        if not key:
            raise SettingError(key, reason)
        raise SettingError(key, f"{key} = {repr(given)[:60]}: {reason[0].lower()}{reason[1:]}")

    @classmethod
    def described(cls) -> Iterator[tuple[str, pydantic.fields.FieldInfo]]:
        """Every dotted key with its declaration."""
        for name, field in cls.model_fields.items():
            kinds = (field.annotation, *get_args(field.annotation))
            inner = [k for k in kinds if isinstance(k, type) and issubclass(k, Settings)]
            if inner:
                yield from ((f"{name}.{key}", leaf) for key, leaf in inner[0].described())
            else:
                yield name, field


def require_shallow(values: Any, what: str) -> None:
    """Refuse tables, lists and dotted keys that nest too deeply, and numbers beyond 64 bits."""
    level = [values]
    for _ in range(DEEPEST):
        if any(type(x) is int and x.bit_length() > 64 for x in level):
            raise UserError(f"{what} holds a whole number of over 64 bits")
        tables = [x for x in level if isinstance(x, Mapping)]
        if any(str(key).count(".") > DEEPEST for table in tables for key in table):
            raise UserError(f"{what} has a key of over {DEEPEST} parts")
        lists = [x for x in level if isinstance(x, list)] + [list(t.values()) for t in tables]
        if not (level := [inner for items in lists for inner in items]):
            return
    raise UserError(f"{what} nests over {DEEPEST} deep")


def flatten(table: Mapping[str, Any]) -> dict[str, Any]:
    """Nested tables as one table of dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`."""
    table: dict[str, Any] = {}
    for key, value in flat.items():
        *path, last = key.split(".")
        inner = table
        for part in path:
            inner = inner.setdefault(part, {})
            if not isinstance(inner, dict):
                raise SettingError(key, f"cannot set {key!r}: {part!r} has a plain value")
        if isinstance(inner.get(last), dict):
            example = f"{key}.{next(iter(inner[last]))}"
            raise SettingError(key, f"{key!r} is a section. Set a key in it, such as {example!r}")
        inner[last] = value
    return table


def parse_value(text: str) -> Any:
    """A TOML value, or else the text itself. True and False may be typed in any case."""
    try:
        return tomllib.loads(f"v = {text.lower() if text.lower() in _BOOLEANS else text}")["v"]
    except (ValueError, RecursionError):
        return text


def parse_options(text: str, keep_case: bool = False) -> dict[str, str]:
    """ "size=7, Rows=[1, 2]" -> {"size": "7", "rows": "[1, 2]"}"""
    options = {}
    for item in filter(str.strip, _BETWEEN_OPTIONS.split(text)):
        key, equals, value = (part.strip() for part in item.partition("="))
        if not (key and equals and value):
            raise UserError(f"expected key=value, got {item.strip()!r}")
        if (key := key if keep_case else key.lower()) in options:
            raise UserError(f"{key!r} is given twice")
        options[key] = value
    return options
