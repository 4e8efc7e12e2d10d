"""The settings of a network."""

from typing import Annotated, Literal

from pydantic import Field

from muzero.core.settings import AnyCase, Needs, Settings, added, part_name
from muzero.core.types import LONGEST_HISTORY

_BINS = Needs("network.box_policy", "bins")


class NetworkSettings(Settings):
    needs = (Needs("network.model", ""), Needs("network.layout", "vector"))

    model: Annotated[str, part_name("")] = added("")
    """h, g and f of your own, as `py:MODULE:FACTORY`. If empty, `layout` and `torso` describe them.
    """
    torso: str = "mlp"
    """What reads the observation: `mlp`; `board`, `cells`, `resnet` or `windows` for boards; `conv`
    for images; `auto` for `conv` or `mlp` as fits; or your own as `py:MODULE:FACTORY`."""
    heads: Annotated[str, part_name("")] = added("")
    """Heads of your own, as `py:MODULE:FACTORY`. If empty, each is one linear layer."""
    width: int = Field(default=64, ge=1, le=8192)
    """Units in each hidden layer."""
    blocks: int = Field(default=0, ge=0, le=64)
    """Residual blocks in the torso and, with a learned model, in dynamics and prediction."""
    channels: Annotated[
        int, Needs("network.torso", "board", "cells", "resnet", "windows", "conv")
    ] = Field(default=32, ge=1, le=1024)
    """Channels of the torsos and layouts for boards and images."""
    latent: Annotated[int, Needs("model", "learned", "stochastic")] = Field(
        default=32, ge=2, le=8192
    )
    """Size of the learned state, in the `vector` layout."""
    layout: Annotated[Literal["vector", "grid", "spatial", "lines", "binary", "auto"], AnyCase] = (
        added("vector")
    )
    """The learned state is one vector, or keeps the cells of a board. A grid takes no torso: its
    dynamics have one hidden layer, and a convolution reads reward, value and policy off it. `auto`
    is a grid wherever one is possible. `spatial` is for images: h and g are convolutions.
    `lines` is for a board of one-hot cells, whose pieces move along rows and columns. `binary` is
    for observations of 0s and 1s: the state is the next observation, as predicted and rounded."""
    cell_size: Annotated[int, Needs("network.layout", "grid")] = added(4, ge=1, le=64)
    """Numbers for each cell, in the `grid` layout."""
    extra_turns: Annotated[bool, Needs("network.layout", "grid")] = added(False)
    """The `grid` layout learns when the turn passes, and swaps the players' planes only then."""
    most_channels: int = added(4, ge=1, le=4096)
    """A Gymnasium image has its channels first if that axis is the shortest, and at most this long.
    """
    value_limit: float = Field(default=1000.0, gt=0, le=1e12)
    """Largest discounted return or reward, of either sign, that the network can express. Unless it
    is set, it follows the task, and so do the defaults of the next four keys."""
    scale_rewards: bool = added(False)
    """Count values, and `value_limit`, in units of the mean size of the rewards other than 0.
    Search still sees true values."""
    largest_reward: Annotated[float, Needs("network.scale_rewards")] = added(20.0, ge=1)
    """That unit grows until no reward is larger than this many of it."""
    value_bins: int = Field(default=41, ge=2, le=2001)
    """Bins in the categorical value and reward."""
    value_spacing: Annotated[Literal["root", "log"], AnyCase] = added("root")
    """The bins are even in MuZero's square `root` of the value, or in its `log`, which is finer
    for rewards."""
    squashed_mean: bool = added(False)
    """Average the bins in that root or log, as the MuZero paper does. Values are then no
    expectations, and rare large rewards count too little."""
    value_heads: Annotated[int, Needs("network.heads", "")] = added(1, ge=1, le=64)
    """Values in an ensemble, which share the model and have a hidden layer each."""
    pessimism: Annotated[float, Needs("network.value_heads", *range(2, 65))] = added(
        1.0, ge=-10, le=10
    )
    """In targets and at the leaves, a value is the ensemble's mean less this many standard
    deviations."""
    separate_policy: bool = added(False)
    """The policy has hidden layers of its own, and its loss leaves the state alone."""
    normalize_observations: bool = True
    """Standardise each input by its running mean and variance. Not for an `encoding` or `conv`."""
    encoding: Annotated[Literal["native", "digits", "signs", "players", "mover"], AnyCase] = (
        "native"
    )
    """How a built-in board is shown: as observed; one plane of 0/1/2; one plane of ±1; a plane per
    player; or planes from the mover's side, transposed in Hex."""
    history: int = Field(default=1, ge=1, le=LONGEST_HISTORY)
    """Observations that the network sees, the current one included."""
    history_actions: bool = added(False)
    """With each of those observations, also show the action that led to it."""
    show_turn: bool = added(True)
    """In a PettingZoo game that both players see alike, also show whose turn it is."""
    box_policy: Annotated[Literal["gaussian", "bins"], AnyCase] = added("gaussian")
    """For continuous actions: a squashed Gaussian, or a categorical per dimension."""
    action_bins: Annotated[int, _BINS] = added(7, ge=2, le=1024)
    """Evenly spaced values of each dimension in that categorical, the bounds included."""
    least_std: Annotated[float, Needs("network.box_policy", "gaussian")] = added(0.1, gt=0, lt=1)
    """Least standard deviation of the Gaussian, before it is squashed. The most is 1."""
    value_prefix: bool = added(False)
    """An LSTM predicts the sum of the rewards so far, starting afresh every `targets.unroll` steps.
    Search takes differences of it."""
    learned_discount: bool = added(False)
    """The model predicts the end of an episode and whose turn it is. Search then stops at the end,
    and a game may have extra turns."""
    learned_legality: bool = added(False)
    """The model predicts the legal moves, and search keeps to them below the root."""
    chance_codes: Annotated[int, Needs("model", "stochastic")] = added(32, ge=2, le=1024)
    """Stochastic MuZero: the most outcomes that a move can have in the model."""
