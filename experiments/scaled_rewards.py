"""Gymnasium's Pendulum with its rewards in another unit."""

import gymnasium


def pendulum(scale: float = 1.0) -> gymnasium.Env:
    env = gymnasium.make("Pendulum-v1")
    return gymnasium.wrappers.TransformReward(env, lambda reward: scale * float(reward))
