"""The range of values that a task needs."""

import math
from typing import Any

from muzero.config.schema import Config
from muzero.core.types import Task


def value_range(config: Config, task: Task) -> dict[str, Any]:
    """Keys under which no return of the task is clipped.

    A game may declare its largest result. Otherwise the unit grows with the rewards, and a return
    is at most the largest reward times the horizon.
    """
    is_game = task.num_players > 1 and not (config.targets.bonus or config.in_worlds)
    if is_game and task.simulator and 0 < (best := task.simulator.best_return) < math.inf:
        return {"network.value_limit": float(best)} | (
            {"network.value_bins": 3} if best == 1 else {}
        )
    horizon = 1 / (1 - config.discount) if config.discount < 1 else task.max_steps
    bonus = config.targets.bonus_weight if config.targets.bonus else 0
    return {
        "network.value_limit": float(round(horizon * (config.network.largest_reward + bonus))),
        "network.scale_rewards": True,
        "network.value_spacing": "log",
    }
