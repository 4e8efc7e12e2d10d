"""Pig, the dice game."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image, ImageDraw, ImageFont

from muzero.core.env import Env, Step
from muzero.core.errors import UserError

ROLL, HOLD = range(2)
_HIGHEST_GOAL = 1000


class State(NamedTuple):
    mine: Array  # banked by the player to move
    theirs: Array
    total: Array  # of this turn, not yet banked
    # Only for display:
    seat: Array  # 0 if the first player is to move
    die: Array  # the last roll; 0 after a hold


class Pig(Env):
    """A win is +1 for the winner. The outcomes of a roll are the die's faces."""

    num_actions = 2
    num_players = 2
    deterministic = False

    def __init__(self, goal: int = 100) -> None:
        if not 1 <= goal <= _HIGHEST_GOAL:
            raise UserError(f"the goal must be from 1 to {_HIGHEST_GOAL:,}, not {goal}")
        self.goal, self.max_steps = goal, max(200, 10 * goal)
        self.rules = (
            "Type roll to add a die to this turn's total, or hold to bank it. A 1 loses the total "
            f"and the turn. The first to reach {goal} wins."
        )

    def reset(self, key: Array) -> State:
        return State(*jnp.zeros(5, jnp.int32))

    def step(self, state: State, action: Array, key: Array) -> Step:
        return self.step_with_outcome(state, action, jax.random.randint(key, (), 0, 6))

    def outcome_probabilities(self, state: State, action: Array) -> Array:
        return jnp.where(action == ROLL, 1 / 6, jnp.arange(6) == 0)

    def step_with_outcome(self, state: State, action: Array, outcome: Array) -> Step:
        die = jnp.where(action == ROLL, outcome + 1, 0)
        banked, passes = state.mine + jnp.where(action == HOLD, state.total, 0), die <= 1
        passed = State(state.theirs, banked, 0 * die, 1 - state.seat, die)
        kept = state._replace(total=state.total + die, die=die)
        won = ~passes & (kept.mine + kept.total >= self.goal)
        after = jax.tree.map(lambda a, b: jnp.where(passes, a, b), passed, kept)
        return Step(
            after, won.astype(jnp.float32), jnp.where(won, 0.0, jnp.where(passes, -1.0, 1.0))
        )

    def observe(self, state: State) -> Array:
        """The mover's bank, the opponent's and the turn's total, as shares of the goal."""
        return jnp.stack(state[:3]) / self.goal

    def state_from(self, observation: Array) -> State:
        zero = jnp.int32(0)
        mine, theirs, total = jnp.round(observation * self.goal).astype(jnp.int32)
        return State(mine, theirs, total, zero, zero)

    def key(self, state: State) -> Array:
        return jnp.stack([state.mine << 16 | state.theirs, state.total]).astype(jnp.uint32)

    def action_name(self, action: int) -> str:
        return ("roll", "hold")[action]

    def outcome_name(self, outcome: int) -> str:
        return f"die {outcome + 1}"

    def render(self, state: State) -> str:
        mine, theirs, total, seat, die = map(int, state)
        lines = [f"Player {seat + 1}: {mine} + {total} this turn", f"Player {2 - seat}: {theirs}"]
        return "\n".join([f"Rolled a {die}"] * (die > 0) + sorted(lines))

    def picture(self, state: State) -> np.ndarray:
        mine, theirs, total, seat, die = map(int, state)
        image = Image.new("RGB", (440, 130), "white")
        draw, font = ImageDraw.Draw(image), ImageFont.load_default(16)
        for player, banked, extra in ((seat, mine, total), (1 - seat, theirs, 0)):
            top, (dark, light) = (
                30 + 55 * player,
                (("#c0392b", "#e6b0aa"), ("#2c6fbb", "#aac5e4"))[player],
            )
            for points, colour in ((self.goal, "#eeeeee"), (banked + extra, light), (banked, dark)):
                draw.rectangle((15, top, 15 + 320 * min(points / self.goal, 1), top + 24), colour)
            words = f"Player {player + 1}: {banked}" + f" + {extra}" * (player == seat)
            draw.text((15, top - 3), f"{words} of {self.goal}", "black", font, "ld")
        if die:
            draw.rounded_rectangle((365, 40, 415, 90), 8, "white", "black", 2)
            draw.text((390, 65), str(die), "black", ImageFont.load_default(30), "mm")
        return np.asarray(image)
