"""An experiment with nothing left to look up: what results/NAME/config.toml holds."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli_w
from pydantic import Field

from muzero.core.errors import UserError
from muzero.core.files import check_version, read_toml
from muzero.core.settings import AnyCase, Seed, Settings
from muzero.runs.config import Config

FORMAT_VERSION = 1
# Slurm reads these from a script, so they may hold nothing that could end a line or a word.
SlurmWord = Annotated[str, Field(pattern=r"^[\w.,:=@+/&|*\[\]-]*$")]


class Measure(Settings):
    what: Annotated[Literal["return", "elo", "mistakes", "nodes"], AnyCase] = "return"
    """Mean return; Elo in a round robin of each seed's variants; mistakes; or nodes searched."""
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


class Report(Settings):
    statistic: Annotated[Literal["mean", "iqm"], AnyCase] = "mean"
    """Over seeds: the mean or the interquartile mean."""
    x: Annotated[Literal["grid", "nodes"], AnyCase] = "grid"
    """The figure's x: a variant's last numeric grid key, or its simulations or nodes per move."""
    anchors: list[str] = Field(default_factory=list)
    """Variants whose mean Elo is 0, so that experiments can share a scale. By default, all."""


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

    @property
    def is_timed(self) -> bool:
        return "seconds" in self.options or "seconds" in self.measure.opponent


class Plan(Settings):
    format_version: int = FORMAT_VERSION
    name: str
    question: str
    finding: str = ""
    seeds: list[Seed]
    report: Report
    slurm: Slurm
    variants: list[Variant]
    runs: dict[str, Config]

    @property
    def is_tournament(self) -> bool:
        return self.variants[0].measure.what == "elo"

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_none=True))

    def part(self, variants: list[Variant], seeds: list[int]) -> "Plan":
        runs = {v.run: self.runs[v.run] for v in variants if v.run}
        return self.model_copy(update={"variants": variants, "seeds": seeds, "runs": runs})


def read_plan(path: Path) -> Plan:
    values = read_toml(path)
    check_version(values.get("format_version"), FORMAT_VERSION, path)
    try:
        plan = Plan.parse(values)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if not (plan.variants and plan.seeds) or any(
        v.run and v.run not in plan.runs for v in plan.variants
    ):
        raise UserError(f"{path} is damaged: it lacks seeds, variants or a variant's run")
    return plan


def fingerprint(*values: Any) -> str:
    text = json.dumps(values, sort_keys=True, default=lambda settings: settings.identity())
    return hashlib.sha256(text.encode()).hexdigest()[:8]
