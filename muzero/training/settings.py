"""The settings of the training loop."""

from typing import Annotated, Literal

from pydantic import Field

from muzero.settings import AnyCase, Settings, Share


class CollectSettings(Settings):
    envs: int = Field(10, ge=1, le=1_000_000)
    """Environments played side by side."""
    steps: int = Field(10, ge=1, le=100_000)
    """Steps in each environment per iteration."""


class ReplaySettings(Settings):
    capacity: int = Field(20_000, ge=1, le=10**12)
    """Most recent environment steps kept."""
    warmup: int = Field(500, ge=0)
    """Environment steps before the first update."""


class TargetSettings(Settings):
    unroll: int = Field(5, ge=1, le=100)
    """K, the steps that the model is unrolled for in the loss."""
    n_step: int = Field(10, ge=1, le=1000)
    """Most rewards in a value target before it bootstraps."""
    td_lambda: Share = 0.9
    """λ of the λ-return; 1 gives the plain n-step return."""
    bootstrap: Annotated[Literal["network", "search"], AnyCase] = "network"
    """Bootstrap from the current network, or from the root value stored when the move was made."""


class LearnSettings(Settings):
    updates: int = Field(10, ge=1, le=100_000)
    """Gradient steps per iteration."""
    batch_size: int = Field(128, ge=1, le=10**8)
    """Positions per gradient step, over all devices."""
    learning_rate: float = Field(0.003, gt=0)
    """AdamW's first learning rate."""
    final_rate: Share = 0.02
    """Share of the learning rate left at the end of its cosine decay."""
    weight_decay: float = Field(0.0001, ge=0)
    """AdamW's decoupled weight decay."""
    max_grad_norm: float = Field(5.0, gt=0)
    """Gradients are scaled down to this global norm."""
    value_weight: float = Field(1.0, ge=0)
    """Weight of the value loss. The policy loss has weight 1."""
    reward_weight: float = Field(1.0, ge=0)
    """Weight of the reward loss."""
    consistency_weight: float = Field(1.0, ge=0)
    """Weight of the squared distance from each imagined state to the encoding of the real one."""
