"""The keys of `collect`, part by part. Each `c` is a `Config`."""

from typing import Annotated

from pydantic import Field

from muzero.core.settings import Part, Settings, Share, part_name
from muzero.planners.settings import selects_by
from muzero.training.settings.conditions import SELF_PLAY, acts_by_search


class ExplorationSettings(Settings):
    part = Part(
        "the agent's own play by search",
        "no data or collect.source, and a model other than 'worlds'",
        lambda c: not (c.is_offline or c.in_worlds),
    )

    random_moves: Share = 0.0
    """Share of moves made at random. A value target stops at such a move."""
    random_opening: int = Field(default=0, ge=0, le=1_000_000)
    """Each episode starts with a uniformly drawn number of random moves, up to this."""
    random_start: Share = 0.0
    """Share of the run over which the share of random moves falls from 1 to `random_moves`."""
    episode_steps: int = Field(default=0, ge=0, lt=2**31)
    """Training episodes are truncated after this many steps; 0 for the environment's own limit."""

    @property
    def explores(self) -> bool:
        """Whether any moves are random."""
        return any((self.random_moves, self.random_opening, self.random_start))


class HoldSettings(Settings):
    part = Part(
        "random moves", "collect.random_moves", lambda c: c.collect.explores and not c.is_offline
    )

    random_hold: int = Field(default=1, ge=1, le=2**20)
    """They repeat one action for a number of steps, which each episode draws from 1, 2, 4 and so
    on, up to this."""


class TemperatureSettings(Settings):
    part = Part(
        "drawing moves by their visits",
        "self-play with search.rule = 'puct', or with a rule of your own",
        lambda c: acts_by_search(c) and selects_by(c, "puct") and not c.is_offline,
    )

    temperature: float = Field(default=1.0, ge=0)
    """Moves are drawn in proportion to visits^(1 / temperature)."""
    final_temperature: Share = 1.0
    """Share of the temperature left at the end of its linear fall over the run."""
    temperature_moves: int = Field(default=0, ge=0, lt=2**31)
    """After this many moves of an episode the temperature is 0; 0 for never."""


class ProcessSettings(Settings):
    part = Part(
        "environments that run in Python",
        "one of those, and a learned model",
        lambda c: c.is_learned and c.may(lambda t: not t.simulator),
    )

    processes: bool = False
    """Step each environment in a process of its own. For slow ones."""


class SimulatorSettings(Settings):
    part = Part(
        "self-play on a simulator",
        "an environment in JAX or OpenSpiel, and the agent's own play by search",
        lambda c: SELF_PLAY.is_chosen(c) and not c.is_offline and c.may(lambda t: t.simulator),
    )

    starts: Annotated[str, part_name("")] = ""
    """Where training episodes start, as `py:MODULE:FACTORY`. If empty, where `reset` says."""
    seats: Annotated[str, part_name("")] = ""
    """Who else plays in training games, as `py:MODULE:FACTORY`. If empty, the learner alone."""


class ActingSettings(Settings):
    part = SELF_PLAY

    source: Annotated[str, part_name("")] = ""
    """Episodes of your own to learn from, as `py:MODULE:FACTORY`. If empty, the agent plays."""
    planner: Annotated[str, part_name("", "mcts", "mppi", "astar")] = ""
    """The planner in training, and in its one-player evaluations. If empty, `search.planner`."""
    simulations: int = Field(default=0, ge=0, le=1_000_000)
    """Simulations per move in training, and in its one-player evaluations. 0 for as many as in
    play, which is `search.simulations`."""
    quick_share: float = Field(default=0.0, ge=0, lt=1)
    """Share of moves that get only `quick_simulations`. The policy learns nothing from them."""


class QuickSettings(Settings):
    part = Part("quick searches", "collect.quick_share", lambda c: c.collect.quick_share)

    quick_simulations: int = Field(default=4, ge=1, le=1_000_000)
    """Their simulations."""


class _AnyCollecting(Settings):
    envs: int = Field(default=10, ge=1, le=1_000_000)
    """Environments played side by side."""
    steps: int = Field(default=10, ge=1, le=100_000)
    """Steps in each environment per iteration."""


class CollectSettings(
    ProcessSettings,
    TemperatureSettings,
    HoldSettings,
    ExplorationSettings,
    QuickSettings,
    SimulatorSettings,
    ActingSettings,
    _AnyCollecting,
):
    pass
