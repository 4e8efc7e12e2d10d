"""The keys of `equilibrium` and `alphago`, part by part. Each `c` is a `Config`."""

from pydantic import Field

from muzero.core.settings import Part, Settings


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
