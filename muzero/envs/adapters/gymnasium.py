"""Gymnasium environments under the contract for the host."""

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from muzero.core.actions import MultiChoice
from muzero.envs.adapters.gym_sources import LIFE_LOST, Source
from muzero.envs.host.contract import EnvError, HostEnv, HostTask, TimeStep, mask_in


def _time_limit(env: gymnasium.Env) -> int | None:
    limits, skip = [], 1
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        if isinstance(env, gymnasium.wrappers.AtariPreprocessing):
            skip = env.frame_skip
        env = env.env
    # An Atari game has no such wrapper, and counts its own frames.
    options = env.spec.kwargs if env.spec else {}
    if frames := options.get("max_num_frames_per_episode"):
        limits.append(frames // (skip * int(np.min(options.get("frameskip", 1)))))
    return min(limits, default=None)


def _unpacked(returned: Any, names: tuple[str, ...]) -> tuple[Any, ...]:
    if not isinstance(returned, tuple | list) or len(returned) != len(names):
        is_several = isinstance(returned, tuple)
        given = f"{len(returned)} values" if is_several else f"a {type(returned).__name__}"
        raise EnvError(f"{given}, where Gymnasium has {len(names)}: ({', '.join(names)})")
    if not isinstance(returned[-1], Mapping):
        raise EnvError(f"the info {returned[-1]!r:.60}, which is not a dict")
    return tuple(returned)


def _flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool) and (np.size(value) != 1 or np.ravel(value)[0] not in (0, 1)):
        raise EnvError(f"{name} = {value!r:.60}, which is neither True nor False")
    return bool(value)


class GymEnv(HostEnv):
    def __init__(self, env: gymnasium.Env) -> None:
        self.env, self._has_method = env, env.has_wrapper_attr("action_masks")
        self._was_seeded = False

    def _mask(self, observation: Any, info: Mapping[str, Any]) -> Any:
        """From the info, from the method that MaskablePPO calls, or from the observation."""
        if (mask := info.get("action_mask")) is None and self._has_method:
            mask = self.env.get_wrapper_attr("action_masks")
            mask = mask() if callable(mask) else mask
        mask = mask_in(observation) if mask is None else mask
        return np.ravel(mask) if mask is not None and isinstance(self.env, _JointActions) else mask

    def reset(self, seed: int) -> TimeStep:
        # An Atari game reloads its ROM whenever it is given a seed, which is slow.
        again = self._was_seeded and hasattr(self.env.unwrapped, "ale")
        if again:
            self.env.unwrapped.np_random = np.random.default_rng(seed)
        self._was_seeded, started = True, self.env.reset(seed=None if again else seed)
        observation, info = _unpacked(started, ("observation", "info"))
        return TimeStep(observation, self._mask(observation, info))

    def step(self, action: Any) -> TimeStep:
        names = ("observation", "reward", "terminated", "truncated", "info")
        observation, reward, ended, cut, info = _unpacked(self.env.step(action), names)
        ended, cut = _flag(ended, "terminated"), _flag(cut, "truncated")
        mask = None if ended or cut else self._mask(observation, info)
        return TimeStep(
            observation, mask, reward, float(not ended), cut, info.get(LIFE_LOST, False)
        )

    def picture(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


class _JointActions(gymnasium.ActionWrapper):
    """MultiDiscrete actions as one Discrete, which a mask over their joint values needs."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.parts = env.action_space
        self.action_space = gymnasium.spaces.Discrete(int(self.parts.nvec.prod()))

    def action(self, action: Any) -> Any:
        return self.parts.start + np.array(np.unravel_index(action, self.parts.nvec))


def _with_joint_actions(source: Source) -> Source:
    with closing(GymEnv(source(False))) as live:
        space = live.env.action_space
        if not isinstance(space, gymnasium.spaces.MultiDiscrete) or space.nvec.ndim != 1:
            return source
        mask, sizes = live.reset(0).mask, tuple(space.nvec.tolist())
    # A tuple holds a mask for each number, as Gymnasium's own sample() takes them.
    is_joint = isinstance(mask, np.ndarray) and len(sizes) > 1
    is_joint = is_joint and (mask.shape == sizes or sum(sizes) != mask.size == math.prod(sizes))
    return (lambda pictures: _JointActions(source(pictures))) if is_joint else source


class GymTask(HostTask):
    def __init__(self, name: str, source: Source) -> None:
        source = _with_joint_actions(source)
        with closing(GymEnv(source(False))) as live:
            env = live.env
            self._is_joint = isinstance(env, _JointActions)
            super().__init__(
                name,
                lambda pictures: GymEnv(source(pictures)),
                env.observation_space,
                env.action_space,
                max_steps=_time_limit(env),
            )
            if isinstance(self.actions, MultiChoice):
                # Such a mask can be large, so the replay has room for one only if one is given.
                self.actions, masks = replace(self.actions, masked=True), []

                def first() -> TimeStep:
                    masks.append((seen := live.reset(0)).mask)
                    return seen

                self.checked(first, 0)
                self.actions = replace(self.actions, masked=masks[0] is not None)

    def live(self, env: Any) -> HostEnv:
        return GymEnv(_JointActions(env) if self._is_joint else env)
