"""From a config to the network that it describes."""

import math
from typing import Any

import flax.linen as nn
import jax

from muzero.assembly import part_checks
from muzero.assembly.parts import Parts
from muzero.config.schema import Config
from muzero.core import turns
from muzero.core.actions import Box
from muzero.core.distributions import distribution_for
from muzero.core.errors import SettingError, require_memory
from muzero.core.settings import is_users
from muzero.core.types import Image, Task
from muzero.envs.builtin.board import BoardGame
from muzero.envs.builtin.hex import Hex
from muzero.envs.history import History
from muzero.networks.architectures.binary import BinaryModel
from muzero.networks.architectures.board import BoardTorso, CellModel
from muzero.networks.architectures.cells import Cells
from muzero.networks.architectures.grid import GridModel
from muzero.networks.architectures.lines import LinesModel
from muzero.networks.architectures.spatial import SpatialModel
from muzero.networks.chance import ChanceCodes
from muzero.networks.encoding import BoardEncoding
from muzero.networks.heads import BySeat, Ensemble, Heads
from muzero.networks.inputs import Inputs
from muzero.networks.memory import Gru, Memory, Recall
from muzero.networks.model import Model, TorsoModel, VectorModel
from muzero.networks.network import Network
from muzero.networks.prefix import ValuePrefix
from muzero.networks.settings import learns_memory
from muzero.networks.support import SquashedSupport, Support
from muzero.networks.torsos import Flattened, ImageEncoder, ResidualMlp, ResNet, Windows
from muzero.networks.transitions import (
    ByChance,
    LearnedDiscount,
    LearnedTurns,
    SummedRewards,
    Transition,
)

_MOST_CELLS = 400


def _require(holds: Any, layout: str, wanted: str) -> None:
    if not holds:
        raise SettingError("network.layout", f"network.layout = {layout!r} needs {wanted}")


def _torso_kind(config: Config, task: Task, frame: tuple[int, ...]) -> str:
    """One of the built-in torsos, or `own`. `frame` is the shape of one step of the history."""
    if is_users(kind := config.network.torso):
        return "own"
    is_flat = len(frame) < 2 or (kind == "windows" and 1 in frame[:2])
    if kind in ("resnet", "board", "cells", "windows") and is_flat:
        raise SettingError(
            "network.torso",
            f"the {kind} torso needs a grid, and on {task.name} it would get inputs of "
            f"shape {frame}",
        )
    if kind == "board" and math.prod(frame[:2]) > _MOST_CELLS:
        raise SettingError(
            "network.torso",
            f"the board torso takes at most {_MOST_CELLS} cells, not inputs of shape {frame}",
        )
    if kind == "conv" and task.image is None:
        raise SettingError(
            "network.torso",
            f"the conv torso needs images of bytes, which {task.name} does not give",
        )
    is_image = task.image and task.image.is_whole
    return ("conv" if is_image else "mlp") if kind == "auto" else kind


def _image(config: Config, task: Task) -> Image:
    """With the place of its channels settled."""
    assert task.image is not None
    if task.image.channels_first is not None:
        return task.image
    (first, *rest), most = task.image.shape, config.network.most_channels
    # Beyond 4, only a wide picture counts: a small board may have many planes, and has them last.
    is_first = len(rest) == 2 and first < min(rest) and first <= most
    is_first = is_first and (first <= 4 or min(rest) > most)
    return task.image._replace(channels_first=is_first)


def _whole_model(config: Config, task: Task, shape: tuple[int, ...]) -> Model:
    """A layout that brings its own h, g and f."""
    size, is_spatial = config.network, config.network.layout == "spatial"
    is_board = len(shape) == 3 and 1 not in shape and size.history == 1
    is_board = is_board and not size.normalize_observations and size.encoding == "native"
    _require(
        task.image or not is_spatial,
        size.layout,
        f"images of bytes, which {task.name} does not give",
    )
    _require(
        is_board or is_spatial, size.layout, "a board, with no history, encoding or normalisation"
    )
    if is_spatial:
        image = _image(config, task)
        return SpatialModel(image, size.history, size.channels, size.blocks, size.width)
    return LinesModel(shape[2], size.width, size.blocks, size.channels)


def _torso(kind: str, parts: Parts, task: Task, history: History) -> nn.Module:
    size = parts.config.network
    if kind == "conv":
        return ImageEncoder(
            _image(parts.config, task), size.history, size.width, size.blocks, size.channels
        )
    if kind in ("resnet", "windows"):
        return (ResNet if kind == "resnet" else Windows)(size.width, size.blocks, size.channels)
    if kind == "board":
        return BoardTorso(size.width, size.blocks, size.channels)
    if kind == "cells":
        return Cells(size.width, size.blocks, size.channels)
    if kind == "mlp":
        return ResidualMlp(size.width, size.blocks)
    torso, frames = parts.make("network.torso", size, nn.Module), (size.history,) * history.is_kept
    return Flattened(torso, frames) if size.flatten and not task.simulator else torso


def _grid(config: Config, task: Task, frame: tuple[int, ...], transposes: bool) -> GridModel:
    size, cells = config.network, math.prod(frame[:2])
    wanted = f"a board of at most {_MOST_CELLS} cells, not inputs of shape {frame}"
    _require(len(frame) > 1 and cells <= _MOST_CELLS, "grid", wanted)
    matrix = 4 * cells**2 * size.cell_size * size.channels
    require_memory(4 * matrix, "the grid layout", "network.cell_size or network.channels")
    # With chance g takes two steps to a move, and would flip the board twice.
    flips = (
        -1 in turns.discounts(task)
        and size.encoding in ("native", "mover")
        and config.model != "stochastic"
    )
    return GridModel(size, frame[:2], math.prod(task.actions.shape), flips, transposes)


def _encoding(name: str, task: Task) -> BoardEncoding | None:
    env = task.simulator
    # An encoding keeps only the stones. Any other game is observed from the mover's side already.
    is_plain = isinstance(env, BoardGame) and task.observation_shape[-1] == 3
    if name == "native" or (name == "mover" and not is_plain):
        return None
    if not is_plain:
        raise SettingError(
            "network.encoding",
            f"network.encoding = {name!r} needs a built-in board game that shows only its stones, "
            f"not {task.name}",
        )
    return BoardEncoding(name, env.transposed_actions() if isinstance(env, Hex) else None)


def _check_binary(config: Config, task: Task) -> None:
    size = config.network
    _require(config.model == "learned", "binary", "model = 'learned'")
    _require(not size.normalize_observations, "binary", "network.normalize_observations = false")
    _require(not size.history_actions or task.num_actions, "binary", "a history of whole numbers")
    _require(size.encoding in ("native", "players", "mover"), "binary", "an encoding of 0s and 1s")


def _heads(parts: Parts, policy_size: int, seats: int) -> Heads:
    size = parts.config.network
    if seats:
        return BySeat(policy_size, size.value_bins, seats)
    if not size.heads and size.value_heads > 1:
        return Ensemble(policy_size, size.value_bins, size.value_heads, size.pessimism)
    if not size.heads:
        return Heads(policy_size, size.value_bins)
    return parts.make("network.heads", size, Heads, policy_size=policy_size, bins=size.value_bins)


def _transition(config: Config, model: Model, heads: Heads) -> Transition:
    size, step = config.network, Transition(model)
    if isinstance(heads, BySeat):
        return LearnedTurns(model, step, heads, heads.players)
    if config.model == "stochastic":
        codes = ChanceCodes(size.chance_codes, size.width, size.blocks, size.value_bins)
        step = ByChance(model, codes)
    if size.learned_discount:
        step = LearnedDiscount(model, step, heads)
    if size.value_prefix:
        prefix = ValuePrefix(
            size.width if size.layout == "grid" else size.latent, config.targets.unroll
        )
        step = SummedRewards(model, step, prefix)
    return step


def _recall(parts: Parts, task: Task, torso: nn.Module, inputs: Inputs) -> tuple[Recall, Inputs]:
    """Also the inputs that it makes for h."""
    size = parts.config.network
    if task.num_players > 1:
        raise SettingError(
            "network.memory",
            f"a learned memory would pass between the players of {task.name}. Use network.history",
        )
    if is_users(size.memory):
        memory = parts.make("network.memory", size, Memory)
    else:
        memory = Gru(size.memory_size, parts.config.learn.sequence)
    recall = Recall(torso, memory, inputs)
    with parts.blaming("network.memory"):
        return recall, Inputs(part_checks.try_memory(recall))


def make_network(parts: Parts, task: Task, history: History) -> Network:
    config, size = parts.config, parts.config.network
    shape, learned = history.shape(task.observation_shape), config.is_learned
    frame, action_size = shape[: len(shape) - history.is_kept], math.prod(task.actions.shape)
    kind, encoding = _torso_kind(config, task, frame), _encoding(size.encoding, task)
    image: dict[str, Any] = {}
    is_spatial = size.layout == "spatial"
    # An image among other numbers is standardised with them.
    if task.image and task.image.is_whole and (kind == "conv" or size.model or is_spatial):
        pixels = math.prod(task.image.shape) * size.history
        image = {"pixels": pixels, "brightest": task.image.brightest}

    inputs, recall = Inputs(shape, size.normalize_observations, encoding, **image), None
    if learns_memory(config):
        recall, inputs = _recall(parts, task, _torso(kind, parts, task, history), inputs)
        kind = "mlp"

    model: Model
    if size.layout in ("spatial", "lines"):
        model = _whole_model(config, task, shape)
    elif size.layout == "binary":
        _check_binary(config, task)
        model = BinaryModel(_torso(kind, parts, task, history))
    elif size.model:
        model = parts.make("network.model", size, Model)
    elif size.layout == "grid":
        model = _grid(config, task, frame, bool(encoding and encoding.transposes))
    elif learned:
        torso = _torso(kind, parts, task, history)
        model = VectorModel(
            torso, size.width, size.blocks, size.latent, action_size, size.separate_policy
        )
    elif kind == "board" and (size.reach or task.num_actions == math.prod(frame[:2])):
        passes = task.num_actions - math.prod(frame[:2])
        torso = BoardTorso(size.width, size.blocks, size.channels, True, size.reach, passes)
        model = CellModel(torso)
    else:
        model = TorsoModel(_torso(kind, parts, task, history))

    in_bins = isinstance(task.actions, Box) and size.box_policy == "bins"
    is_gaussian = isinstance(task.actions, Box) and not in_bins
    distribution = distribution_for(
        task.actions, size.action_bins if in_bins else 0, size.least_std if is_gaussian else 0
    )
    heads = _heads(
        parts, 1 if isinstance(model, CellModel) else distribution.size, turns.seats(task)
    )
    support = SquashedSupport if size.squashed_mean else Support
    network = Network(
        model,
        inputs,
        distribution,
        support(size.value_limit, size.value_bins, is_log=size.value_spacing == "log"),
        heads,
        _transition(config, model, heads) if learned else None,
        size.learned_legality,
        size.largest_reward if size.scale_rewards else 0.0,
        config.search.fading,
        recall,
    )
    if size.model:
        with parts.blaming("network.model"):
            part_checks.try_model(network)
    elif kind == "own":
        with parts.blaming("network.torso"):
            jax.eval_shape(network.init, jax.random.key(0))
    if size.heads:
        with parts.blaming("network.heads"):
            part_checks.try_heads(network)
    return network
