"""A tuning file: what is fixed, what ranges, and on which seeds."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import Field, model_validator

from muzero.config.loading import dotted, load_config
from muzero.config.schema import Config
from muzero.core.errors import SettingError, UserError, about, unknown
from muzero.core.files import check_version, read_toml
from muzero.core.settings import AnyCase, OneOrMore, Seed, Settings, nest
from muzero.envs.names import make_task
from muzero.experiments.spec.plan import Slurm, as_on_a_node
from muzero.experiments.spec.schema import Table, lowered
from muzero.experiments.spec.source import check_run

FORMAT_VERSION = 1
_NOT_TUNED = ("seed", "env", "preset", "monitor")


class Interval(Settings):
    low: int | float
    """The least value. If both ends are whole numbers and so is the key, all values are."""
    high: int | float
    """The greatest."""
    log: bool = False
    """Search evenly in the logarithm."""


class Tuning(Settings):
    format_version: int = FORMAT_VERSION
    """Version of this file format."""
    preset: str
    """A preset or config file to start from."""
    env: Annotated[list[str], OneOrMore] = Field(default_factory=list)
    """One environment or a list; by default the preset's."""
    set: Table = Field(default_factory=dict)
    """Config keys that stay fixed."""
    range: Table
    """Config keys to search, each with a list of choices or with `{low, high, log}`."""
    trials: int = Field(default=20, ge=1, le=10_000)
    """Configs to try."""
    seeds: list[Seed] = Field(default=[1000, 1001], min_length=1, max_length=100)
    """Each trial trains on these, in every environment."""
    confirm_seeds: list[Seed] = Field(default=[0, 1, 2, 3, 4], min_length=1, max_length=100)
    """The best config and the starting one are then compared on these."""
    objective: Annotated[Literal["curve", "final"], AnyCase] = "curve"
    """A run's score: the mean of its evaluations, which rewards learning early, or the last."""
    prune: bool = True
    """Stop a trial whose evaluations are below the median of the finished ones."""
    scale: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """With several environments: for each, the returns that count as 0 and 1."""
    measure: Table = Field(default_factory=dict)
    """The `measure.` keys of the confirmation."""
    slurm: Slurm = Slurm()

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        every = self.seeds + self.confirm_seeds
        if len({*every}) < len(every):
            raise SettingError("seeds", "seeds and confirm_seeds must all differ")
        if missing := [env for env in self.env if env not in self.scale and len(self.env) > 1]:
            raise SettingError(
                "env",
                f'scores of several environments need one scale. Add scale."{missing[0]}" = '
                "[a poor return, a good return]",
            )
        return self


def _ranges(
    table: Mapping[str, Any], prefix: str = ""
) -> Iterator[tuple[str, Interval | list[Any]]]:
    for name, value in table.items():
        key = prefix + name
        if key.split(".")[0] in _NOT_TUNED:
            raise SettingError(key, f"{key} cannot be tuned")
        if isinstance(value, dict) and value and not {"low", "high"} & value.keys():
            yield from _ranges(value, key + ".")
        elif value in ([], {}):
            raise SettingError(key, f"the range of {key} is empty")
        elif isinstance(value, list):
            yield key, value
        elif not isinstance(value, dict):
            raise SettingError(key, f"give {key} a list or {{low, high}}, or move it to [set]")
        else:
            with about(f"the range of {key}"):
                found = Interval.parse(value)
            if found.low >= found.high:
                raise SettingError(key, f"the range of {key} is empty: low must be below high")
            if found.log and found.low <= 0:
                raise SettingError(
                    key, f"the range of {key} is logarithmic, so low must be above 0"
                )
            yield key, found


def _ends(values: Interval | list[Any]) -> list[Any]:
    return values if isinstance(values, list) else [values.low, values.high]


class Space:
    """A checked tuning file."""

    def __init__(self, path: Path, executor: str = "local") -> None:
        self.name, values = path.stem, read_toml(path)
        with about(path):
            values = lowered(values)
            check_version(values.get("format_version", FORMAT_VERSION), FORMAT_VERSION, path)
            self.settings = settings = Tuning.parse(values)
            nearby = path.parent / settings.preset
            self.preset = str(nearby) if nearby.is_file() else settings.preset
            self.ranges = dict(_ranges(settings.range))
            self.envs = settings.env or [load_config(self.preset, settings.set, False).env]
            with as_on_a_node(executor, settings.slurm):
                self._check(settings.slurm.gpus * (executor.lower() == "slurm"))

    def _check(self, gpus: int) -> None:
        if not self.ranges:
            raise SettingError("range", "[range] is empty, so there is nothing to tune")
        if "seed" in dotted(self.settings.set):
            raise SettingError("seed", "seeds are set by `seeds`, at the top of the file")
        if both := self.ranges.keys() & dotted(self.settings.set).keys():
            raise SettingError(
                min(both),
                f"{min(both)} is in both [set] and [range]. To start from a value of your own, "
                "put it in a config file, and name that file as the preset",
            )
        if flat := [env for env, (low, high) in self.settings.scale.items() if low == high]:
            raise SettingError("scale", f"the two ends of the scale of {flat[0]} must differ")
        if odd := [env for env in self.settings.scale if env not in self.envs]:
            raise SettingError("scale", str(unknown("environment in scale", odd[0], self.envs)))
        for key, values in self.ranges.items():
            ends = [self.config(self.envs[0], {key: value}) for value in _ends(values)]
            if key.startswith("user.") and key in check_run(ends[0], gpus):
                raise SettingError(key, f"no part takes {key}, so it cannot be tuned")
        for env in self.envs:
            check_run(config := self.config(env, {}), gpus)
            is_game = make_task(env).num_players > 1
            if not config.monitor.times or (is_game and not config.monitor.games):
                raise SettingError("set", "tuning needs evaluations. Set monitor.times above 0")
        self._require_all_apply()

    def _require_all_apply(self) -> None:
        """Each key must apply in some environment, at one end of the ranges."""
        tried = []
        for env, end in itertools.product(self.envs, (-1, 0)):
            # Values that are each sound may not go together. Such a trial fails by itself.
            with suppress(UserError):
                tried.append(self.config(env, {k: _ends(v)[end] for k, v in self.ranges.items()}))
        for key in (*self.ranges, *dotted(self.settings.set)):
            reasons = [x.origin.refused[key] for x in tried if key in x.origin.refused]
            if reasons and all(key in config.idle() for config in tried):
                raise SettingError(key, reasons[0])
        if tried and all(config.may(lambda task: task.num_players == 1) for config in tried):
            in_play = {"search.seconds", "search.reuse"}
            in_play |= (
                {"search.simulations"} if all(x.collect.simulations for x in tried) else set()
            )
            for key in in_play & self.ranges.keys():
                raise SettingError(key, f"{key} acts only in play, and cannot change the score")

    def config(self, env: str, values: Mapping[str, Any]) -> Config:
        return load_config(self.preset, dotted(self.settings.set) | {"env": env, **values}, False)

    def to_toml(self, values: Mapping[str, Any]) -> str:
        """The config with these values. For several environments its conditions stay open."""
        if len(self.envs) == 1:
            return self.config(self.envs[0], values).to_toml()
        path = Path(self.preset)
        base = dotted(read_toml(path)) if path.is_file() else {"preset": self.preset}
        own = dotted(self.settings.set) | {"env": self.envs[0], **values}
        # In one file a conditional key would beat the plain one that was tuned.
        kept = {
            k: v
            for k, v in base.items()
            if not (k.startswith("when.") and k.split(".", 2)[2] in own)
        }
        return tomli_w.dumps(nest(kept | own))

    def is_whole(self, key: str, interval: Interval) -> bool:
        """Whether the key takes whole numbers only. A `user.` key does if both ends are."""
        declared = dict(Config.described()).get(key)
        ends_are = isinstance(interval.low, int) and isinstance(interval.high, int)
        return ends_are if declared is None else declared.annotation is int

    def normalised(self, env: str, value: float) -> float:
        worst, best = self.settings.scale.get(env, (0, 1))
        return (value - worst) / (best - worst)
