"""The config of a training run, from a preset or a TOML file."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import Field, model_validator

from muzero.core.errors import UserError, unknown
from muzero.core.files import check_version, read_text, read_toml
from muzero.core.settings import AnyCase, Seed, SettingError, Settings, flatten, nest
from muzero.networks.settings import NetworkSettings
from muzero.planners.settings import SearchSettings
from muzero.training.alphago import AlphaGoSettings
from muzero.training.settings import (
    CollectSettings,
    LearnSettings,
    ReplaySettings,
    TargetSettings,
)

FORMAT_VERSION = 1
PRESETS = Path(__file__).parent / "presets"
_OF_SELF_PLAY = ("replay.reanalyse", "replay.priority", "targets.shorten_every")


class MonitorSettings(Settings):
    times: int = Field(default=0, ge=0, le=10_000)
    """How often in a run the agent of a two-player game is tested, for its curves alone."""
    opponent: str = "uct:simulations=100"
    """The planner that it plays."""
    games: int = Field(default=20, ge=0, le=100_000)
    """Games in each test."""
    positions: int = Field(default=0, ge=0, le=100_000)
    """Solved positions to count mistakes on: all of a game that has no more, else random ones
    from the second half of a game, if it offers a `key`."""


class Config(Settings):
    """Defaults never change, since stored configs rely on them for keys added later."""

    format_version: int = FORMAT_VERSION
    """Version of this file format."""
    env: str
    """The environment, as for `--env`."""
    seed: Seed = 0
    """Fixes every random choice."""
    steps: int = Field(default=30_000, ge=1, lt=2**31)
    """Environment steps in all, rounded down to whole iterations."""
    model: Annotated[Literal["learned", "simulator"], AnyCase] = "learned"
    """What search plans with: `learned` is MuZero and `simulator` is AlphaZero."""
    discount: float = Field(default=0.99, gt=0, le=1)
    """γ."""
    devices: int = Field(default=1, ge=1)
    """Devices that share self-play and learning, over all hosts."""
    checkpoint_seconds: float = Field(default=60.0, ge=0)
    """Time between checkpoints."""
    search: SearchSettings = SearchSettings()
    network: NetworkSettings = NetworkSettings()
    collect: CollectSettings = CollectSettings()
    replay: ReplaySettings = ReplaySettings()
    targets: TargetSettings = TargetSettings()
    learn: LearnSettings = LearnSettings()
    monitor: MonitorSettings = MonitorSettings()
    alphago: AlphaGoSettings = AlphaGoSettings()

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        envs = self.collect.envs
        window = self.targets.unroll + self.targets.n_step + 1
        if self.search.rule == "none":
            raise SettingError("search.rule", "search.rule = 'none' gives no policy to learn from")
        if self.search.truth != "none":
            raise SettingError(
                "search.truth",
                "search.truth is for diagnosing a trained run. To train on the simulator, "
                "set model = 'simulator'",
            )
        if self.steps < envs:
            raise SettingError("steps", f"steps = {self.steps} is less than collect.envs = {envs}")
        if self.replay.capacity < (least := envs * max(window, self.collect.steps)):
            raise SettingError(
                "replay.capacity",
                f"replay.capacity = {self.replay.capacity} must be at least {least}, to hold one "
                "iteration, and targets.unroll + targets.n_step + 1 steps of each environment",
            )
        if envs % self.devices or self.learn.batch_size % self.devices:
            raise SettingError(
                "devices", f"devices = {self.devices} must divide collect.envs and learn.batch_size"
            )
        self.check_search(self.search)
        self._check_switches()
        if self.alphago.enabled:
            if self.model != "simulator" or self.network.normalize_observations:
                raise SettingError(
                    "alphago.enabled",
                    "AlphaGo needs model = 'simulator' and network.normalize_observations = false",
                )
            if self.alphago.supervised_share + self.alphago.reinforce_share >= 1:
                raise SettingError(
                    "alphago.reinforce_share",
                    "AlphaGo's two shares leave no steps for the value network",
                )
        return self

    def _check_switches(self) -> None:
        def refuse(keys: tuple[str, ...], reason: str) -> None:
            for key in keys:
                if attrgetter(key)(self):
                    raise SettingError(key, f"{key} {reason}")

        if self.model == "simulator":
            refuse(
                ("network.value_prefix",),
                "is part of a learned model, so it needs model = 'learned'",
            )
        if self.alphago.enabled:
            refuse(
                _OF_SELF_PLAY, "needs self-play with search, which AlphaGo's pipeline has none of"
            )

    @property
    def shortened(self) -> CollectSettings:
        """`collect`, cut down if the whole run is shorter than one iteration."""
        steps = min(self.collect.steps, self.steps // self.collect.envs)
        return self.collect.model_copy(update={"steps": steps})

    def check_search(self, search: SearchSettings) -> None:
        """Refuse a search that this kind of agent cannot run."""
        if search.rollout_weight and self.model == "learned":
            raise SettingError("search.rollout_weight", "rollouts need model = 'simulator'")
        if search.backend == "mctx" and max(search.expand_after, search.first_expand_after) > 1:
            raise SettingError("search.expand_after", "the mctx backend has no expand_after")
        if search.backend == "mctx" and search.rule.startswith("py:"):
            raise SettingError("search.rule", "a rule of your own needs backend = 'native'")
        if search.truth != "none" and self.model != "learned":
            raise SettingError(
                "search.truth", "truth replaces a learned model, and this run has none"
            )
        if search.prior == "reinforced" and not self.alphago.enabled:
            raise SettingError("search.prior", "only AlphaGo has a reinforced policy")

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump())


def presets() -> dict[str, str]:
    """Each preset's name and description, which is the comment on its first line."""
    paths = sorted(PRESETS.glob("*.toml"), key=lambda path: path.stem)
    return {path.stem: read_text(path).split("\n")[0].lstrip("# ") for path in paths}


def dotted(table: Mapping[str, Any]) -> dict[str, Any]:
    """A table as dotted, lower-case keys."""
    flat: dict[str, Any] = {}
    for key, value in flatten(table).items():
        name = key.strip().lower()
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
        try:
            values[key.lower()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            values[key.lower()] = text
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


def _values(source: str | Path) -> tuple[dict[str, Any], Path | None]:
    """The dotted keys of a preset or file, on top of those of the preset that it names."""
    name, path = str(source).strip().lower(), Path(source).expanduser()
    if is_preset := name in presets():
        path = PRESETS / f"{name}.toml"
    elif path.is_dir():
        path /= "config.toml"
    elif not path.exists() and not name.endswith(".toml"):
        raise unknown("preset", str(source), presets())
    values = dotted(read_toml(path))
    check_version(values.get("format_version", FORMAT_VERSION), FORMAT_VERSION, path)
    if "preset" in values:
        base = str(values.pop("preset"))
        if base.strip().lower() not in presets():
            raise UserError(f"{path}: {unknown('preset', base, presets())}")
        values = _values(base)[0] | values
    return values, None if is_preset else path


def load_config(source: str | Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """Resolve a preset's name or a TOML file, with overrides by dotted key."""
    values, path = _values(source)
    changes = dotted(overrides or {})
    try:
        config = Config.parse(nest(values | changes))
    except SettingError as error:
        if path is None or error.key in changes:
            raise
        line = line_of(path, error.key)
        raise UserError(f"{path}{f', line {line}' if line else ''}: {error}") from None
    check_version(config.format_version, FORMAT_VERSION, source)
    return config
