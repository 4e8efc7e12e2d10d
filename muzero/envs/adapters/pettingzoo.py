"""PettingZoo's turn-based games under the contract for the host."""

import importlib
import pkgutil
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium import spaces

from muzero.core.errors import UserError, cause_of, require_extra, unknown
from muzero.envs.builtin.board import stones_text
from muzero.envs.host.contract import EnvError, HostEnv, HostTask, TimeStep, mask_in

# PettingZoo does not say which games hide something, so these are known by name.
_HIDDEN_INFORMATION = ("hanabi", "gin_rummy", "leduc_holdem", "texas_holdem")
_OF_STONES = ("connect_four", "tictactoe", "go_")


def is_pettingzoo(env: Any) -> bool:
    return hasattr(env, "possible_agents")


def classic_games() -> list[str]:
    classic = require_extra("pettingzoo.classic", "pettingzoo")
    return [m.name for m in pkgutil.iter_modules(classic.__path__) if m.name[-1].isdigit()]


def classic(game: str, options: Mapping[str, Any]) -> Callable[[bool], Any]:
    """(whether it should draw pictures) -> a new one of PettingZoo's classic games."""
    if game not in classic_games():
        raise unknown("classic PettingZoo game", game, classic_games())
    _require_open(game, f"pettingzoo:{game}")

    def make(pictures: bool) -> Any:
        drawing = {"render_mode": "rgb_array"} if pictures else {}
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                module = importlib.import_module(f"pettingzoo.classic.{game}")
            return module.env(**{**options, **drawing})
        except ImportError as error:
            raise UserError(f"{cause_of(error)}. Run: pip install 'muzero[pettingzoo]'") from None
        except Exception as error:
            raise UserError(f"cannot make pettingzoo:{game}: {cause_of(error)}") from error

    return make


def _require_open(game: str, name: str) -> None:
    if game.startswith(_HIDDEN_INFORMATION):
        raise UserError(f"{name} has hidden information, which these planners cannot use")


def _board(observation: Any) -> Any:
    """Less the mask. It serves for an observation and for its space."""
    is_split = isinstance(observation, Mapping) and set(observation) <= {
        "observation",
        "action_mask",
    }
    return observation["observation"] if is_split else observation


class PettingZooEnv(HostEnv):
    def __init__(self, env: Any) -> None:
        self.env = env

    def _seen(self) -> TimeStep:
        player = self.env.agent_selection
        observation = self.env.observe(player)
        mask = self.env.infos[player].get("action_mask")
        return TimeStep(observation, mask_in(observation) if mask is None else mask)

    def reset(self, seed: int) -> TimeStep:
        self.env.reset(seed=seed)
        return self._seen()

    def step(self, action: Any) -> TimeStep:
        env, mover = self.env, self.env.agent_selection
        env.step(action)
        if len(env.possible_agents) == 2 and abs(sum(env.rewards.values())) > 1e-6:
            raise EnvError(f"the rewards {env.rewards}, and a game must be zero-sum")
        discount = 1.0 if env.agent_selection == mover else -1.0
        return self._seen()._replace(
            reward=env.rewards[mover],
            discount=0.0 if any(env.terminations.values()) else discount,
            truncated=any(env.truncations.values()),
        )

    def picture(self) -> Any:
        return self.env.render()

    def text(self) -> str:
        seen, inner = self._seen(), self.env.unwrapped
        board, name = _board(seen.observation), inner.metadata.get("name", "")
        if name.startswith(_OF_STONES):
            # Go's first plane holds the stones of the player who has just moved.
            shown = stones_text(board[..., 1::-1] if name.startswith("go_") else board)
        else:
            shown = str(getattr(inner, "board", board))
        moves = [] if seen.mask is None else np.flatnonzero(seen.mask).tolist()
        return shown + f"\nLegal moves: {' '.join(map(str, moves))}" * bool(moves)

    def close(self) -> None:
        self.env.close()


class PettingZooTask(HostTask):
    def __init__(self, name: str, make: Callable[[bool], Any]) -> None:
        with closing(make(False)) as env:
            players = env.possible_agents
            _require_open(env.metadata.get("name", ""), name)
            if not hasattr(env, "agent_iter") or env.metadata.get("is_parallelizable"):
                raise UserError(f"{name} has simultaneous moves, and these planners take turns")
            if len(players) > 2:
                raise UserError(f"{name} has {len(players)} players; the limit is two")
            seen: list[spaces.Space] = [_board(env.observation_space(p)) for p in players]
            actions = [env.action_space(player) for player in players]
        if seen[0] != seen[-1] or actions[0] != actions[-1]:
            raise UserError(f"the players of {name} have different spaces, and share one network")
        super().__init__(
            name, lambda pictures: PettingZooEnv(make(pictures)), seen[0], actions[0], len(players)
        )

    def encode(self, observation: Any) -> np.ndarray:
        return super().encode(_board(observation))

    def unbatch(self, observation: Any) -> list[Any] | None:
        if isinstance(observation, list) and observation and isinstance(observation[0], Mapping):
            return observation
        return None if isinstance(observation, Mapping) else super().unbatch(observation)
