"""The keys of an experiment file, and how its grids turn into named variants."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from muzero.config.loading import dotted
from muzero.core.errors import SettingError, UserError
from muzero.core.settings import Seed, Settings
from muzero.experiments.spec.plan import Recipe, Report, Slurm

SOURCE_VERSION = 1
MOST_VARIANTS = 500
MOST_RUNS = 10_000  # variants × seeds

Table = dict[str, Any]


class Choice(Settings):
    """What a [[variant]] may say. At the top of the file the same keys apply to every variant."""

    name: str = ""
    """A variant's name, or at the top the experiment's. Grid values are added to it."""
    preset: str = ""
    """A preset or config file to train."""
    planner: str = ""
    """Or a planner that needs no training, in the usual notation."""
    env: str = ""
    """The environment; by default the preset's."""
    set: Table = Field(default_factory=dict)
    """Config keys of the preset, or options of the planner."""
    grid: Table = Field(default_factory=dict)
    """The same keys, each with a list of values. Every combination is a variant."""
    play: Table | list[Table] = Field(default_factory=dict)
    """Search options for the trained run: a grid, or a list of grids. They share one training."""
    measure: Table = Field(default_factory=dict)
    """What to measure: the `measure.` keys."""


class Source(Choice):
    format_version: int = SOURCE_VERSION
    """Version of this file format."""
    question: str
    """What the experiment is meant to answer."""
    finding: str = ""
    """The answer in your words, for the README of the results."""
    seeds: int | list[Seed] = 5
    """A list of seeds, or a count from 0."""
    variant: list[Table] = Field(default_factory=list)
    """The [[variant]] tables."""
    datasets: dict[str, Recipe] = Field(default_factory=dict)
    """For the folder that a `data` key names, how it is made if it is missing."""
    report: Report = Report()
    slurm: Slurm = Slurm()


def lowered(value: Any) -> Any:
    """With all keys in lower case, but for those in `scale`, `names` or `datasets`."""
    if isinstance(value, dict):
        table = {
            key.strip().lower(): inner
            if key.strip().lower() in ("scale", "names", "datasets")
            else lowered(inner)
            for key, inner in value.items()
        }
        if len(table) < len(value):
            raise UserError(f"one of the keys {', '.join(value)} is set twice")
        return table
    return list(map(lowered, value)) if isinstance(value, list) else value


def points_of(grid: Mapping[str, Any]) -> list[Table]:
    axes = {key: v if isinstance(v, list) else [v] for key, v in dotted(grid).items()}
    if empty := [key for key, values in axes.items() if not values]:
        raise SettingError(empty[0], f"the grid has no values for {empty[0]!r}")
    if (size := math.prod(map(len, axes.values()))) > MOST_VARIANTS:
        raise SettingError(
            next(iter(axes)), f"the grid has {size:,} points; the limit is {MOST_VARIANTS}"
        )
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _label(name: str, *settings: tuple[str, Any]) -> str:
    words = [f"{key}={str(v).lower() if isinstance(v, bool) else v}" for key, v in settings]
    return " ".join([name, *words]).strip()


def names_of(choice: Choice, point: Table, play: Table) -> Table:
    """A variant's names and its x."""
    settings = [(key.removeprefix("search."), v) for key, v in point.items()]
    settings += [(f"play.{key}" if key in dict(settings) else key, v) for key, v in play.items()]
    base = choice.name or ("" if settings else choice.planner or Path(choice.preset).stem)
    names: Table = {
        "name": _label(base, *settings),
        "group": base,
        "series": _label(base, *settings),
    }
    names |= {
        "grid": point | {f"play.{key}" if key in point else key: v for key, v in play.items()}
    }
    if numbers := [(key, v) for key, v in settings if type(v) in (int, float)]:
        series = _label(base, *(item for item in settings if item != numbers[-1]))
        series = series or choice.planner or Path(choice.preset).stem
        names |= {"series": series, "x_key": numbers[-1][0], "x": numbers[-1][1]}
    return names
