"""The keys of `learn`, part by part. Each `c` is a `Config`."""

from typing import Annotated, Literal

from pydantic import Field

from muzero.core.env import offers
from muzero.core.settings import AnyCase, OneOrMore, Part, Settings, Share, part_name
from muzero.networks.settings import learns_memory
from muzero.training.settings.conditions import (
    LEARNED,
    SELF_PLAY,
    climbs,
    may_climb,
)


class ModelWeights(Settings):
    part = LEARNED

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
        may_climb,
    )

    policy: Annotated[Literal["targets", "gradient"], AnyCase] = "targets"
    """The policy imitates its `targets`, or climbs the `gradient` of Q through the model."""


class EntropySettings(Settings):
    part = Part("a policy that climbs Q", "learn.policy = 'gradient'", climbs)

    entropy_weight: float = Field(default=0.1, ge=0)
    """Of its entropy, against a slope of Q that is scaled to 1. It falls with the learning rate."""


class TargetNetworkSettings(Settings):
    part = Part(
        "targets that a network makes",
        "model = 'learned', or targets.bootstrap = 'network'",
        lambda c: (
            SELF_PLAY.is_chosen(c)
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
