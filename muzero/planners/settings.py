"""The keys of `search`, part by part. Each `c` is a `Config`."""

from typing import Annotated, Any, Literal

from pydantic import Field

from muzero.core.settings import AnyCase, Part, Settings, Share, is_users, part_name

SEARCHING = Part("learning by search", "a model other than 'worlds'", lambda c: not c.in_worlds)


def plans_by(c: Any, planner: str) -> bool:
    """In play or in training. A planner of your own may read the keys of any other."""
    chosen = (c.search.planner, c.collect.planner)
    return not c.in_worlds and (planner in chosen or any(map(is_users, chosen)))


def selects_by(c: Any, rule: str) -> bool:
    """A run that plays by its policy alone keeps Gumbel's keys, for `RUN:search=gumbel`."""
    chosen = c.search.rule.replace("none", "gumbel")
    return plans_by(c, "mcts") and (chosen == rule or is_users(chosen))


def _is_native(c: Any) -> bool:
    return plans_by(c, "mcts") and c.search.backend == "native" and c.search.rule != "none"


class TreeSettings(Settings):
    part = Part("tree search", "search.planner = 'mcts'", lambda c: plans_by(c, "mcts"))

    backend: Annotated[Literal["native", "mctx"], AnyCase] = "native"
    """Whose search runs."""


class NativeSettings(Settings):
    part = Part(
        "our own tree search",
        "search.planner = 'mcts' with a rule, on backend = 'native'",
        _is_native,
    )

    backup: Annotated[str, part_name("mean", "max")] = "mean"
    """A node's value: the `mean` of the returns through it, the `max` of its actions' Q, or your
    own as `py:MODULE:FACTORY`."""
    expand_after: int = Field(default=1, ge=1, le=1_000_000)
    """Visits that a leaf needs before it is expanded."""
    first_expand_after: int = Field(default=0, ge=0, le=1_000_000)
    """If not 0, training starts from this and moves linearly to `expand_after`."""
    leaves: int = Field(default=1, ge=1, le=1024)
    """Leaves of one tree that go to the network together. Keep it well below `simulations`."""
    graph: bool = False
    """Equal states share a node. Needs a simulator without chance, or a model with a `key`."""
    seconds: float = Field(default=0.0, ge=0, le=86_400)
    """In play: search again on the same tree, `simulations` at a time, for this long. 0: once."""


class FadingSettings(Settings):
    part = Part(
        "tree search in a learned model",
        "model = 'learned', and our own tree search with backup = 'mean'",
        lambda c: (
            c.is_learned
            and (c.search.backend, c.search.backup) == ("native", "mean")
            and (plans_by(c, "mcts") or not c.is_playing)
        ),
    )

    fading: bool = False
    """Training measures how reliable the model is, as λ from 0 to 1. In search, what lies d steps
    deeper then counts λ^d."""


class ExactSettings(Settings):
    part = Part(
        "search on exact states",
        "model = 'simulator', our own tree search, and all actions searched",
        lambda c: _is_native(c) and not (c.is_learned or c.search.samples),
    )

    solver: bool = False
    """Carry proved wins, losses and draws up the tree. Needs a simulator without chance."""
    reuse: bool = False
    """In play: keep the subtree of the position reached. Needs a simulator without chance."""


class GumbelSettings(Settings):
    part = Part(
        "Gumbel search",
        "search.rule = 'gumbel', or targets.policy = 'completed'",
        lambda c: (
            selects_by(c, "gumbel") or (plans_by(c, "mcts") and c.targets.policy == "completed")
        ),
    )

    considered: int = Field(default=16, ge=1, le=1024)
    """Root actions that enter sequential halving."""
    c_visit: float = Field(default=50.0, ge=0)
    """σ(Q) = (c_visit + max N) · c_scale · Q."""
    c_scale: float = Field(default=0.1, gt=0)
    """See `c_visit`."""
    rescale_q: bool = True
    """Stretch each node's Q-values to fill [0, 1] first."""


class PuctSettings(Settings):
    part = Part("PUCT", "search.rule = 'puct'", lambda c: selects_by(c, "puct"))

    c_init: float = Field(default=1.25, ge=0)
    """The weight of the prior is c_init + ln((N + c_base + 1) / c_base)."""
    c_base: float = Field(default=19652.0, gt=0)
    """See `c_init`."""
    q_range: Annotated[Literal["siblings", "limits", "tree"], AnyCase] = "siblings"
    """Q is scaled to [0, 1] by the values at the node, by ±network.value_limit, or by the lowest
    and highest Q in the whole tree."""
    dirichlet_alpha: float = Field(default=0.3, gt=0)
    """In training: concentration of the root noise."""
    dirichlet_fraction: Share = 0.25
    """In training: share of the root prior that is noise."""


class SampledSettings(Settings):
    part = Part(
        "sampled search",
        "tree search with search.samples, or with vectors of actions",
        lambda c: plans_by(c, "mcts") and (c.search.samples or c.may(lambda t: not t.num_actions)),
    )

    sample_temperature: float = Field(default=1.0, gt=0)
    """τ: actions are drawn from β ∝ π^(1 / τ)."""
    correction: bool = True
    """The prior of a drawn action is (β̂ / β) · π. If false, it is π."""
    with_mode: bool = False
    """The first drawn action is the policy's likeliest, so search can always play as it would."""


class MppiSettings(Settings):
    part = Part("MPPI", "search.planner = 'mppi'", lambda c: plans_by(c, "mppi"))

    horizon: int = Field(default=0, ge=0, le=10_000)
    """Moves in each sequence. 0 for up to 5, as `simulations` and `max_depth` allow."""
    iterations: int = Field(default=0, ge=0, le=1000)
    """Rounds of drawing and weighting. 0 for up to 4, as `simulations` allows."""
    temperature: float = Field(default=0.3, gt=0)
    """Of the weights, in standard deviations of the returns."""


class AStarSettings(Settings):
    part = Part("A*", "search.planner = 'astar'", lambda c: plans_by(c, "astar"))

    weight: float = Field(default=0.7, ge=0, le=1)
    """The state with the least weight · g + h is expanded. Below 1, solutions are found sooner and
    may be longer."""


class SimulatorSettings(Settings):
    part = Part("search on the simulator", "model = 'simulator'", lambda c: c.model == "simulator")

    rollout_weight: Share = 0.0
    """λ: a leaf is worth (1 − λ) · value + λ · a rollout by the policy."""
    oracle: bool = False
    """Plan on the simulator even if that reads state which the observation hides."""


class SwapSettings(Settings):
    part = Part(
        "diagnosis", "a trained run with a learned model", lambda c: c.is_learned and c.is_playing
    )

    truth: Annotated[
        Literal["none", "dynamics", "rewards", "legal", "terminals", "all"], AnyCase
    ] = "none"
    """In play: the part of the true simulator that replaces the learned one."""


class PriorSettings(Settings):
    part = Part("AlphaGo", "alphago.enabled", lambda c: c.alphago.enabled)

    prior: Annotated[Literal["supervised", "reinforced"], AnyCase] = "supervised"
    """Which policy gives the priors and plays the rollouts."""


class WorldSettings(Settings):
    part = Part("play with hidden information", "model = 'worlds'", lambda c: c.in_worlds)

    rollouts: int = Field(default=0, ge=0, le=16_384)
    """Games played on, for each move, in worlds that fit what the player knows. With 0 the policy
    plays alone."""
    step: float = Field(default=10.0, gt=0)
    """A move's logit grows by this for each standard deviation of the returns that it gains."""


class _AnyPlanner(Settings):
    max_depth: int = Field(default=0, ge=0, le=1_000_000)
    """Deepest node below the root; 0 for no limit."""


class PlannerSettings(Settings):
    part = SEARCHING

    planner: Annotated[str, part_name("mcts", "mppi", "astar")] = "mcts"
    """What chooses the moves: `mcts`, `mppi`, `astar`, or your own as `py:MODULE:FACTORY`."""
    rule: Annotated[str, part_name("gumbel", "puct", "none")] = "gumbel"
    """The selection rule: `gumbel`, `puct`, or your own as `py:MODULE:FACTORY`. `none` plays the
    policy network alone, and can be trained with only on `data`."""
    simulations: int = Field(default=8, ge=1, le=1_000_000)
    """Simulations per move. For any planner, one simulation is one call of the model."""
    prior_temperature: float = Field(default=1.0, gt=0)
    """The policy's logits are divided by this inside the search."""
    samples: int = Field(default=0, ge=0, le=1024)
    """K, the actions drawn at each node. 0 searches all discrete actions, or draws 16 vectors."""


class SearchSettings(
    WorldSettings,
    PriorSettings,
    SwapSettings,
    SimulatorSettings,
    AStarSettings,
    MppiSettings,
    SampledSettings,
    PuctSettings,
    GumbelSettings,
    ExactSettings,
    FadingSettings,
    NativeSettings,
    TreeSettings,
    _AnyPlanner,
    PlannerSettings,
):
    pass
