"""CartPole, with the physics and limits of Gymnasium's CartPole-v1."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image, ImageDraw

from muzero.core.env import Env, Step

GRAVITY = 9.8
CART_MASS = 1.0
# From some of these starts the pole cannot be saved.
WIDE_START = np.array([2.0, 1.5, 0.15, 1.5], np.float32)
SECONDS_PER_STEP = 0.02
TRACK_LIMIT = 2.4
ANGLE_LIMIT = math.radians(12)


class CartPole(Env):
    """The state is (position, velocity, angle, angular velocity). Every step pays 1."""

    num_actions = 2
    max_steps = 500

    def __init__(
        self, is_wide: bool = False, length: float = 0.5, mass: float = 0.1, force: float = 10.0
    ) -> None:
        """As in Gymnasium, `length` is half the pole's. `mass` is the pole's too."""
        self.is_wide, self.length, self.mass, self.force = is_wide, length, mass, force

    def reset(self, key: Array) -> Array:
        most: Any = WIDE_START if self.is_wide else 0.05
        return jax.random.uniform(key, (4,), minval=-most, maxval=most)

    def step(self, state: Array, action: Array, key: Array) -> Step:
        _, velocity, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        length, mass, total = self.length, self.mass, self.mass + CART_MASS
        force = jnp.where(action == 1, self.force, -self.force)
        push = (force + mass * length * spin**2 * sin) / total
        inertia = length * (4 / 3 - mass * cos**2 / total)
        spin_rate = (GRAVITY * sin - cos * push) / inertia
        acceleration = push - mass * length * spin_rate * cos / total
        state = state + SECONDS_PER_STEP * jnp.stack([velocity, acceleration, spin, spin_rate])
        fallen = (jnp.abs(state[0]) > TRACK_LIMIT) | (jnp.abs(state[2]) > ANGLE_LIMIT)
        return Step(state, jnp.float32(1), 1 - fallen.astype(jnp.float32))

    def observe(self, state: Array) -> Array:
        return state

    def state_from(self, observation: Array) -> Array:
        return observation

    def action_name(self, action: int) -> str:
        return ("left", "right")[action]

    def render(self, state: Array) -> str:
        x, velocity, angle, spin = np.asarray(state)
        return f"cart {x:+.2f} m at {velocity:+.2f} m/s, pole {angle:+.3f} rad at {spin:+.2f} rad/s"

    def picture(self, state: Array) -> np.ndarray:
        position, _, angle, _ = np.asarray(state).tolist()
        metre, ground = 90, 140
        x, pole = 240 + metre * position, min(2 * self.length * metre, ground)
        image = Image.new("RGB", (480, 180), "white")
        draw = ImageDraw.Draw(image)
        draw.line((240 - metre * TRACK_LIMIT, ground, 240 + metre * TRACK_LIMIT, ground), "gray", 2)
        draw.rectangle((x - 22, ground - 12, x + 22, ground + 12), "#333333")
        tip = (x + pole * math.sin(angle), ground - pole * math.cos(angle))
        draw.line((x, ground, *tip), "#c98a4b", 7)
        return np.asarray(image)


class CartPoleWithoutVelocities(CartPole):
    """Only the position and the angle are observed, so it takes a history to balance."""

    hides_state = True
    state_from = Env.state_from

    def observe(self, state: Array) -> Array:
        return state[::2]
