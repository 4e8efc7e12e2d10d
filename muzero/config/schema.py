"""The config of a training run, and which of its keys apply."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import Field, JsonValue, PrivateAttr

from muzero.config.consistency import require_consistent
from muzero.config.migrations import FORMAT_VERSION, migrated
from muzero.core.errors import SettingError
from muzero.core.settings import AnyCase, Part, Seed, Settings, flatten, nest, parse_value
from muzero.core.types import Task
from muzero.networks.settings import NetworkSettings
from muzero.planners.settings import SearchSettings
from muzero.training.settings.collect import CollectSettings
from muzero.training.settings.learn import LearnSettings
from muzero.training.settings.recipes import AlphaGoSettings, EquilibriumSettings
from muzero.training.settings.replay import ReplaySettings
from muzero.training.settings.targets import TargetSettings

PART_KEYS = (
    "network.model",
    "network.torso",
    "network.heads",
    "network.memory",
    "search.planner",
    "search.rule",
    "search.backup",
    "collect.source",
    "collect.starts",
    "collect.seats",
    "targets.maker",
    "targets.value",
    "targets.bonus",
    "learn.losses",
    "learn.optimizer",
)
# Keys that may differ when a run is resumed.
_ADJUSTABLE = ("steps", "checkpoint_seconds", "monitor")


class EpisodeSettings(Settings):
    part = Part("evaluating one player", "one", lambda c: c.may(lambda t: t.num_players == 1))

    episodes: int = Field(default=10, ge=1, le=100_000)
    """Episodes in each evaluation."""


class MatchSettings(Settings):
    part = Part(
        "evaluating in a game", "several players", lambda c: c.may(lambda t: t.num_players > 1)
    )

    opponent: str = "uct:simulations=100"
    """The planner in all other seats."""
    games: int = Field(default=20, ge=0, le=100_000)
    """Games in each evaluation."""
    positions: int = Field(default=0, ge=0, le=100_000)
    """Solved positions to count mistakes on: all of a game that has no more, else random ones
    from the second half of a game, if it offers a `key`."""


class SnapshotSettings(Settings):
    part = Part("evaluations", "monitor.times", lambda c: c.monitor.times)

    snapshots: bool = False
    """Keep the weights at each. `RUN:at=STEPS` names them."""


class MonitorSettings(SnapshotSettings, MatchSettings, EpisodeSettings):
    times: int = Field(default=0, ge=0, le=10_000)
    """How often in a run the agent is evaluated, without noise. That only feeds its curves."""


class Config(Settings):
    """Stored configs rely on the defaults, so a new default needs an entry in `migrations.py`."""

    format_version: int = FORMAT_VERSION
    """Version of this file format."""
    env: str
    """The environment, as for `--env`."""
    seed: Seed = 0
    """Fixes every random choice."""
    steps: int = Field(default=30_000, ge=1, lt=2**31)
    """Environment steps in all, rounded down to whole iterations."""
    model: Annotated[Literal["learned", "stochastic", "simulator", "worlds"], AnyCase] = "learned"
    """What search plans with: `learned` is MuZero, `stochastic` is Stochastic MuZero, and
    `simulator` is AlphaZero. `worlds` is for hidden information, and searches only in play."""
    discount: float = Field(default=0.99, gt=0, le=1)
    """γ."""
    devices: int = Field(default=1, ge=1)
    """Devices that share self-play and learning, over all hosts."""
    checkpoint_seconds: float = Field(default=60.0, ge=0)
    """Time between checkpoints."""
    init: str = ""
    """A run whose weights this one starts from. `RUN:at=STEPS` takes a snapshot."""
    data: str = ""
    """A Minari dataset to learn from: its folder, or its local id. `env` then only evaluates, and
    `steps` counts the positions drawn."""
    user: dict[str, JsonValue] = {}
    """`user.ANYTHING`: the hyperparameters of your own parts."""
    search: SearchSettings = SearchSettings()
    network: NetworkSettings = NetworkSettings()
    collect: CollectSettings = CollectSettings()
    replay: ReplaySettings = ReplaySettings()
    targets: TargetSettings = TargetSettings()
    learn: LearnSettings = LearnSettings()
    monitor: MonitorSettings = MonitorSettings()
    alphago: AlphaGoSettings = AlphaGoSettings()
    equilibrium: EquilibriumSettings = EquilibriumSettings()

    _origin: "Origin" = PrivateAttr(default_factory=lambda: Origin())

    def __eq__(self, other: object) -> bool:
        """Where a value came from makes no difference."""
        return isinstance(other, Config) and (vars(self), self.origin.objects) == (
            vars(other),
            other.origin.objects,
        )

    @property
    def origin(self) -> "Origin":
        return self._origin

    def with_origin(self, **changes: Any) -> Self:
        (config := self.model_copy())._origin = replace(self.origin, **changes)
        return config

    @property
    def is_offline(self) -> bool:
        return bool(self.data or self.collect.source)

    @property
    def simulations_in_training(self) -> int:
        """Those of acting and of Reanalyse. Evaluations and lookaheads are not counted."""
        collect = self.collect
        full = (collect.simulations or self.search.simulations) * (self.search.rule != "none")
        full *= not self.in_worlds
        acting = full + collect.quick_share * (collect.quick_simulations - full)
        return round(self.steps * (acting * (not self.is_offline) + full * self.replay.reanalyse))

    @property
    def is_learned(self) -> bool:
        return self.model in ("learned", "stochastic")

    @property
    def in_worlds(self) -> bool:
        return self.model == "worlds"

    @property
    def is_playing(self) -> bool:
        return self.origin.is_playing

    def may(self, holds: Callable[[Task], Any]) -> bool:
        """Whether something holds of the task. A stored config is read without making its task."""
        return self.origin.task is None or bool(holds(self.origin.task))

    def idle(self) -> dict[str, Part]:
        """The keys whose part is not chosen."""
        return {key: part for key, part in PARTS.items() if not part.is_chosen(self)}

    def settled(self) -> Self:
        """With idle keys at their defaults, so that nothing else need ask whether a key applies."""
        config, refused = self, {}
        # Twice, since an idle key may have chosen a part of its own.
        for _ in range(2):
            for key, part in config.idle().items():
                section, name = key.split(".")
                if (value := attrgetter(key)(config)) != DEFAULTS[key]:
                    refused[key] = (
                        f"{key} = {value!r} is a key of {part.title}, which needs {part.needs}"
                    )
                    reset = getattr(config, section).model_copy(update={name: DEFAULTS[key]})
                    config = config.model_copy(update={section: reset})
        require_consistent(config)
        return config.with_origin(refused=refused, search=self.search)

    def playing(self, options: Mapping[str, Any]) -> Self:
        """As it plays with other keys of `search`, and other `user.` keys.

        `origin.refused` has those of the options that change something and do not apply.
        """
        user = {
            k: parse_value(v) if isinstance(v, str) else v
            for k, v in options.items()
            if k.startswith("user.")
        }
        before = self.origin.search or self.search
        search = SearchSettings.parse(
            before.model_dump() | {k: v for k, v in options.items() if k not in user}
        )
        changes = {
            "search": search,
            "user": nest(flatten({"user": self.user}) | user).get("user", {}),
            "collect": self.collect.model_copy(update={"planner": ""}),
        }
        played = self.model_copy(update=changes).with_origin(is_playing=True, task=None).settled()
        changed = {f"search.{key}" for key, value in search if value != getattr(before, key)}
        refused = {key: text for key, text in played.origin.refused.items() if key in changed}
        kept = {"search": played.search, "user": played.user}
        return self.model_copy(update=kept).with_origin(
            is_playing=True, refused=refused, search=search
        )

    def require_all_apply(self) -> Self:
        for key, message in self.origin.refused.items():
            raise SettingError(key, message)
        return self

    @property
    def shortened(self) -> CollectSettings:
        """`collect`, cut down if the whole run is shorter than one iteration."""
        steps = min(self.collect.steps, self.steps // self.collect.envs)
        return self.collect.model_copy(update={"steps": steps})

    def part_name(self, key: str) -> str:
        return str(attrgetter(key)(self)) if key in PART_KEYS else ""

    def fixed_keys(self) -> dict[str, Any]:
        """The dotted keys that make this run the run that it is, as JSON holds them."""
        values = self.model_dump() | {"collect": self.shortened.model_dump()}
        kept = {key: value for key, value in values.items() if key not in _ADJUSTABLE}
        return json.loads(json.dumps(flatten(kept)))

    def stored(self) -> dict[str, Any]:
        """The keys that apply, less the options that are off."""
        idle, values = self.idle(), flatten(self.model_dump())
        is_off = {
            key
            for key, value in values.items()
            if key != "seed" and not (value or DEFAULTS.get(key, True))
        }
        return nest(
            {key: value for key, value in values.items() if key not in idle and key not in is_off}
        )

    def to_toml(self) -> str:
        return tomli_w.dumps(self.stored())

    @classmethod
    def from_stored(cls, values: Mapping[str, Any], is_grid: bool | None = None) -> Self:
        """From the tables or dotted keys of any release."""
        return cls.parse(nest(migrated(flatten(values), is_grid))).settled()


@dataclass(frozen=True)
class Origin:
    """How a config came about. None of it is stored."""

    objects: Mapping[str, Any] = field(default_factory=dict)  # given in Python, by their names
    stored_in: Path | None = None  # a run's file, so the code that it names may be a stranger's
    task: Task | None = None
    conditions: tuple[str, ...] = ()  # those of its preset that hold
    refused: Mapping[str, str] = field(default_factory=dict)  # why each idle key does not apply
    search: SearchSettings | None = None  # with its idle keys, for options that choose their part
    is_playing: bool = False


DEFAULTS = {key: declared.default for key, declared in Config.described()}
PARTS = {
    f"{section}.{name}": part
    for section, declared in Config.model_fields.items()
    if isinstance(declared.default, Settings)
    for name in type(declared.default).model_fields
    if (part := declared.default.part_of(name))
}
