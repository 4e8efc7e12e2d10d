"""The settings of a trained network's search."""

from typing import Annotated, Literal

from pydantic import Field

from muzero.core.settings import AnyCase, Needs, Settings, Share, added, part_name

_GUMBEL, _PUCT = Needs("search.rule", "gumbel"), Needs("search.rule", "puct")
_MPPI, _SAMPLED = Needs("search.planner", "mppi"), Needs("search.samples")


class SearchSettings(Settings):
    needs = (Needs("search.planner", "mcts"), Needs("collect.planner", "", "mcts"))

    planner: Annotated[str, part_name("mcts", "mppi", "astar")] = added("mcts")
    """What chooses the moves: `mcts`, `mppi`, `astar`, or your own as `py:MODULE:FACTORY`."""
    rule: Annotated[str, part_name("gumbel", "puct", "none")] = "gumbel"
    """The selection rule: `gumbel`, `puct`, or your own as `py:MODULE:FACTORY`. `none` plays the
    policy network alone, and can be trained with only on `data`."""
    simulations: Annotated[int, Needs("collect.simulations", 0)] = Field(
        default=8, ge=1, le=1_000_000
    )
    """Simulations per move. For any planner, one simulation is one call of the model."""
    backup: Annotated[str, part_name("mean", "max")] = added("mean")
    """A node's value: the `mean` of the returns through it, the `max` of its actions' Q, or your
    own as `py:MODULE:FACTORY`."""
    backend: Annotated[Literal["native", "mctx"], AnyCase] = "native"
    """Whose search runs."""
    max_depth: Annotated[int, Needs("search.horizon", 0)] = Field(default=0, ge=0, le=1_000_000)
    """Deepest node below the root; 0 for no limit."""
    prior_temperature: float = Field(default=1.0, gt=0)
    """The policy's logits are divided by this inside the search."""
    considered: Annotated[int, _GUMBEL] = Field(default=16, ge=1, le=1024)
    """Gumbel: root actions that enter sequential halving."""
    c_visit: Annotated[float, _GUMBEL] = Field(default=50.0, ge=0)
    """Gumbel: σ(Q) = (c_visit + max N) · c_scale · Q."""
    c_scale: Annotated[float, _GUMBEL] = Field(default=0.1, gt=0)
    """Gumbel: see `c_visit`."""
    rescale_q: Annotated[bool, _GUMBEL] = True
    """Gumbel: stretch each node's Q-values to fill [0, 1] first."""
    c_init: Annotated[float, _PUCT] = Field(default=1.25, ge=0)
    """PUCT: the weight of the prior is c_init + ln((N + c_base + 1) / c_base)."""
    c_base: Annotated[float, _PUCT] = Field(default=19652.0, gt=0)
    """PUCT: see `c_init`."""
    q_range: Annotated[Literal["siblings", "limits", "tree"], AnyCase, _PUCT] = "siblings"
    """PUCT: Q is scaled to [0, 1] by the values at the node, by ±network.value_limit, or by the
    lowest and highest Q in the whole tree."""
    dirichlet_alpha: Annotated[float, _PUCT, Needs("search.dirichlet_fraction")] = Field(
        default=0.3, gt=0
    )
    """PUCT, in training: concentration of the root noise."""
    dirichlet_fraction: Annotated[Share, _PUCT] = 0.25
    """PUCT, in training: share of the root prior that is noise."""
    rollout_weight: Share = 0.0
    """λ: a leaf is worth (1 − λ) · value + λ · a rollout by the policy. Needs the simulator."""
    expand_after: int = Field(default=1, ge=1, le=1_000_000)
    """Visits that a leaf needs before it is expanded."""
    first_expand_after: int = Field(default=0, ge=0, le=1_000_000)
    """If not 0, training starts from this and moves linearly to `expand_after`."""
    prior: Annotated[Literal["supervised", "reinforced"], AnyCase] = "supervised"
    """AlphaGo: which policy gives the priors and plays the rollouts."""
    samples: int = added(0, ge=0, le=1024)
    """K, the actions drawn at each node. 0 searches all discrete actions, or draws 16 vectors."""
    sample_temperature: Annotated[float, _SAMPLED] = added(1.0, gt=0)
    """τ: actions are drawn from β ∝ π^(1 / τ)."""
    correction: Annotated[bool, _SAMPLED] = added(True)
    """The prior of a drawn action is (β̂ / β) · π. If false, it is π."""
    with_mode: Annotated[bool, _SAMPLED] = added(False)
    """The first drawn action is the policy's likeliest, so search can always play as it would."""
    leaves: int = added(1, ge=1, le=1024)
    """Leaves of one tree that go to the network together. Keep it well below `simulations`."""
    solver: bool = added(False)
    """Carry proved wins, losses and draws up the tree. Needs a simulator without chance."""
    graph: bool = added(False)
    """Equal states share a node. Needs a simulator without chance, or a model with a `key`."""
    reuse: bool = added(False)
    """In play: keep the subtree of the position reached. Needs a simulator without chance."""
    seconds: float = added(0.0, ge=0, le=86_400)
    """In play: search again on the same tree, `simulations` at a time, for this long. 0: once."""
    horizon: Annotated[int, _MPPI] = added(0, ge=0, le=10_000)
    """MPPI: moves in each sequence. 0 for up to 5, as `simulations` and `max_depth` allow."""
    iterations: Annotated[int, _MPPI] = added(0, ge=0, le=1000)
    """MPPI: rounds of drawing and weighting. 0 for up to 4, as `simulations` allows."""
    temperature: Annotated[float, _MPPI] = added(0.3, gt=0)
    """MPPI: of the weights, in standard deviations of the returns."""
    weight: Annotated[float, Needs("search.planner", "astar")] = added(0.7, ge=0, le=1)
    """A*: the state with the least weight · g + h is expanded. Below 1, solutions are found sooner
    and may be longer."""
    oracle: bool = added(False)
    """Plan on the simulator even if that reads state which the observation hides."""
    truth: Annotated[
        Literal["none", "dynamics", "rewards", "legal", "terminals", "all"], AnyCase
    ] = added("none")
    """Only for a trained MuZero run: the part of the true simulator that replaces the learned one.
    """
