"""From a preset, a TOML file or a mapping to a config."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from muzero.config.migrations import FORMAT_VERSION, migrated
from muzero.config.schema import DEFAULTS, PART_KEYS, Config
from muzero.config.value_range import value_range
from muzero.core import trust
from muzero.core.actions import Box
from muzero.core.errors import SettingError, UserError, unknown
from muzero.core.files import check_version, read_text, read_toml
from muzero.core.settings import OBJECT, flatten, nest, parse_value, require_shallow
from muzero.core.types import Task
from muzero.envs import datasets
from muzero.envs.names import make_task
from muzero.training.losses import Loss

PRESETS = Path(__file__).parent / "presets"
# The keys of a table `when.CONDITION` apply only where the task's declared spaces are such.
_CONDITIONS: dict[str, Callable[[Task], Any]] = {
    "no_simulator": lambda task: task.simulator is None,
    "image": lambda task: task.image,
    "continuous": lambda task: isinstance(task.actions, Box),
    "board": lambda task: (
        len(shape := task.observation_shape) == 3
        and min(shape[:2]) > 3
        and shape[0] * shape[1] <= 400
    ),
}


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


def _merged(layers: list[dict[str, Any]], holds: Collection[str] = ()) -> dict[str, Any]:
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
            if inner not in DEFAULTS and inner.split(".")[0] != "user":
                raise SettingError(key, f"{key}: {unknown('key', inner, DEFAULTS)}")
            if condition in holds:
                values[inner] = layer[key]
    return values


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
    source: str | Path | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    is_strict: bool = True,
) -> Config:
    """Resolve a preset's name, a TOML file or a mapping, with overrides by dotted key.

    A preset's keys for a part that is not chosen are dropped. The user's own are refused, or unless
    it `is_strict` listed in `origin.refused`.
    """
    values, path = (dotted(source), None) if isinstance(source, Mapping) else _read(source)
    is_resolved = "format_version" in values and "preset" not in values
    is_in_a_run = path and path.name.lower() == "config.toml"
    stored_in = (
        path
        if path and is_in_a_run and (is_resolved or any(path.parent.glob("*.safetensors")))
        else None
    )
    is_users = bool(path or isinstance(source, Mapping)) and not is_resolved
    config = _resolved(values, path, dotted(overrides or {}), stored_in, is_users)
    trust.require(config.model_dump(), stored_in)
    return config.require_all_apply() if is_strict else config


def read_stored(path: Path, parts: Mapping[str, Any] | None = None) -> Config:
    """A run's config. Whoever imports a part of it must ask `trust` first."""
    return _resolved(_read(path)[0], path, dotted(parts or {}), path, False)


def _is_grid(run: Path | None) -> bool | None:
    """Whether the weights beside a config, if any, are those of the grid model."""
    with suppress(OSError, safetensors.SafetensorError):
        if run:
            with safetensors.safe_open(run.with_name("weights.safetensors"), "numpy") as weights:
                return "params/predictor/kernel" in weights.keys()  # noqa: SIM118
    return None


def _resolved(
    values: dict[str, Any],
    path: Path | None,
    changes: dict[str, Any],
    stored_in: Path | None,
    is_users: bool,
) -> Config:
    trust.grant(changes)
    own = {*changes, *(values if is_users else ())}
    if "preset" not in values:
        values = migrated(values, _is_grid(stored_in))
    layers = [*_layers(values, path), changes]
    if (plain := _merged(layers)).get("data") and not plain.get("env"):
        # The dataset's spaces stand in for an environment, which leaves nothing to evaluate in.
        layers.insert(-1 - is_users, {"monitor.times": 0})
        plain["env"] = changes["env"] = f"{datasets.PREFIX}{plain['data']}"
    asked = dict.fromkeys(
        key.split(".")[1] for layer in layers for key in layer if key.startswith("when.")
    )
    task = None
    if plain.get("env") and (asked or not stored_in or "network.value_limit" not in plain):
        trust.require(env := plain["env"], stored_in)
        task = make_task(str(env) if isinstance(env, int | float) else env)
    holds = tuple(name for name in asked if task and _CONDITIONS[name](task))
    values = _merged(layers, holds) | {"format_version": FORMAT_VERSION}
    objects = _name_objects(values)
    if unset := [key for key, value in values.items() if value is None]:
        raise SettingError(unset[0], f"{unset[0]} = None, which a config file cannot hold")
    values = {key: v.item() if isinstance(v, np.generic) else v for key, v in values.items()}
    try:
        config = Config.parse(nest(values))
        if task and "network.value_limit" not in values:
            config = Config.parse(nest(value_range(config, task) | values))
        config = config.with_origin(
            objects=objects, stored_in=stored_in, task=task, conditions=holds
        ).settled()
    except SettingError as error:
        if path is None or error.key in changes:
            raise
        raise UserError(f"{path}: {error}") from None
    return config.with_origin(
        refused={k: text for k, text in config.origin.refused.items() if k in own}
    )
