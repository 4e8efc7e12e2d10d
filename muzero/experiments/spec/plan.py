"""An experiment with nothing left to look up: what results/NAME/config.toml holds."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import tomli_w
from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from muzero.config.loading import read_stored
from muzero.config.schema import Config
from muzero.core.errors import SettingError, UserError, about, assumed_memory, unknown
from muzero.core.files import LARGEST_TEXT, check_version, read_toml
from muzero.core.formatting import HEADINGS, in_words
from muzero.core.settings import AnyCase, OneOrMore, Seed, Settings, Share, parse_value
from muzero.planners.settings import SearchSettings
from muzero.runs.planner_names import PLANNERS, find_run, join

FORMAT_VERSION = 2
_FIGURES = {"nodes": "nodes_per_move"}
# Slurm reads these from a script, so they may hold nothing that could end a line or a word.
SlurmWord = Annotated[str, Field(pattern=r"^[\w.,:=@+/&|*\[\]-]*$")]


class Measure(Settings):
    what: Annotated[
        Literal["return", "elo", "mistakes", "solved", "nodes", "nash_conv"], AnyCase
    ] = "return"
    """Mean return; Elo in a round robin of each seed's variants; mistakes; the share of puzzles
    solved; nodes searched; or NashConv, with hidden information."""
    env: str = ""
    """Where to measure, if not in the variant's own environment."""
    episodes: int = Field(default=20, ge=1, le=1_000_000)
    """Episodes for each seed; for `elo`, games for each pair; for `nodes`, positions."""
    opening: int = Field(default=0, ge=0, le=10_000)
    """Random moves at the start of each."""
    opponent: str = ""
    """For `return` in a game; `random` if empty."""
    seat: Annotated[Literal["both", "first", "second"], AnyCase] = "both"
    """The variant's seat against that opponent."""
    positions: list[str] = Field(default_factory=list)
    """For `mistakes`: a file's name, or its lines. If empty, the whole game."""

    @property
    def figure(self) -> str:
        """Its column in data.csv."""
        return _FIGURES.get(self.what, self.what)

    @property
    def sign(self) -> int:
        """+1 if more is better."""
        return 1 if self.what in ("return", "elo", "solved") else -1


Inches = Annotated[float, Field(ge=1.5, le=40)]


class Report(Settings):
    statistic: Annotated[Literal["mean", "iqm"], AnyCase] = "mean"
    """Over seeds: the mean or the interquartile mean."""
    x: Annotated[Literal["grid", "nodes"], AnyCase] = "grid"
    """The figure's x: a variant's last numeric grid key, or its simulations or nodes per move."""
    anchors: list[str] = Field(default_factory=list)
    """Variants whose mean Elo is 0, so that experiments can share a scale. By default, all."""
    baseline: Annotated[list[str], OneOrMore] = []
    """The variant that the others are compared with, seed by seed. A list may name one for each
    environment. Leave out the `env=` of a grid."""
    scale: dict[str, tuple[float, float]] = {}
    """For each environment, the figures that count as 0 and 1 in normalised scores. By default its
    worst and best run."""
    time: bool = False
    """Also draw the time per move. Planners with `seconds=` always get that."""
    title: str | None = None
    """Of each figure; by default its environment. An empty one leaves it out."""
    names: dict[str, str] = {}
    """What tables and figures call a variant, a line or an environment, by its own name."""
    x_label: str = ""
    """Of the main figure."""
    y_label: str = ""
    """The name of the main figure's measure, in the figure and the table."""
    size: tuple[Inches, Inches] | None = None
    """Width and height of each figure, in inches. A column of a paper is about 3.3 wide."""
    columns: Annotated[list[str], OneOrMore] = []
    """Of the table, in order: those of data.csv, `difference` and `train_simulations`. By default
    the results, and the simulations where variants differ in them."""

    def shown(self, name: str) -> str:
        """With a new name for its longest start that has one."""
        starts = [start for start in self.names if f"{name} ".startswith(f"{start} ")]
        start = max(starts, key=len, default="")
        return self.names.get(start, "") + name.removeprefix(start)

    def name_of(self, variant: "Variant") -> str:
        method, env = self.shown(variant.method), variant.measure.env
        if variant.name == f"env={env}" and env in self.names:
            return self.names[env]
        if variant.name in self.names or method == variant.method or "env" not in variant.grid:
            return self.shown(variant.name)
        return f"{method}, on {self.shown(env)}"


class Slurm(Settings):
    partition: SlurmWord = ""
    """The partition; by default the cluster's."""
    account: SlurmWord = ""
    """The account to charge."""
    minutes: int = Field(default=60, ge=2, le=10**6)
    """Time limit of a job. One that reaches it saves, and is queued again."""
    cpus: int = Field(default=1, ge=1, le=4096)
    """Cores for each job."""
    gpus: int = Field(default=0, ge=0, le=64)
    """GPUs for each job."""
    memory_gb: float = Field(default=0, ge=0, le=10**6)
    """Memory for each job; 0 for the cluster's default."""
    parallel: int = Field(default=256, ge=1, le=10**6)
    """Most jobs running at once."""
    options: dict[Annotated[str, Field(pattern=r"^[a-z][a-z_-]*$")], SlurmWord] = Field(
        default_factory=dict
    )
    """Any other sbatch options, such as `qos` or `constraint`."""


class Variant(Settings):
    """One row of the table: a planner, or a run to be trained, with all its options."""

    name: str
    group: str  # the name in the file, before any grid
    series: str  # the name without x
    x: float | None = None
    x_key: str = ""
    run: str = ""
    planner: str = ""
    weights_sha256: str = ""  # of a planner that was trained elsewhere
    options: dict[str, Any]
    measure: Measure
    grid: dict[str, Any] = Field(default_factory=dict)  # its value of each grid key

    def without_env(self, label: str) -> str:
        if "env" not in self.grid:
            return label
        return (
            " ".join(label.replace(f"env={self.grid['env']}", "", 1).split())
            or self.planner
            or "the run"
        )

    @property
    def method(self) -> str:
        """The name that it shares with its twins on the other environments of a grid."""
        return self.without_env(self.name)

    def is_among(self, names: list[str]) -> bool:
        return any(
            name.strip().lower() in (self.name.lower(), self.method.lower()) for name in names
        )

    @property
    def is_timed(self) -> bool:
        return "seconds" in self.options or "seconds" in self.measure.opponent


class Recipe(Settings):
    """How a missing dataset is made: a preset is trained, and its best weights play."""

    preset: str
    """A built-in preset."""
    set: dict[str, Any] = Field(default_factory=dict)
    """Its config keys, such as `env` and `steps`."""
    episodes: (
        Annotated[int, Field(ge=1, le=1_000_000)] | Annotated[Literal["training"], AnyCase]
    ) = 100
    """Episodes to record, or `training` for all those that the run finishes as it learns."""
    random_moves: Share = 0.0
    """Share of the recorded moves made at random."""

    @model_validator(mode="after")
    def _moves_are_recorded(self) -> "Recipe":
        if self.episodes == "training" and self.random_moves:
            raise ValueError("with episodes = 'training', random moves are collect.random_moves")
        return self


def _as_config(given: Any) -> Any:
    return Config.from_stored(given) if isinstance(given, dict) else given


class Plan(Settings):
    format_version: int = FORMAT_VERSION
    name: str
    question: str
    finding: str = ""
    seeds: list[Seed]
    report: Report
    slurm: Slurm
    variants: list[Variant]
    runs: dict[str, Annotated[Config, BeforeValidator(_as_config), PlainSerializer(Config.stored)]]
    datasets: dict[str, Recipe] = {}

    @property
    def is_tournament(self) -> bool:
        return any(variant.measure.what == "elo" for variant in self.variants[:1])

    def in_words(self, label: str) -> str:
        return in_words(label, {key: 0 for variant in self.variants for key in variant.grid})

    def sees_state(self, variant: Variant) -> bool:
        if variant.options.get("truth", "none") != "none":
            return True
        if variant.run:
            return self.runs[variant.run].model == "simulator"
        if variant.planner.lower() in PLANNERS:
            return variant.planner.lower() not in ("random", "ismcts")
        try:
            return read_stored(find_run(variant.planner).config).model == "simulator"
        except UserError:  # The run is gone, so it may have.
            return True

    def code(self) -> list[Any]:
        """All that could name code."""
        specs = [join(v.planner, v.options) for v in self.variants]
        named = {"variants": {"__all__": {"options", "measure"}}, "runs": True, "datasets": True}
        return [
            specs,
            *(
                list(x.values()) if isinstance(x, dict) else x
                for x in self.model_dump(include=cast(Any, named)).values()
            ),
        ]

    def modules(self) -> set[str]:
        """Those of the user's that it names."""
        text = json.dumps(self.model_dump(mode="json", include={"variants", "runs"}))
        return set(re.findall(r"(?i)\b(?:py|gym):\s*([\w.]+):", text))

    def to_toml(self) -> str:
        return tomli_w.dumps(
            self.model_dump(exclude_none=True, exclude=None if self.datasets else {"datasets"})
        )

    def subset(self, variants: list[Variant], seeds: list[int]) -> "Plan":
        runs = {v.run: self.runs[v.run] for v in variants if v.run}
        used = {config.data for config in runs.values()}
        datasets = {name: recipe for name, recipe in self.datasets.items() if name in used}
        return self.model_copy(
            update={"variants": variants, "seeds": seeds, "runs": runs, "datasets": datasets}
        )


def check_report(variants: list[Variant], report: Report, is_merged: bool = False) -> None:
    names = [variant.name for variant in variants]
    for anchor in () if is_merged else report.anchors:
        if anchor not in names:
            raise SettingError("anchors", str(unknown("variant", anchor, names)))
    for name in report.baseline:
        if not any(variant.is_among([name]) for variant in variants):
            methods = dict.fromkeys(variant.method for variant in variants)
            raise SettingError("baseline", str(unknown("baseline", name, methods)))
    chosen = [(v.measure.env, v.measure.what) for v in variants if v.is_among(report.baseline)]
    if len(set(chosen)) < len(chosen):
        raise SettingError("baseline", "report.baseline names two variants of one environment")
    envs = {variant.measure.env for variant in variants}
    known = {
        *envs,
        *(
            x
            for v in variants
            for x in (v.name, v.method, v.series, v.group, v.without_env(v.series))
        ),
    }
    for name in () if is_merged else report.names.keys() - known:
        raise SettingError("names", str(unknown("variant in report.names", name, known)))
    for column in set(report.columns) - {*HEADINGS, "difference"}:
        raise SettingError("columns", str(unknown("column", column, [*HEADINGS, "difference"])))
    for env, (worst, best) in report.scale.items():
        if env not in envs:
            raise SettingError("scale", str(unknown("environment in report.scale", env, envs)))
        if worst == best:
            raise SettingError("scale", f"report.scale gives {env} the same figure for 0 and 1")


def _with_grid(variant: Variant) -> Variant:
    """Version 1 has the grid only in the name, and there without the prefix `search.`."""
    grid = {}
    for key, text in re.findall(
        r"(\S+?)=(.*?)(?= \S+=|$)", variant.name.removeprefix(variant.group)
    ):
        is_trained = f"{key}={text}" in variant.run and key in SearchSettings.model_fields
        grid["search." * is_trained + key.removeprefix("play.")] = parse_value(text)
    return variant.model_copy(update={"grid": grid})


def _with_oracle(variant: Variant) -> Variant:
    """Options are stored in full. Where `oracle` is missing, hidden state stopped no planner."""
    settings = PLANNERS.get(variant.planner.lower(), (Settings,))[0]
    if "oracle" not in settings.model_fields:
        return variant
    return variant.model_copy(update={"options": {"oracle": True} | variant.options})


def read_plan(path: Path) -> Plan:
    values = read_toml(path, LARGEST_TEXT)
    version = check_version(values.get("format_version"), FORMAT_VERSION, path)
    with about(path):
        plan = Plan.parse(values)
    if not (plan.variants and plan.seeds) or any(
        v.run and v.run not in plan.runs for v in plan.variants
    ):
        raise UserError(f"{path} is damaged: it lacks seeds, variants or a variant's run")
    variants = [_with_oracle(_with_grid(v) if version == 1 else v) for v in plan.variants]
    return plan.model_copy(update={"format_version": FORMAT_VERSION, "variants": variants})


def fingerprint(*values: Any) -> str:
    text = json.dumps(values, sort_keys=True, default=lambda x: x.model_dump())
    return hashlib.sha256(text.encode()).hexdigest()[:8]


@contextmanager
def as_on_a_node(executor: str, slurm: Slurm) -> Iterator[None]:
    """Check memory against what a job will have, and not against this machine's."""
    is_remote = executor.lower() == "slurm"
    token = assumed_memory.set((slurm.memory_gb or float("inf")) * 2**30 if is_remote else None)
    try:
        yield
    finally:
        assumed_memory.reset(token)
