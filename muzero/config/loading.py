"""From a preset, a TOML file or a mapping to a config."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from muzero.config.migrations import FORMAT_VERSION
from muzero.config.schema import PART_KEYS, Config
from muzero.config.value_range import value_range
from muzero.core import trust
from muzero.core.actions import Box
from muzero.core.errors import UserError, unknown
from muzero.core.files import check_version, read_text, read_toml
from muzero.core.settings import (
    OBJECT,
    SettingError,
    flatten,
    nest,
    parse_value,
    require_shallow,
)
from muzero.core.types import Task
from muzero.envs import datasets
from muzero.envs.names import make_task
from muzero.envs.survey import survey_of
from muzero.training.losses import Loss

PRESETS = Path(__file__).parent / "presets"
# The keys of a table `when.CONDITION` apply only where that holds.
_CONDITIONS = [
    "no_simulator",
    "image",
    "continuous",
    "joints",
    "learned",
    "vector_model",
    "gaussian",
    "binary",
    "binary_model",
    "board",
]
_KEYS = dict(Config.described())


def presets() -> dict[str, str]:
    """Each preset's name and description, which is the comment on its first line."""
    paths = sorted(PRESETS.glob("*.toml"), key=lambda path: path.stem)
    return {path.stem: read_text(path).split("\n")[0].lstrip("# ") for path in paths}


def dotted(table: Mapping[str, Any]) -> dict[str, Any]:
    """A table as dotted, lower-case keys."""
    require_shallow(table, "the config")
    flat: dict[str, Any] = {}
    for key, value in flatten(table).items():
        name = str(key).strip().lower()
        if name in flat:
            raise SettingError(name, f"{name!r} is set twice")
        flat[name] = value
    return flat


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """["steps=1e4", "env=cartpole"] -> {"steps": 10000.0, "env": "cartpole"}"""
    values = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise UserError(f"expected KEY=VALUE, got {assignment!r}")
        values[key.lower()] = parse_value(text)
    return values


def line_of(path: Path, key: str, start: int = 0) -> int | None:
    """The first line from `start` that sets a dotted key, by its longest ending that is found."""
    lines, parts = read_text(path).split("\n"), key.split(".")
    for skipped in range(len(parts)):
        name = r"[\"']?\s*\.\s*[\"']?".join(map(re.escape, parts[skipped:]))
        pattern = re.compile(rf"^[^#]*?(?<![\w-]){name}[\"']?\s*=", re.IGNORECASE)
        for number, line in enumerate(lines, 1):
            if number >= start and pattern.search(line):
                return number
    return None


def _read(source: str | Path) -> tuple[dict[str, Any], Path | None]:
    """The dotted keys of a preset or file, and the path of a user's file."""
    name, path = str(source).strip().lower(), Path(source).expanduser()
    if is_preset := name in presets():
        path = PRESETS / f"{name}.toml"
    elif path.is_dir():
        path /= "config.toml"
    elif not path.exists() and not name.endswith(".toml"):
        raise unknown("preset", str(source), presets())
    values = dotted(read_toml(path))
    check_version(values.get("format_version", FORMAT_VERSION), FORMAT_VERSION, path)
    return values, None if is_preset else path


def _layers(values: dict[str, Any], path: Path | None) -> list[dict[str, Any]]:
    """The presets that `values` builds on, the deepest first, and then `values`."""
    if "preset" not in values:
        return [values]
    base = str(values.pop("preset"))
    if base.strip().lower() not in presets():
        raise UserError(f"{f'{path}: ' if path else ''}{unknown('preset', base, presets())}")
    return [*_layers(*_read(base)), values]


def _merged(layers: list[dict[str, Any]], holds: Mapping[str, Any]) -> dict[str, Any]:
    """A layer's conditional keys beat its plain ones, and lose to all keys of later layers."""
    values: dict[str, Any] = {}
    for layer in layers:
        values |= {key: value for key, value in layer.items() if not key.startswith("when.")}
        for key in filter(lambda key: key.startswith("when."), layer):
            condition, _, inner = key.removeprefix("when.").partition(".")
            if condition not in _CONDITIONS:
                raise unknown("condition", condition, _CONDITIONS)
            if inner in ("", "env"):
                raise UserError(f"{key}: a condition takes a table of keys other than env")
            if inner not in _KEYS and inner.split(".")[0] != "user":
                raise SettingError(key, f"{key}: {unknown('key', inner, _KEYS)}")
            if holds.get(condition):
                values[inner] = layer[key]
    return values


def _is_binary(task: Task, data: Any) -> bool:
    if not data:
        return survey_of(task).is_binary
    first = next(datasets.Dataset(str(data)).trajectories())
    return all(np.isin(task.encode(x), (0, 1)).all() for x in first.observations[:1000])


def _conditions(layers: list[dict[str, Any]], find_task: Callable[[], Task]) -> dict[str, Any]:
    """Which of them hold."""
    values = _merged(layers, {})
    if values.get("env", "") == "" or not any(key.startswith("when.") for x in layers for key in x):
        return {}
    task = find_task()
    holds = {
        "no_simulator": task.simulator is None,
        "image": task.image,
        "continuous": isinstance(task.actions, Box),
        "joints": isinstance(task.actions, Box) and np.prod(task.actions.shape) > 1,
    }
    if any(key.startswith("when.binary") for layer in layers for key in layer):
        holds["binary"] = _is_binary(task, values.get("data"))
    shape = task.observation_shape
    holds["board"] = len(shape) == 3 and min(shape[:2]) > 3 and shape[0] * shape[1] <= 400
    values = _merged(layers, holds)

    def has(key: str, default: str) -> bool:
        return str(values.get(key, default)).strip().lower() == default

    learned = "model" not in values or not has("model", "simulator")
    holds |= {
        "learned": learned,
        "binary_model": learned and holds.get("binary"),
        "vector_model": learned and has("network.layout", "vector") and has("network.model", ""),
        "gaussian": learned and holds["continuous"] and has("network.box_policy", "gaussian"),
    }
    return holds


def _chosen(config: Config, own: Mapping[str, Any], base: Mapping[str, Any]) -> set[str]:
    def differs(key: str) -> bool:
        return bool(attrgetter(key)(config) != base.get(key, _KEYS[key].default))

    return {key for key in own if key in _KEYS and differs(key)}


def _name_objects(values: dict[str, Any]) -> dict[str, Any]:
    """Put a name in place of each Python object among `values`. Returns the objects by name."""
    objects: dict[str, Any] = {}

    def named(value: Any) -> Any:
        # `--set env=2048` arrives as a number.
        if isinstance(value, str | Path) or type(value) is int:
            return str(value)
        if value is None or isinstance(value, float | bool):
            return value
        label = value.name if isinstance(value, Loss) else getattr(value, "__name__", None)
        name = OBJECT + str(label or type(value).__name__).strip("<>")
        while name in objects:
            name += "+"
        objects[name] = value
        return name

    for key in filter(values.__contains__, ("env", "init", "data", *PART_KEYS)):
        several = key == "learn.losses" and type(values[key]) in (list, tuple)
        values[key] = list(map(named, values[key])) if several else named(values[key])
    return objects


def load_config(
    source: str | Path | Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> Config:
    """Resolve a preset's name, a TOML file or a mapping, with overrides by dotted key."""
    config = _resolved(source, overrides, False)
    trust.require(config.model_dump(), config.stored_in)
    return config


def read_stored(path: Path, parts: Mapping[str, Any] | None = None) -> Config:
    """A run's config. Whoever imports a part of it must ask `trust` first."""
    return _resolved(path, parts, True)


def _is_of_a_run(path: Path | None, is_whole: bool) -> bool:
    if path is None or path.name.lower() != "config.toml":
        return False
    return is_whole or any(path.parent.glob("*.safetensors"))


def _resolved(
    source: str | Path | Mapping[str, Any], overrides: Mapping[str, Any] | None, is_of_a_run: bool
) -> Config:
    values, path = (dotted(source), None) if isinstance(source, Mapping) else _read(source)
    trust.grant(changes := dotted(overrides or {}))
    # A run's own config holds every key, so it does not show which ones a user chose.
    is_stored = all(key in values for key, field in _KEYS.items() if not field.json_schema_extra)
    stored_in = path if is_of_a_run or _is_of_a_run(path, is_stored) else None
    is_given = is_stored or not (path or isinstance(source, Mapping))
    layers = [*_layers(values, path), changes]
    first_own, plain = -1 if is_given else -2, _merged(layers, {})
    if plain.get("data") and not plain.get("env"):
        # The dataset's spaces stand in for an environment, which leaves nothing to evaluate in.
        layers.insert(len(layers) + first_own, {"monitor.times": 0})
        changes["env"] = f"{datasets.PREFIX}{plain['data']}"

    @cache
    def find_task() -> Task:
        trust.require(env := _merged(layers, {})["env"], stored_in)
        return make_task(str(env) if isinstance(env, int | float | None) else env)

    holds = _conditions(layers, find_task)
    values = _merged(layers, holds)
    objects = _name_objects(values)
    if unset := [key for key, value in values.items() if value is None]:
        raise SettingError(unset[0], f"{unset[0]} = None, which a config file cannot hold")
    values = {key: v.item() if isinstance(v, np.generic) else v for key, v in values.items()}
    try:
        config = Config.parse(nest(values))
        if "network.value_limit" not in values and config.env:
            layers.insert(0, value_range(config, find_task()))
            config = Config.parse(nest(layers[0] | values))
    except SettingError as error:
        if path is None or error.key in changes:
            raise
        line = line_of(path, error.key)
        raise UserError(f"{path}{f', line {line}' if line else ''}: {error}") from None
    check_version(config.format_version, FORMAT_VERSION, path or "the config")
    config.objects.update(objects)
    config._stored_in = stored_in
    own, base = _merged(layers[first_own:], holds), _merged(layers[:first_own], holds)
    config.chosen.update(_chosen(config, own, base))
    return config
