"""Pendulum, with the physics and limits of Gymnasium's Pendulum-v1."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array
from PIL import Image, ImageDraw

from muzero.core.env import Env, Step

GRAVITY = 10.0
TORQUE_LIMIT = 2.0
SPIN_LIMIT = 8.0
SECONDS_PER_STEP = 0.05


def _from_upright(angle: Array) -> Array:
    return (angle + math.pi) % math.tau - math.pi


class Pendulum(Env):
    """The state is (angle from upright, angular velocity). The rod's mass and length are 1."""

    action_space = spaces.Box(-TORQUE_LIMIT, TORQUE_LIMIT, (1,))
    max_steps = 200

    def reset(self, key: Array) -> Array:
        return jax.random.uniform(key, (2,), minval=-1, maxval=1) * jnp.array([math.pi, 1])

    def step(self, state: Array, action: Array, key: Array) -> Step:
        angle, spin = state
        torque = jnp.clip(action[0], -TORQUE_LIMIT, TORQUE_LIMIT)
        cost = _from_upright(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin += SECONDS_PER_STEP * 3 * (GRAVITY / 2 * jnp.sin(angle) + torque)
        spin = jnp.clip(spin, -SPIN_LIMIT, SPIN_LIMIT)
        return Step(jnp.stack([angle + SECONDS_PER_STEP * spin, spin]), -cost, jnp.float32(1))

    def observe(self, state: Array) -> Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])

    def state_from(self, observation: Array) -> Array:
        return jnp.stack([jnp.arctan2(observation[1], observation[0]), observation[2]])

    def render(self, state: Array) -> str:
        return f"{_from_upright(state[0]):+.2f} rad from upright, at {state[1]:+.2f} rad/s"

    def picture(self, state: Array) -> np.ndarray:
        angle, centre, rod = float(state[0]), 120, 100
        image = Image.new("RGB", (2 * centre, 2 * centre), "white")
        draw = ImageDraw.Draw(image)
        tip = (centre - rod * math.sin(angle), centre - rod * math.cos(angle))
        draw.line((centre, centre, *tip), "#c98a4b", 12)
        draw.circle((centre, centre), 8, "#333333")
        return np.asarray(image)
