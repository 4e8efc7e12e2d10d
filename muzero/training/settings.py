"""The keys of `collect`, `replay`, `targets` and `learn`, part by part. Each `c` is a `Config`."""

from typing import Annotated, Any, Literal

from pydantic import Field

from muzero.core.settings import AnyCase, OneOrMore, Part, Settings, Share, part_name
from muzero.core.types import offers
from muzero.networks.settings import draws_by, layout_of, learns_memory
from muzero.planners.settings import SEARCHING, plans_by, selects_by

_LEARNED = Part("a learned model", "model = 'learned'", lambda c: c.is_learned)
_SELF_PLAY = Part(
    "self-play with search",
    "no alphago.enabled, and a model other than 'worlds'",
    lambda c: not (c.alphago.enabled or c.in_worlds),
)


def _acts_by_search(c: Any) -> bool:
    return plans_by(c, "mcts") and c.collect.planner in ("", "mcts") and not c.alphago.enabled


def _looks_ahead(c: Any) -> bool:
    return c.is_learned and not c.targets.maker and c.targets.lookahead > 0


def _may_climb(c: Any) -> bool:
    return _looks_ahead(c) and draws_by(c, "gaussian") and layout_of(c) != "binary"


def _climbs(c: Any) -> bool:
    return _may_climb(c) and c.learn.policy == "gradient"


def _reads_values(c: Any) -> bool:
    """Whether any target comes from a stored search."""
    return not _looks_ahead(c) or (c.targets.bootstrap == "search" and c.targets.lookahead < 1)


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
        lambda c: _acts_by_search(c) and selects_by(c, "puct") and not c.is_offline,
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
        lambda c: _SELF_PLAY.is_chosen(c) and not c.is_offline and c.may(lambda t: t.simulator),
    )

    starts: Annotated[str, part_name("")] = ""
    """Where training episodes start, as `py:MODULE:FACTORY`. If empty, where `reset` says."""
    seats: Annotated[str, part_name("")] = ""
    """Who else plays in training games, as `py:MODULE:FACTORY`. If empty, the learner alone."""


class ActingSettings(Settings):
    part = _SELF_PLAY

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


class ReanalyseSettings(Settings):
    part = Part(
        "targets from stored searches",
        "self-play with no targets.lookahead",
        lambda c: _reads_values(c) and _SELF_PLAY.is_chosen(c),
    )

    reanalyse: float = Field(default=0.0, ge=0, le=1000)
    """Stored positions searched again for each new step, which renews their policy and value."""


class PrioritySettings(Settings):
    part = _SELF_PLAY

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


class UnrollSettings(Settings):
    part = _LEARNED

    unroll: int = Field(default=5, ge=1, le=100)
    """K, the steps that the model is unrolled for in the loss."""


class ReturnSettings(Settings):
    part = _SELF_PLAY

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
            _acts_by_search(c)
            and _reads_values(c)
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
        lambda c: _acts_by_search(c) and not _looks_ahead(c),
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
        lambda c: _looks_ahead(c) and not _climbs(c),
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


class ModelWeights(Settings):
    part = _LEARNED

    reward_weight: float = Field(default=1.0, ge=0)
    """Of the reward loss."""
    consistency_weight: float = Field(default=1.0, ge=0)
    """Of the squared distance from each imagined state to the encoding of the real one."""
    reconstruction_weight: float = Field(default=0.0, ge=0)
    """Of the squared error of the observation, as read linearly off each learned state."""


class DiscountWeight(Settings):
    part = Part(
        "learned ends",
        "network.learned_discount",
        lambda c: c.is_learned and c.network.learned_discount,
    )

    discount_weight: float = Field(default=1.0, ge=0)
    """Of their loss."""


class LegalityWeight(Settings):
    part = Part(
        "learned legal moves",
        "network.learned_legality",
        lambda c: c.is_learned and c.network.learned_legality,
    )

    legality_weight: float = Field(default=1.0, ge=0)
    """Of their loss."""


class ChanceWeights(Settings):
    part = Part("Stochastic MuZero", "model = 'stochastic'", lambda c: c.model == "stochastic")

    chance_weight: float = Field(default=1.0, ge=0)
    """Of the loss on the codes' odds."""
    commitment_weight: float = Field(default=0.05, ge=0)
    """The price of each nat that a chance code tells beyond its odds."""
    afterstate_weight: float = Field(default=1.0, ge=0)
    """Of the loss on the afterstate's value."""
    foresight_weight: float = Field(default=1.0, ge=0)
    """Of the afterstate's squared distance from the next state."""
    diversity_weight: float = Field(default=0.0, ge=0)
    """Of a loss that keeps all codes in use."""


class GradientSettings(Settings):
    part = Part(
        "a policy that can climb Q",
        "a Gaussian, targets.lookahead and real-valued states",
        _may_climb,
    )

    policy: Annotated[Literal["targets", "gradient"], AnyCase] = "targets"
    """The policy imitates its `targets`, or climbs the `gradient` of Q through the model."""


class EntropySettings(Settings):
    part = Part("a policy that climbs Q", "learn.policy = 'gradient'", _climbs)

    entropy_weight: float = Field(default=0.1, ge=0)
    """Of its entropy, against a slope of Q that is scaled to 1. It falls with the learning rate."""


class TargetNetworkSettings(Settings):
    part = Part(
        "targets that a network makes",
        "model = 'learned', or targets.bootstrap = 'network'",
        lambda c: (
            _SELF_PLAY.is_chosen(c)
            and (c.is_learned or c.targets.bootstrap == "network" or c.targets.maker)
        ),
    )

    target_rate: Share = 0.0
    """Targets are made by weights that move this share of the way to the learned ones at each
    update. With 0 they are the newest weights, or under `targets.lookahead` those that the
    iteration began with."""


class SequenceSettings(Settings):
    part = Part("a learned memory", "network.memory = 'gru', or your own", learns_memory)

    sequence: int = Field(default=64, ge=1, le=10_000)
    """A batch is made of runs of this many consecutive positions, each with its loss. The gradient
    goes back no further, so this must exceed the steps from a cue to its use."""


class SymmetrySettings(Settings):
    part = Part(
        "symmetries",
        "a simulator that lists them",
        lambda c: (
            not c.in_worlds and c.may(lambda t: t.simulator and offers(t.simulator, "symmetries"))
        ),
    )

    symmetries: bool = False
    """Show each sample under a random one."""


class _AnyLearning(Settings):
    updates: int = Field(default=10, ge=1, le=100_000)
    """Gradient steps per iteration."""
    batch_size: int = Field(default=128, ge=1, le=10**8)
    """Positions per gradient step, over all devices."""
    optimizer: Annotated[str, part_name("adamw", "muon")] = "adamw"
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
    policy_weight: float = Field(default=1.0, ge=0)
    """Of the policy loss."""
    value_weight: float = Field(default=1.0, ge=0)
    """Of the value loss."""
    losses: Annotated[tuple[Annotated[str, part_name()], ...], OneOrMore] = ()
    """Terms of your own, as one `py:MODULE:FACTORY` or a list. They are added to the loss."""


class LearnSettings(
    SymmetrySettings,
    SequenceSettings,
    TargetNetworkSettings,
    EntropySettings,
    GradientSettings,
    ChanceWeights,
    LegalityWeight,
    DiscountWeight,
    ModelWeights,
    _AnyLearning,
):
    pass


class EquilibriumSettings(Settings):
    part = Part("learning with hidden information", "model = 'worlds'", lambda c: c.in_worlds)

    step: float = Field(default=0.4, gt=0)
    """η, the step on the logits for each unit of Q. That unit is the mean size of a reward."""
    final_step: float = Field(default=0.1, gt=0)
    """η at the end of its geometric fall over the run."""
    entropy: float = Field(default=0.04, gt=0)
    """α, the pull towards the uniform policy."""
    final_entropy: float = Field(default=0.008, gt=0)
    """α at the end of its fall."""
    magnet: float = Field(default=0.2, ge=0)
    """β, the pull towards the policy of the averaged weights."""
    average: float = Field(default=0.05, gt=0, le=1)
    """The share of the run over which the weights are averaged."""
    exploration: float = Field(default=0.3, gt=0, le=1)
    """Share of the exploring player's moves that are random."""


class PipelineSettings(Settings):
    part = Part("AlphaGo", "alphago.enabled", lambda c: c.alphago.enabled)

    games: str = ""
    """A file of expert games, one a line. If empty, UCT plays them."""
    expert_simulations: int = Field(default=2000, ge=1, le=1_000_000)
    """Simulations per move of that UCT."""
    supervised_share: float = Field(default=0.1, gt=0, lt=1)
    """Share of `steps` spent on expert games."""
    reinforce_share: float = Field(default=0.5, gt=0, lt=1)
    """Share of `steps` spent on REINFORCE. The rest fits the value network."""
    reinforce_rate: float = Field(default=0.0002, gt=0)
    """REINFORCE's first learning rate."""
    reinforce_updates: int = Field(default=4, ge=1, le=100_000)
    """REINFORCE's gradient steps per iteration."""
    snapshots: int = Field(default=8, ge=1, le=100)
    """Earlier policies that REINFORCE plays against, taken at even intervals."""


class AlphaGoSettings(PipelineSettings):
    enabled: bool = False
    """Train by AlphaGo's pipeline instead of by self-play with search."""
