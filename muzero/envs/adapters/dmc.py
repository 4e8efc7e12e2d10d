"""DeepMind Control under TD-MPC2's protocol: a flat state, and each action held for two steps."""

import os
from typing import Any

import gymnasium
import numpy as np

from muzero.core.errors import require_extra, unknown

_REPEATS, _DECISIONS = 2, 500


class _Control(gymnasium.Env):
    def __init__(self, physics: Any) -> None:
        self.control, spec = physics, physics.action_spec()
        low, high = (
            np.broadcast_to(x, spec.shape).astype(np.float32) for x in (spec.minimum, spec.maximum)
        )
        self.action_space = gymnasium.spaces.Box(low, high)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self.reset()[0].shape)

    def _flat(self, step: Any) -> np.ndarray:
        return np.concatenate(list(step.observation.values()), None, dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.control.task.random.seed(seed)
        return self._flat(self.control.reset()), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        steps = [self.control.step(action) for _ in range(_REPEATS)]
        return self._flat(steps[-1]), sum(x.reward or 0 for x in steps), False, steps[-1].last(), {}

    def render(self) -> Any:
        return self.control.physics.render(camera_id=0)


def deepmind_control(name: str, pictures: bool) -> gymnasium.Env:
    if not pictures:
        os.environ.setdefault("MUJOCO_GL", "disable")  # Otherwise it looks for a display.
    suite = require_extra("dm_control.suite", "dmc")
    tasks = {
        f"{domain.removeprefix('ball_in_')}-{task}".replace("_", "-"): (domain, task)
        for domain, task in suite.ALL_TASKS
        if domain != "lqr"  # Its actions are unbounded.
    }
    if (found := tasks.get(name.replace("_", "-").removeprefix("ball-in-"))) is None:
        raise unknown("DeepMind Control task", name, tasks)
    return gymnasium.wrappers.TimeLimit(_Control(suite.load(*found)), _DECISIONS)
