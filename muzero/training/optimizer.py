"""The optimiser and the schedule of its learning rate."""

import math
from typing import Any, NamedTuple

import jax
import optax

from muzero.networks.network import AUXILIARY
from muzero.training.settings.learn import LearnSettings

FROZEN = "frozen"
_OUTPUTS = (AUXILIARY, "chance_odds", "chance_value")


class Optimizer(NamedTuple):
    """Steps are multiplied by a rate that the trainer gives, so no schedule is compiled in."""

    transformation: optax.GradientTransformation
    first_rate: float


def schedule(settings: LearnSettings, progress: float) -> float:
    """The learning rate as a share of its first value."""
    share = settings.final_rate
    return share + (1 - share) * (1 + math.cos(math.pi * progress)) / 2


def without_frozen(changes: Any) -> Any:
    """Zeros for every parameter that has a name starting with "frozen" on its path."""

    def masked(path: Any, x: Any) -> Any:
        return 0 * x if any(str(getattr(k, "key", "")).startswith(FROZEN) for k in path) else x

    return jax.tree.map_with_path(masked, changes)


def _is_hidden(path: Any, x: Any) -> bool:
    """Whether a parameter is the matrix of a layer that gives none of the network's outputs."""
    names = [str(getattr(k, "key", "")) for k in path]
    is_output = names[0] in _OUTPUTS or any(name.endswith("_head") for name in names)
    return x.ndim == 2 and names[-1] == "kernel" and not is_output


def _muon(settings: LearnSettings) -> optax.GradientTransformation:
    """Scaled so that AdamW's learning rates suit it."""

    def hidden_layers(params: Any) -> Any:
        matrix = optax.contrib.MuonDimensionNumbers()
        return jax.tree.map_with_path(lambda k, x: matrix if _is_hidden(k, x) else None, params)

    return optax.contrib.muon(
        1.0,
        ns_steps=4,
        weight_decay=settings.weight_decay,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=hidden_layers,
    )


def built_in(settings: LearnSettings) -> Optimizer:
    clip = optax.clip_by_global_norm(settings.max_grad_norm)
    if settings.optimizer == "muon":
        return Optimizer(optax.chain(clip, _muon(settings)), settings.learning_rate)
    # As one vector it compiles to a few kernels, rather than a few for every layer.
    adamw = optax.chain(clip, optax.adamw(1.0, weight_decay=settings.weight_decay))
    return Optimizer(optax.flatten(adamw), settings.learning_rate)


def clipped(settings: LearnSettings, own: optax.GradientTransformation) -> Optimizer:
    """A user's optimiser, which has its learning rate in it."""
    return Optimizer(optax.chain(optax.clip_by_global_norm(settings.max_grad_norm), own), 1.0)
