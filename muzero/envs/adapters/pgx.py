"""A pgx game under this project's value convention."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core import turns
from muzero.core.env import Env, Step
from muzero.core.errors import UserError, unknown
from muzero.envs.builtin.board import stones_text

_HIDDEN_INFORMATION = ("kuhn_poker", "leduc_holdem", "bridge_bidding", "sparrow_mahjong")
_CHANCE = ("2048", "backgammon", "minatar")
# Their first two planes are the mover's stones and the opponent's.
_OF_STONES = ("tic_tac_toe", "connect_four", "othello", "hex", "go_")


class PgxEnv(Env):
    max_steps = 10_000

    def __init__(self, name: str) -> None:
        try:
            # Not at the top: it is optional, and importing it starts the JAX backend.
            import pgx
        except ImportError:
            raise UserError("pgx games need the pgx package: pip install pgx") from None
        if name not in pgx.available_envs():
            raise unknown("pgx game", name, pgx.available_envs())
        self.game = pgx.make(name)  # type: ignore[arg-type]
        self.num_actions, self.num_players = self.game.num_actions, self.game.num_players
        self.hidden_information = name in _HIDDEN_INFORMATION
        if self.num_players == 2 and not name.startswith(_CHANCE + _HIDDEN_INFORMATION):
            self.best_return = 1.0
        self.pixel_max = int(name.startswith("minatar"))
        self.deterministic = not name.startswith(_CHANCE)

    def reset(self, key: Array) -> Any:
        return self.game.init(key)

    def step(self, state: Any, action: Array, key: Array) -> Step:
        after = self.game.step(state, action, key)
        if self.hidden_information:
            return Step(after, after.rewards, 1.0 - after.terminated)
        discount = turns.discount(state.current_player, after.current_player, after.terminated)
        return Step(after, after.rewards[state.current_player], discount)

    def observe(self, state: Any) -> Array:
        return state.observation.astype(jnp.float32)

    def mover(self, state: Any) -> Array:
        return state.current_player

    def view(self, state: Any, seat: Array) -> Array:
        return self.game._observe(state, seat).astype(jnp.float32)

    def legal(self, state: Any) -> Array:
        return state.legal_action_mask

    def render(self, state: Any) -> str:
        if not self.game.id.startswith(_OF_STONES):
            raise UserError(f"pgx:{self.game.id} has no board in text, so it cannot be played here")
        return stones_text(np.asarray(state.observation))
