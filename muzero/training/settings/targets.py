"""The keys of `targets`, part by part. Each `c` is a `Config`."""

from typing import Annotated, Literal

from pydantic import Field

from muzero.core.settings import AnyCase, Part, Settings, Share, part_name
from muzero.planners.settings import SEARCHING
from muzero.training.settings.conditions import (
    LEARNED,
    SELF_PLAY,
    acts_by_search,
    climbs,
    looks_ahead,
    reads_values,
)


class UnrollSettings(Settings):
    part = LEARNED

    unroll: int = Field(default=5, ge=1, le=100)
    """K, the steps that the model is unrolled for in the loss."""


class ReturnSettings(Settings):
    part = SELF_PLAY

    bootstrap: Annotated[Literal["network", "search"], AnyCase] = "network"
    """Bootstrap from the current network, or from the value that search found at the time."""
    shorten_every: int = Field(default=0, ge=0, lt=2**31)
    """Off-policy correction: a value target takes one reward fewer, down to one, for each so many
    environment steps of its age. 0 for never."""


class LambdaSettings(Settings):
    part = Part(
        "the λ-return",
        "self-play and no value target of your own",
        lambda c: c.targets.value == "lambda" and not c.alphago.enabled,
    )

    td_lambda: Share = 0.9
    """λ; 1 gives the plain n-step return."""


class SearchValueSettings(Settings):
    part = Part(
        "values from tree search",
        "targets.bootstrap = 'search' or random moves, and no targets.lookahead",
        lambda c: (
            acts_by_search(c)
            and reads_values(c)
            and (
                c.targets.bootstrap == "search"
                or c.collect.explores
                or c.targets.maker
                or c.replay.reanalyse
            )
        ),
    )

    search_value: Annotated[Literal["policy", "root"], AnyCase] = "policy"
    """Q averaged by the search's policy, or the root's own value, as in the MuZero paper."""


class SearchPolicySettings(Settings):
    part = Part(
        "policies from tree search",
        "tree search in training, and no targets.lookahead",
        lambda c: acts_by_search(c) and not looks_ahead(c),
    )

    policy: Annotated[Literal["rule", "visits", "values", "completed"], AnyCase] = "rule"
    """The policy to learn: visit counts, a softmax of the visited moves' values, or the prior
    improved by completed Q. `rule` is `visits` under PUCT and `completed` under Gumbel."""


class SoftmaxSettings(Settings):
    part = Part(
        "a softmax of values", "targets.policy = 'values'", lambda c: c.targets.policy == "values"
    )

    value_temperature: float = Field(default=0.1, gt=0)
    """Its temperature."""


class LookaheadSettings(Settings):
    part = Part(
        "the built-in targets of a learned model",
        "model = 'learned' and no targets.maker",
        lambda c: c.is_learned and not c.targets.maker,
    )

    lookahead: Share = 0.0
    """Above 0, each update looks one step ahead in the model. That gives the policy's target, in
    place of the stored search, and this share of the value's target."""


class ImprovementSettings(Settings):
    part = Part(
        "the lookahead's policy",
        "targets.lookahead above 0, and learn.policy = 'targets'",
        lambda c: looks_ahead(c) and not climbs(c),
    )

    lookahead_temperature: float = Field(default=0.1, gt=0)
    """Without `cloning`: of its softmax, in units of the mean gap to the best Q."""
    cloning: Share = 0.0
    """Above 0, the lookahead stays near the data: this share of the policy's target is the stored
    action, weighted by how much better it looks than the policy's own."""


class BonusSettings(Settings):
    part = Part("a bonus", "targets.bonus", lambda c: c.targets.bonus)

    bonus_weight: float = Field(default=1.0, ge=0)
    """Its weight. With `network.scale_rewards` it counts in the rewards' unit."""


class _AnyTargets(Settings):
    part = SEARCHING

    maker: Annotated[str, part_name("")] = ""
    """What makes the value and policy targets, as `py:MODULE:FACTORY`. If empty, the stored search
    or `lookahead` does."""
    n_step: int = Field(default=10, ge=1, le=1000)
    """Most rewards in a value target before it bootstraps."""
    value: Annotated[str, part_name("lambda")] = "lambda"
    """The value target: the `lambda`-return, or your own as `py:MODULE:FACTORY`."""
    bonus: Annotated[str, part_name("", "counts")] = ""
    """A bonus that learning adds to the rewards: `counts` for novelty, or your own as
    `py:MODULE:FACTORY`."""
    clip_rewards: bool = False
    """Learn from the sign of each reward. Returns are still reported in full."""


class TargetSettings(
    BonusSettings,
    ImprovementSettings,
    LookaheadSettings,
    SoftmaxSettings,
    SearchPolicySettings,
    SearchValueSettings,
    LambdaSettings,
    ReturnSettings,
    UnrollSettings,
    _AnyTargets,
):
    pass
