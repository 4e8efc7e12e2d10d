"""What stops a run: too little memory, an environment at fault, or a loss that is not a number."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from muzero.core import turns
from muzero.core.errors import UserError, memory_of, require_memory
from muzero.core.types import Task
from muzero.envs.jax_task import no_legal_action
from muzero.networks.architectures.binary import BinaryModel
from muzero.networks.architectures.grid import GridModel
from muzero.networks.network import Network, Weights
from muzero.planners.policy import SearchPolicy, require_tree_memory
from muzero.training.devices import Devices
from muzero.training.learner import Learner, LearnerState
from muzero.training.losses import Loss
from muzero.training.replay.ring import Experience, Replay


def _bytes(shapes: Any) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))


def memory(learner: Learner, policy: SearchPolicy, roots: int, simulations: int) -> None:
    """`roots` are searched at once."""
    size, names = _bytes(learner.step) * learner.replay.capacity, ("the replay", "replay.capacity")
    require_memory(2 * size, *names)  # Resuming holds a second copy.
    require_memory(size / learner.devices.count, *names, jax.local_devices()[0])
    require_tree_memory(policy, roots, simulations)


def update_memory(learner: Learner, state: LearnerState, replay: Replay) -> None:
    """Ask XLA what an update allocates. The arguments hold shapes only."""
    what, remedy = "an update", "learn.batch_size or the size of the network"
    require_memory(2 * _bytes(state), what, remedy, device := jax.local_devices()[0])
    alone = replace(learner, devices=Devices())
    # The question costs a compilation. It is skipped where there is room even if every layer is a
    # 3×3 convolution over all cells.
    units = sum(x.size for x in jax.tree.leaves(state.weights.params) if x.ndim == 1)
    shape = learner.network.observed.shape
    cells = math.prod(shape[:2]) if len(shape) > 1 else 1
    each = 4 * (9 * units * cells + 4 * math.prod(shape))
    if (
        learner.settings.batch_size * (learner.observed - learner.sequence + 1) * each
        < memory_of(device) / 2
    ):
        return
    given = np.zeros(2, np.int32), np.zeros(2, np.uint32), np.zeros(2, np.float32)
    if found := jax.jit(alone.learn).lower(state, replay, *given).compile().memory_analysis():
        require_memory(found.temp_size_in_bytes + 2 * _bytes(state), what, remedy, device)


def _not_finite(name: str, task: Task) -> UserError:
    return UserError(f"{task.name} returned a NaN or infinite {name}")


def finite(values: Any, name: str, task: Task) -> None:
    if not np.isfinite(values).all():
        raise _not_finite(name, task)


class Outcome(NamedTuple):
    """What the host needs of an iteration's experience. The observations stay on the device."""

    reward: Any  # [T, B]
    discount: Any
    truncated: Any
    is_finite: Any  # [] whether every observation is
    has_moves: Any
    is_binary: Any
    passes: Any


@jax.jit
def outcome_of(experience: Experience) -> Outcome:
    records, reached, _ = experience
    are_finite = jnp.isfinite(records.observation).all() & jnp.isfinite(reached).all()
    flags = (are_finite, records.legal.any(-1).all(), ((reached == 0) | (reached == 1)).all())
    return Outcome(records.reward, records.discount, records.truncated, *flags, records.passes)


def experience(outcome: Outcome, task: Task, network: Network) -> None:
    if not outcome.is_finite:
        raise _not_finite("observation", task)
    finite(outcome.reward, "reward", task)
    finite(outcome.discount, "discount", task)
    if task.num_actions and not outcome.has_moves:
        raise no_legal_action(task.name)
    if isinstance(network.model, BinaryModel) and not outcome.is_binary:
        raise UserError(
            f"{task.name} returned an observation that is not all 0s and 1s. "
            "Set network.layout=vector"
        )
    model, moves_again = network.model, turns.moves_again(outcome.discount).any()
    always_swaps = (
        isinstance(model, GridModel) and model.flips_sides and not model.settings.extra_turns
    )
    if always_swaps and network.learns_discount and moves_again:
        raise UserError(
            f"{task.name} let a player move twice running, and the grid layout swaps sides at "
            "every step. Set network.extra_turns=true"
        )
    assumes_turns = network.has_dynamics and not network.learns_discount
    if assumes_turns and task.num_players == 2 and moves_again:
        raise UserError(
            f"{task.name} let a player move twice running, but the learned model assumes "
            "that the players alternate. Set network.learned_discount=true, or model=simulator"
        )


class ValueRange:
    """Stops a run whose targets are clipped, unless only a young model's errors are to blame.

    It tells by each environment's running sum S ← r + γ · S, which is as large as a real return.
    """

    def __init__(self, learner: Learner) -> None:
        self.learner, self.largest = learner, 0.0
        self.sums: Any = 0.0

    def note(self, outcome: Outcome) -> None:
        rewards = np.sign(outcome.reward) if self.learner.targets.clip_rewards else outcome.reward
        rewards = np.abs(rewards).max(2) if rewards.ndim == 3 else rewards
        onward = self.learner.gamma * outcome.discount * ~outcome.truncated
        for reward, discount in zip(rewards, onward, strict=True):
            self.sums += reward
            self.largest = max(self.largest, np.abs(self.sums).max())
            self.sums *= discount

    def check(self, metrics: Mapping[str, float], weights: Weights) -> None:
        if metrics.get("clipped_targets"):
            support = self.learner.network.support_of(weights)
            if support.outside(self.largest):
                raise UserError(
                    f"returns of about {self.largest / support.unit:.4g} pass "
                    f"network.value_limit = {support.limit:g}, and would be learned wrongly. "
                    "Raise it, in a new run"
                )


def losses(metrics: Mapping[str, float], env_steps: int, own: Sequence[Loss]) -> None:
    if not math.isfinite(metrics["loss"]):
        suspects = "".join(f", or check the loss {term.name!r}" for term in own)
        raise UserError(
            f"the loss became NaN or infinite at step {env_steps:,}. "
            f"Try a lower learn.learning_rate{suspects}"
        )
