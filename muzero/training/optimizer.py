"""The optimiser and the schedule of its learning rate."""

import math
from typing import Any

import jax
import optax

from muzero.training.settings import LearnSettings


def learning_rate(settings: LearnSettings, progress: float) -> float:
    first, share = settings.learning_rate, settings.final_rate
    return first * (share + (1 - share) * (1 + math.cos(math.pi * progress)) / 2)


def _muon(weight_decay: float) -> optax.GradientTransformation:
    """Scaled so that AdamW's learning rates suit it."""

    def hidden_layers(params: Any) -> Any:
        matrix = optax.contrib.MuonDimensionNumbers()
        return jax.tree.map(lambda x: matrix if x.ndim == 2 and min(x.shape) > 16 else None, params)

    return optax.contrib.muon(
        1.0,
        ns_steps=4,
        weight_decay=weight_decay,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=hidden_layers,
    )


def optimizer(settings: LearnSettings) -> optax.GradientTransformation:
    """With a rate of 1. The caller scales the steps, so the schedule is never compiled in."""
    clip = optax.clip_by_global_norm(settings.max_grad_norm)
    if settings.optimizer == "muon":
        return optax.chain(clip, _muon(settings.weight_decay))
    # As one vector it compiles to a few kernels, rather than a few for every layer.
    return optax.flatten(optax.chain(clip, optax.adamw(1.0, weight_decay=settings.weight_decay)))
