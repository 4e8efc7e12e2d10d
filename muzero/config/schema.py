"""The config of a training run."""

import json
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import Field, JsonValue, PrivateAttr, model_validator

from muzero.config.migrations import FORMAT_VERSION, migrated
from muzero.core.settings import (
    AnyCase,
    Needs,
    Seed,
    SettingError,
    Settings,
    added,
    flatten,
    is_users,
    nest,
    parse_value,
)
from muzero.networks.settings import NetworkSettings
from muzero.planners.settings import SearchSettings
from muzero.training.alphago import AlphaGoSettings
from muzero.training.settings import (
    CollectSettings,
    LearnSettings,
    ReplaySettings,
    TargetSettings,
)

PART_KEYS = (
    "network.model",
    "network.torso",
    "network.heads",
    "search.planner",
    "search.rule",
    "search.backup",
    "collect.source",
    "targets.maker",
    "targets.value",
    "targets.bonus",
    "learn.losses",
    "learn.optimizer",
)
# Keys that may differ when a run is resumed.
_ADJUSTABLE = ("steps", "checkpoint_seconds", "monitor")
_OF_SELF_PLAY = (
    "collect.quick_share",
    "collect.simulations",
    "replay.reanalyse",
    "replay.priority",
    "targets.shorten_every",
)


class MonitorSettings(Settings):
    needs = (Needs("monitor.times"),)

    times: int = Field(default=0, ge=0, le=10_000)
    """How often in a run the agent is evaluated, without noise. That only feeds its curves."""
    episodes: int = added(10, ge=1, le=100_000)
    """One player: episodes in each evaluation."""
    snapshots: bool = added(False)
    """Keep the weights at each evaluation. `RUN:at=STEPS` names them."""
    opponent: str = "uct:simulations=100"
    """Two players: the planner that it plays."""
    games: int = Field(default=20, ge=0, le=100_000)
    """Two players: games in each evaluation."""
    positions: int = Field(default=0, ge=0, le=100_000)
    """Solved positions to count mistakes on: all of a game that has no more, else random ones
    from the second half of a game, if it offers a `key`."""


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
    model: Annotated[Literal["learned", "stochastic", "simulator"], AnyCase] = "learned"
    """What search plans with: `learned` is MuZero, `stochastic` is Stochastic MuZero, and
    `simulator` is AlphaZero."""
    discount: float = Field(default=0.99, gt=0, le=1)
    """γ."""
    devices: int = Field(default=1, ge=1)
    """Devices that share self-play and learning, over all hosts."""
    checkpoint_seconds: float = Field(default=60.0, ge=0)
    """Time between checkpoints."""
    init: str = added("")
    """A run whose weights this one starts from. `RUN:at=STEPS` takes a snapshot."""
    data: str = added("")
    """A Minari dataset to learn from: its folder, or its local id. `env` then only evaluates, and
    `steps` counts the positions drawn."""
    user: dict[str, JsonValue] = added({})
    """`user.ANYTHING`: the hyperparameters of your own parts."""
    search: SearchSettings = SearchSettings()
    network: NetworkSettings = NetworkSettings()
    collect: CollectSettings = CollectSettings()
    replay: ReplaySettings = ReplaySettings()
    targets: TargetSettings = TargetSettings()
    learn: LearnSettings = LearnSettings()
    monitor: MonitorSettings = MonitorSettings()
    alphago: AlphaGoSettings = AlphaGoSettings()

    _objects: dict[str, Any] = PrivateAttr(default_factory=dict)
    _chosen: set[str] = PrivateAttr(default_factory=set)
    _stored_in: Path | None = PrivateAttr(default=None)

    def __eq__(self, other: object) -> bool:
        """Whether a value came from the user or from a preset makes no difference."""
        return isinstance(other, Config) and (vars(self), self.objects) == (
            vars(other),
            other.objects,
        )

    @property
    def chosen(self) -> set[str]:
        """The dotted keys that the user set to something other than the preset has."""
        return self._chosen

    @property
    def objects(self) -> dict[str, Any]:
        """Those given in Python, by the names that stand for them. They are never stored."""
        return self._objects

    @property
    def stored_in(self) -> Path | None:
        """The run's file that it was read from. The code that it names may be a stranger's."""
        return self._stored_in

    @model_validator(mode="before")
    @classmethod
    def _in_todays_format(cls, values: Any) -> Any:
        is_old = isinstance(values, Mapping) and values.get("format_version") != FORMAT_VERSION
        return nest(migrated(flatten(values))) if is_old else values

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        envs = self.collect.envs
        window = self.targets.unroll + self.targets.n_step + 1
        if self.data and self.collect.source:
            raise SettingError("data", "data and collect.source are both a source of experience")
        if self.search.rule == "none" and (self.replay.reanalyse or not self.is_offline):
            raise SettingError(
                "search.rule",
                "search.rule = 'none' gives no policy to learn from. Choose a rule, or learn from "
                "logged episodes with --set data=DIR",
            )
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

        if self.network.model and self.network.torso.strip().lower() not in ("mlp", "auto"):
            refuse(
                ("network.torso",), "is part of the built-in model, which network.model replaces"
            )
        if not self.monitor.times:
            refuse(("monitor.snapshots",), "needs monitor.times, which says when to take them")
        if self.model == "simulator":
            refuse(
                ("network.value_prefix", "network.learned_discount", "network.learned_legality"),
                "is part of a learned model, so it needs model = 'learned'",
            )
            refuse(("targets.lookahead",), "needs model = 'learned'")
        if not self.targets.lookahead or self.learn.policy == "gradient":
            refuse(
                ("targets.cloning",),
                "needs targets.lookahead above 0, and learn.policy = 'targets'",
            )
        if self.learn.policy == "gradient" and not self.targets.lookahead:
            refuse(("learn.policy",), "= 'gradient' needs targets.lookahead above 0")
        if self.alphago.enabled:
            refuse(
                (*_OF_SELF_PLAY, "collect.source", "data"),
                "needs self-play with search, which AlphaGo's pipeline has none of",
            )

    @property
    def is_offline(self) -> bool:
        return bool(self.data or self.collect.source)

    @property
    def is_learned(self) -> bool:
        return self.model != "simulator"

    @property
    def shortened(self) -> CollectSettings:
        """`collect`, cut down if the whole run is shorter than one iteration."""
        steps = min(self.collect.steps, self.steps // self.collect.envs)
        return self.collect.model_copy(update={"steps": steps})

    def check_search(self, search: SearchSettings) -> None:
        """Refuse a search that this kind of agent cannot run."""
        if search.rollout_weight and self.is_learned:
            raise SettingError("search.rollout_weight", "rollouts need model = 'simulator'")
        if search.backend == "mctx" and max(search.expand_after, search.first_expand_after) > 1:
            raise SettingError("search.expand_after", "the mctx backend has no expand_after")
        if search.backend == "mctx" and is_users(search.rule):
            raise SettingError("search.rule", "a rule of your own needs backend = 'native'")
        if search.backend == "mctx" and search.backup != "mean":
            raise SettingError("search.backup", "the mctx backend backs up only the mean")
        if search.backend == "mctx" and (search.rule, search.q_range) == ("puct", "tree"):
            raise SettingError("search.q_range", "the mctx backend has no q_range = 'tree'")
        used = {"leaves": search.leaves > 1, "solver": search.solver, "reuse": search.reuse}
        for key in (key for key, on in (used | {"seconds": search.seconds}).items() if on):
            if search.backend == "mctx" or search.rule == "none":
                raise SettingError(f"search.{key}", f"{key} needs a search, on backend = 'native'")
            if key in ("solver", "reuse") and (self.is_learned or search.samples):
                raise SettingError(
                    f"search.{key}", f"{key} needs model = 'simulator', and all actions searched"
                )
        for key in ("solver", "rollout_weight"):
            if getattr(search, key) and self.targets.clip_rewards:
                raise SettingError(
                    f"search.{key}",
                    f"{key} counts whole rewards, so it cannot go with targets.clip_rewards",
                )
        if search.graph:
            used |= {"samples": search.samples > 0, "backend = 'mctx'": search.backend == "mctx"}
            used["expand_after"] = max(search.expand_after, search.first_expand_after) > 1
            for key in filter(used.get, used):
                raise SettingError("search.graph", f"graph cannot go with {key}")
        if search.truth != "none" and not self.is_learned:
            raise SettingError(
                "search.truth", "truth replaces a learned model, and this run has none"
            )
        if self.model == "stochastic" and search.backend == "mctx":
            raise SettingError("search.backend", "model = 'stochastic' needs backend = 'native'")
        if self.model == "stochastic" and search.truth not in ("none", "all"):
            raise SettingError(
                "search.truth", "imagined and real outcomes differ, so only truth = 'all' applies"
            )
        if search.prior == "reinforced" and not self.alphago.enabled:
            raise SettingError("search.prior", "only AlphaGo has a reinforced policy")

    def playing(self, search: SearchSettings, user: Mapping[str, Any]) -> Self:
        """With another search, which need not be one to train with, and other `user.` keys."""
        typed = {key: parse_value(v) if isinstance(v, str) else v for key, v in user.items()}
        merged = nest(flatten({"user": self.user}) | typed).get("user", {})
        return self.model_copy(update={"search": search, "user": merged})

    def part_name(self, key: str) -> str:
        return str(attrgetter(key)(self)) if key in PART_KEYS else ""

    def fixed_keys(self) -> dict[str, Any]:
        """The dotted keys that make this run the run that it is, as JSON holds them."""
        values = self.model_dump() | {"collect": self.shortened.model_dump()}
        kept = {key: value for key, value in values.items() if key not in _ADJUSTABLE}
        return json.loads(json.dumps(flatten(kept)))

    @classmethod
    def with_defaults(cls, fixed_keys: Mapping[str, Any]) -> dict[str, Any]:
        """The `fixed_keys` of any release, as they would be today."""
        defaults = {
            key: field.default
            for key, field in cls.described()
            if key.split(".")[0] not in (*_ADJUSTABLE, "env", "user")
        }
        return json.loads(json.dumps(defaults | migrated(fixed_keys)))

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump())
