"""What stops a run: too little memory, an environment at fault, or a loss that is not a number."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from muzero.core.errors import UserError, require_memory
from muzero.core.types import Task
from muzero.envs.jax_task import no_legal_action
from muzero.networks.network import Network
from muzero.planners.policy import Policy, require_tree_memory
from muzero.training.collect import Experience
from muzero.training.learner import Learner, LearnerState
from muzero.training.losses import Loss


def _bytes(shapes: Any) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))


def memory(learner: Learner, policy: Policy, roots: int, state: LearnerState) -> None:
    """`roots` are searched at once. `state` may hold shapes only."""
    record = _bytes(learner.step)
    # Saving a checkpoint holds two more copies.
    require_memory(3 * record * learner.replay.capacity, "the replay", "replay.capacity")
    require_tree_memory(policy, roots)
    # A layer has about as many activations as its bias has numbers.
    units = sum(x.size for x in jax.tree.leaves(state.weights.params) if x.ndim == 1)
    positions = learner.settings.batch_size * learner.observed
    needed = positions * (record + 8 * units) + 3 * _bytes(state)
    require_memory(needed, "an update", "learn.batch_size or the size of the network")


def finite(values: Any, name: str, task: Task) -> None:
    if not np.isfinite(values).all():
        raise UserError(f"{task.name} returned a NaN or infinite {name}")


def experience(seen: Experience, task: Task, network: Network) -> None:
    records = seen.records
    finite(records.observation, "observation", task)
    finite(seen.reached, "observation", task)
    finite(records.reward, "reward", task)
    finite(records.discount, "discount", task)
    if task.num_actions and not records.legal.any(-1).all():
        raise no_legal_action(task.name)
    assumes_turns = network.has_dynamics and not network.learns_discount
    if assumes_turns and task.num_players == 2 and (records.discount > 0).any():
        raise UserError(
            f"{task.name} let a player move twice running, but the learned model assumes "
            "that the players alternate. Set network.learned_discount=true, or model=simulator"
        )


def losses(metrics: Mapping[str, float], env_steps: int, own: Sequence[Loss]) -> None:
    if not math.isfinite(metrics["loss"]):
        suspects = "".join(f", or check the loss {term.name!r}" for term in own)
        raise UserError(
            f"the loss became NaN or infinite at step {env_steps:,}. "
            f"Try a lower learn.learning_rate{suspects}"
        )
