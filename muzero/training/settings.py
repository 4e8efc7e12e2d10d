"""The settings of the training loop."""

from typing import Annotated, Literal

from pydantic import Field

from muzero.core.settings import AnyCase, Needs, OneOrMore, Settings, Share, added, part_name

_LEARNED, _STOCHASTIC = Needs("model", "learned", "stochastic"), Needs("model", "stochastic")
_STORED = Needs("targets.lookahead", 0)
_BY_VISITS = Needs("search.rule", "puct")


class CollectSettings(Settings):
    needs = (
        Needs("collect.planner", "", "mcts"),
        Needs("data", ""),
        Needs("collect.source", ""),
        Needs("search.planner", "mcts"),
    )

    source: Annotated[str, part_name("")] = added("")
    """Episodes of your own to learn from, as `py:MODULE:FACTORY`. If empty, the agent plays."""
    envs: int = Field(default=10, ge=1, le=1_000_000)
    """Environments played side by side."""
    steps: int = Field(default=10, ge=1, le=100_000)
    """Steps in each environment per iteration."""
    planner: Annotated[str, part_name("", "mcts", "mppi", "astar")] = added("")
    """The planner in training, and in its one-player evaluations. If empty, `search.planner`."""
    simulations: int = added(0, ge=0, le=1_000_000)
    """Simulations per move in training, and in its one-player evaluations. 0 for as many as in
    play, which is `search.simulations`."""
    quick_share: float = added(0.0, ge=0, lt=1)
    """Share of moves that get only `quick_simulations`. The policy learns nothing from them."""
    quick_simulations: Annotated[int, Needs("collect.quick_share")] = added(4, ge=1, le=1_000_000)
    """See `quick_share`."""
    temperature: Annotated[float, _BY_VISITS] = Field(default=1.0, ge=0)
    """PUCT: moves are drawn in proportion to visits^(1 / temperature). Likewise with
    a rule of your own that has no `decide`. Gumbel has its own noise."""
    final_temperature: Annotated[Share, _BY_VISITS, Needs("collect.temperature")] = 1.0
    """Share of the temperature left at the end of its linear fall over the run."""
    temperature_moves: Annotated[int, _BY_VISITS, Needs("collect.temperature")] = Field(
        default=0, ge=0, lt=2**31
    )
    """After this many moves of an episode the temperature is 0; 0 for never."""
    random_moves: Share = 0.0
    """Share of moves made at random. A value target stops at such a move."""
    random_opening: int = Field(default=0, ge=0, le=1_000_000)
    """Each episode starts with a uniformly drawn number of random moves, up to this."""
    random_start: Share = added(0.0)
    """Share of the run over which the share of random moves falls from 1 to `random_moves`."""
    random_hold: Annotated[int, Needs("collect.random_moves")] = added(1, ge=1, le=2**20)
    """Random moves come in spells that repeat one action. Each episode draws their length from
    1, 2, 4 and so on, up to this."""
    episode_steps: int = added(0, ge=0, lt=2**31)
    """Training episodes are truncated after this many steps; 0 for the environment's own limit."""
    processes: bool = added(False)
    """Step each environment in a process of its own. For slow ones that are not simulators."""

    @property
    def explores(self) -> bool:
        """Whether any moves are random."""
        return any((self.random_moves, self.random_opening, self.random_start))


class ReplaySettings(Settings):
    needs = (Needs("targets.maker", ""),)

    capacity: int = Field(default=20_000, ge=1, le=10**12)
    """Most recent environment steps kept."""
    warmup: int = Field(default=500, ge=0)
    """Environment steps before the first update."""
    reanalyse: Annotated[float, _STORED] = added(0.0, ge=0, le=1000)
    """Stored positions searched again for each new step, which renews their policy and value."""
    priority: Share = added(0.0)
    """α: a position is drawn in proportion to (the error of its value)^α. 0 is uniform."""
    priority_correction: Annotated[Share, Needs("replay.priority")] = added(0.5)
    """β: the loss of a position drawn with chance P is weighted by P^−β."""


class TargetSettings(Settings):
    needs = (
        Needs("targets.maker", ""),
        Needs("search.planner", "mcts"),
        Needs("collect.planner", "", "mcts"),
    )

    maker: Annotated[str, part_name("")] = added("")
    """What makes the value and policy targets, as `py:MODULE:FACTORY`. If empty, the stored search
    or `lookahead` does."""
    bonus: Annotated[str, part_name("", "counts")] = added("")
    """A bonus that learning adds to the rewards: `counts` for novelty, or your own as
    `py:MODULE:FACTORY`."""
    bonus_weight: Annotated[float, Needs("targets.bonus")] = added(1.0, ge=0)
    """Of the bonus. With `network.scale_rewards` it counts in the rewards' unit."""
    unroll: Annotated[int, _LEARNED] = Field(default=5, ge=1, le=100)
    """K, the steps that the model is unrolled for in the loss. Only a learned model is."""
    n_step: int = Field(default=10, ge=1, le=1000)
    """Most rewards in a value target before it bootstraps."""
    value: Annotated[str, part_name("lambda")] = added("lambda")
    """The value target: the `lambda`-return, or your own as `py:MODULE:FACTORY`."""
    td_lambda: Annotated[Share, Needs("targets.value", "lambda")] = 0.9
    """λ of the λ-return; 1 gives the plain n-step return."""
    bootstrap: Annotated[Literal["network", "search"], AnyCase] = "network"
    """Bootstrap from the current network, or from the value that search found at the time."""
    search_value: Annotated[
        Literal["policy", "root"], AnyCase, _STORED, Needs("targets.bootstrap", "search")
    ] = added("policy")
    """That value: Q averaged by the search's policy, or the root's own, as in the MuZero paper."""
    policy: Annotated[Literal["rule", "visits", "values", "completed"], AnyCase, _STORED] = "rule"
    """The policy to learn: visit counts, a softmax of the visited moves' values, or the prior
    improved by completed Q. `rule` is `visits` under PUCT and `completed` under Gumbel."""
    value_temperature: Annotated[float, _STORED, Needs("targets.policy", "values")] = Field(
        default=0.1, gt=0
    )
    """Temperature of that softmax of values."""
    lookahead: Share = added(0.0)
    """Above 0, each update looks one step ahead in the model. That gives the policy's target, in
    place of the stored search, and this share of the value's target."""
    lookahead_temperature: Annotated[
        float,
        Needs("targets.lookahead"),
        Needs("learn.policy", "targets"),
        Needs("targets.cloning", 0),
    ] = added(0.1, gt=0)
    """Of the lookahead's softmax, in units of the mean gap to the best Q."""
    cloning: Share = added(0.0)
    """Above 0, the lookahead stays near the data: this share of the policy's target is the stored
    action, weighted by how much better it looks than the policy's own."""
    clip_rewards: bool = added(False)
    """Learn from the sign of each reward. Returns are still reported in full."""
    shorten_every: int = added(0, ge=0, lt=2**31)
    """Off-policy correction: a value target takes one reward fewer, down to one, for each so many
    environment steps of its age. 0 for never."""


class LearnSettings(Settings):
    needs = (Needs("targets.maker", ""), Needs("learn.optimizer", "adamw", "muon"))

    updates: int = Field(default=10, ge=1, le=100_000)
    """Gradient steps per iteration."""
    batch_size: int = Field(default=128, ge=1, le=10**8)
    """Positions per gradient step, over all devices."""
    optimizer: Annotated[str, part_name("adamw", "muon")] = added("adamw")
    """`adamw`, `muon`, or your own as `py:MODULE:FACTORY`. Muon orthogonalises the steps of the
    hidden layers, and leaves the rest to AdamW."""
    learning_rate: float = Field(default=0.003, gt=0)
    """The first learning rate."""
    final_rate: Share = 0.02
    """Share of the learning rate left at the end of its cosine decay."""
    weight_decay: float = Field(default=0.0001, ge=0)
    """Decoupled weight decay. Under Muon, only of the hidden layers."""
    max_grad_norm: float = Field(default=5.0, gt=0)
    """Gradients are scaled down to this global norm."""
    target_rate: Annotated[Share, Needs("targets.bootstrap", "network")] = added(0.0)
    """Targets are made by weights that move this share of the way to the learned ones at each
    update. With 0 they are the newest weights, or under `targets.lookahead` those that the
    iteration began with."""
    policy: Annotated[Literal["targets", "gradient"], AnyCase] = added("targets")
    """The policy imitates its `targets`, or climbs the `gradient` of Q through the model. That
    needs a Gaussian policy and `targets.lookahead`."""
    entropy_weight: Annotated[float, Needs("learn.policy", "gradient")] = added(0.1, ge=0)
    """With `gradient`: weight of the policy's entropy, against a slope of Q that is scaled to 1.
    It falls with the learning rate."""
    value_weight: float = Field(default=1.0, ge=0)
    """Weight of the value loss. The policy loss has weight 1."""
    reward_weight: Annotated[float, _LEARNED] = Field(default=1.0, ge=0)
    """Weight of the reward loss."""
    consistency_weight: Annotated[float, _LEARNED] = Field(default=1.0, ge=0)
    """Weight of the squared distance from each imagined state to the encoding of the real one."""
    reconstruction_weight: Annotated[float, _LEARNED] = added(0.0, ge=0)
    """Weight of the squared error of the observation, as read linearly off each learned state."""
    commitment_weight: Annotated[float, _STOCHASTIC] = added(0.05, ge=0)
    """Stochastic MuZero: the price of each nat that a chance code tells beyond its odds."""
    diversity_weight: Annotated[float, _STOCHASTIC] = added(0.0, ge=0)
    """Stochastic MuZero: weight of a loss that keeps all codes in use."""
    losses: Annotated[tuple[Annotated[str, part_name()], ...], OneOrMore] = added(())
    """Terms of your own, as one `py:MODULE:FACTORY` or a list. They are added to the loss."""
    symmetries: bool = False
    """Show each sample under a random symmetry, if the game lists any."""
