"""The keys of `replay`, part by part. Each `c` is a `Config`."""

from pydantic import Field

from muzero.core.settings import Part, Settings, Share
from muzero.planners.settings import SEARCHING
from muzero.training.settings.conditions import SELF_PLAY, reads_values


class ReanalyseSettings(Settings):
    part = Part(
        "targets from stored searches",
        "self-play with no targets.lookahead",
        lambda c: reads_values(c) and SELF_PLAY.is_chosen(c),
    )

    reanalyse: float = Field(default=0.0, ge=0, le=1000)
    """Stored positions searched again for each new step, which renews their policy and value."""


class PrioritySettings(Settings):
    part = SELF_PLAY

    priority: Share = 0.0
    """α: a position is drawn in proportion to (the error of its value)^α. 0 is uniform."""


class CorrectionSettings(Settings):
    part = Part("prioritised replay", "replay.priority", lambda c: c.replay.priority)

    priority_correction: Share = 0.5
    """β: the loss of a position drawn with chance P is weighted by P^−β."""


class _AnyReplay(Settings):
    part = SEARCHING

    capacity: int = Field(default=20_000, ge=1, le=10**12)
    """Most recent environment steps kept."""
    warmup: int = Field(default=500, ge=0)
    """Environment steps before the first update."""


class ReplaySettings(CorrectionSettings, PrioritySettings, ReanalyseSettings, _AnyReplay):
    pass
