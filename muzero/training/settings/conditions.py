"""When the parts of training are chosen. Each `c` is a `Config`."""

from typing import Any

from muzero.core.settings import Part
from muzero.networks.settings import draws_by, layout_of
from muzero.planners.settings import plans_by

LEARNED = Part("a learned model", "model = 'learned'", lambda c: c.is_learned)
SELF_PLAY = Part(
    "self-play with search",
    "no alphago.enabled, and a model other than 'worlds'",
    lambda c: not (c.alphago.enabled or c.in_worlds),
)


def acts_by_search(c: Any) -> bool:
    return plans_by(c, "mcts") and c.collect.planner in ("", "mcts") and not c.alphago.enabled


def looks_ahead(c: Any) -> bool:
    return c.is_learned and not c.targets.maker and c.targets.lookahead > 0


def may_climb(c: Any) -> bool:
    return looks_ahead(c) and draws_by(c, "gaussian") and layout_of(c) != "binary"


def climbs(c: Any) -> bool:
    return may_climb(c) and c.learn.policy == "gradient"


def reads_values(c: Any) -> bool:
    """Whether any target comes from a stored search."""
    return not looks_ahead(c) or (c.targets.bootstrap == "search" and c.targets.lookahead < 1)
