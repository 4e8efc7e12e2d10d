"""The keys of `network`, part by part. Each `c` is a `Config`."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field

from muzero.core.actions import Box
from muzero.core.settings import AnyCase, Part, Settings, is_users, part_name
from muzero.core.types import LONGEST_HISTORY

TORSOS = ("mlp", "resnet", "board", "cells", "windows", "conv", "auto")


def layout_of(c: Any) -> str:
    return "own" if c.network.model else c.network.layout if c.is_learned else "vector"


def draws_by(c: Any, *policies: str) -> bool:
    return c.network.box_policy in policies and c.may(lambda t: isinstance(t.actions, Box))


def learns_memory(c: Any) -> bool:
    return c.network.memory != "frames"


def _plays_cells(task: Any) -> bool:
    return task.num_actions - math.prod(task.observation_shape[:2]) in (0, 1)


def _has_torso(c: Any) -> bool:
    return layout_of(c) in ("vector", "binary") or learns_memory(c)


def _has_channels(c: Any) -> bool:
    is_dense = c.network.torso == "mlp" or (
        c.network.torso == "auto" and not c.may(lambda t: t.image)
    )
    return not (_has_torso(c) and is_dense)


class TorsoSettings(Settings):
    part = Part("the built-in model", "the `vector` or `binary` layout", _has_torso)

    torso: Annotated[str, part_name(*TORSOS)] = "mlp"
    """What reads the observation: `mlp`; `board`, `cells`, `resnet` or `windows` for boards; `conv`
    for images; `auto` for `conv` or `mlp` as fits; or your own as `py:MODULE:FACTORY`."""


class FrameSettings(Settings):
    part = Part("stacked frames", "network.memory = 'frames'", lambda c: not learns_memory(c))

    history: int = Field(default=1, ge=1, le=LONGEST_HISTORY)
    """Observations that the network sees, the current one included."""


class GruSettings(Settings):
    part = Part("the GRU", "network.memory = 'gru'", lambda c: c.network.memory == "gru")

    memory_size: int = Field(default=64, ge=1, le=8192)
    """Its units. It also carries as many running maxima."""


class OwnTorsoSettings(Settings):
    part = Part("a torso of your own", "such a network.torso", lambda c: is_users(c.network.torso))

    flatten: bool = False
    """It gets each observation of an environment that runs in Python as one row of numbers."""


class BoardSettings(Settings):
    part = Part(
        "the board torso",
        "network.torso = 'board', model = 'simulator', and moves that are cells or one pass",
        lambda c: c.network.torso == "board" and c.model == "simulator" and c.may(_plays_cells),
    )

    reach: int = Field(default=0, ge=0, le=19)
    """Above 0, the network fits a board of any size, and cells further apart than this share their
    weights. Each move's logit is then read off its own cell, even if there is a pass."""


class ChannelSettings(Settings):
    part = Part("networks for boards and images", "such a torso or layout", _has_channels)

    channels: int = Field(default=32, ge=1, le=1024)
    """Channels of their layers."""


class ImageSettings(Settings):
    part = Part("images", "an environment that gives them", lambda c: c.may(lambda t: t.image))

    most_channels: int = Field(default=32, ge=1, le=4096)
    """An image has its channels first if that axis is the shortest, and at most this long."""


class LayoutSettings(Settings):
    part = Part(
        "the built-in learned model",
        "model = 'learned' and no network.model",
        lambda c: c.is_learned and not c.network.model,
    )

    layout: Annotated[Literal["vector", "grid", "spatial", "lines", "binary"], AnyCase] = "vector"
    """The learned state is one `vector`, or a `grid` that keeps the cells of a board. `spatial` is
    for images: h and g are convolutions. `lines` is for a board of one-hot cells, whose pieces move
    along rows and columns. `binary` is for observations of 0s and 1s: the state is the next
    observation, as predicted and rounded."""


class LatentSettings(Settings):
    part = Part(
        "a learned state of one vector",
        "model = 'learned' in the `vector` layout",
        lambda c: c.is_learned and (layout_of(c) in ("vector", "own") or c.network.value_prefix),
    )

    latent: int = Field(default=32, ge=2, le=8192)
    """Its size, and that of the value prefix's LSTM."""


class VectorSettings(Settings):
    part = Part(
        "the learned vector model",
        "model = 'learned' in the `vector` layout",
        lambda c: c.is_learned and layout_of(c) == "vector",
    )

    separate_policy: bool = False
    """The policy has hidden layers of its own, and its loss leaves the state alone."""


class GridSettings(Settings):
    part = Part("the grid model", "network.layout = 'grid'", lambda c: layout_of(c) == "grid")

    cell_size: int = Field(default=4, ge=1, le=64)
    """Numbers for each cell."""
    extra_turns: bool = False
    """It learns when the turn passes, and swaps the players' planes only then."""


class LearnedSettings(Settings):
    part = Part("a learned model", "model = 'learned'", lambda c: c.is_learned)

    value_prefix: bool = False
    """An LSTM predicts the sum of the rewards so far, starting afresh every `targets.unroll` steps.
    Search takes differences of it."""
    learned_discount: bool = False
    """The model predicts the end of an episode and whose turn it is. Search then stops at the end,
    and a game may have extra turns."""


class LegalitySettings(Settings):
    part = Part(
        "learned legal moves",
        "model = 'learned' and discrete actions",
        lambda c: c.is_learned and c.may(lambda t: t.num_actions),
    )

    learned_legality: bool = False
    """The model predicts the legal moves, and search keeps to them below the root."""


class ChanceSettings(Settings):
    part = Part("Stochastic MuZero", "model = 'stochastic'", lambda c: c.model == "stochastic")

    chance_codes: int = Field(default=32, ge=2, le=1024)
    """The most outcomes that a move can have in the model."""


class UnitSettings(Settings):
    part = Part("scaled rewards", "network.scale_rewards", lambda c: c.network.scale_rewards)

    largest_reward: float = Field(default=20.0, ge=1)
    """Their unit grows until no reward is larger than this many of it."""


class HeadSettings(Settings):
    part = Part("the built-in heads", "no network.heads", lambda c: not c.network.heads)

    value_heads: int = Field(default=1, ge=1, le=64)
    """Values in an ensemble, which share the model and have a hidden layer each."""


class EnsembleSettings(Settings):
    part = Part(
        "an ensemble",
        "network.value_heads above 1",
        lambda c: c.network.heads or c.network.value_heads > 1,
    )

    pessimism: float = Field(default=1.0, ge=-10, le=10)
    """In targets and at the leaves, a value is its mean less this many standard deviations."""


class GameSettings(Settings):
    part = Part("games", "two players", lambda c: c.may(lambda t: t.num_players == 2))

    encoding: Annotated[Literal["native", "digits", "signs", "players", "mover"], AnyCase] = (
        "native"
    )
    """How a built-in board is shown: as observed; one plane of 0/1/2; one plane of ±1; a plane per
    player; or planes from the mover's side, transposed in Hex."""


class TurnSettings(Settings):
    part = Part(
        "games that all players see alike",
        "such a PettingZoo game",
        lambda c: c.may(lambda t: getattr(t, "shows_turn", False)),
    )

    show_turn: bool = True
    """Also show the network whose turn it is."""


class OnePlayerSettings(Settings):
    part = Part(
        "a history of one's own moves",
        "one player or hidden information, since `act` is not told an opponent's moves",
        lambda c: c.may(lambda t: t.num_players == 1 or t.hidden_information),
    )

    history_actions: bool = False
    """With each observation, also show the action that led to it."""


class BoxSettings(Settings):
    part = Part("continuous actions", "a `Box` of them", lambda c: draws_by(c, "gaussian", "bins"))

    box_policy: Annotated[Literal["gaussian", "bins"], AnyCase] = "gaussian"
    """A squashed Gaussian, or a categorical per dimension."""


class BinSettings(Settings):
    part = Part("a policy in bins", "network.box_policy = 'bins'", lambda c: draws_by(c, "bins"))

    action_bins: int = Field(default=7, ge=2, le=1024)
    """Evenly spaced values of each dimension, the bounds included."""


class GaussianSettings(Settings):
    part = Part(
        "a Gaussian policy", "network.box_policy = 'gaussian'", lambda c: draws_by(c, "gaussian")
    )

    least_std: float = Field(default=0.1, gt=0, lt=1)
    """Its least standard deviation, before it is squashed. The most is 1."""


class _AnyNetwork(Settings):
    model: Annotated[str, part_name("")] = ""
    """h, g and f of your own, as `py:MODULE:FACTORY`. If empty, `layout` and `torso` give them."""
    heads: Annotated[str, part_name("")] = ""
    """Heads of your own, as `py:MODULE:FACTORY`. If empty, each is one linear layer."""
    width: int = Field(default=64, ge=1, le=8192)
    """Units in each hidden layer."""
    blocks: int = Field(default=0, ge=0, le=64)
    """Residual blocks in the torso and, with a learned model, in dynamics and prediction."""
    memory: Annotated[str, part_name("frames", "gru")] = "frames"
    """What is kept of an episode: its last `frames`, the state of a `gru`, or your own as
    `py:MODULE:FACTORY`."""
    normalize_observations: bool = True
    """Standardise each input by its running mean and variance. Not for an `encoding` or `conv`."""
    value_limit: float = Field(default=1000.0, gt=0, le=1e12)
    """Largest discounted return or reward, of either sign, that the network can express. Unless it
    is set, it follows the task, and so do the defaults of the next three keys."""
    scale_rewards: bool = False
    """Count values, and `value_limit`, in units of the mean size of the rewards other than 0.
    Search still sees true values."""
    value_bins: int = Field(default=41, ge=2, le=2001)
    """Bins in the categorical value and reward."""
    value_spacing: Annotated[Literal["root", "log"], AnyCase] = "root"
    """The bins are even in MuZero's square `root` of the value, or in its `log`, which is finer
    for rewards."""
    squashed_mean: bool = False
    """Average the bins in that root or log, as the MuZero paper does. Values are then no
    expectations, and rare large rewards count too little."""


class NetworkSettings(
    GaussianSettings,
    BinSettings,
    BoxSettings,
    OnePlayerSettings,
    TurnSettings,
    GameSettings,
    EnsembleSettings,
    HeadSettings,
    UnitSettings,
    ChanceSettings,
    LegalitySettings,
    LearnedSettings,
    GridSettings,
    VectorSettings,
    LatentSettings,
    LayoutSettings,
    ImageSettings,
    ChannelSettings,
    BoardSettings,
    GruSettings,
    FrameSettings,
    OwnTorsoSettings,
    TorsoSettings,
    _AnyNetwork,
):
    pass
