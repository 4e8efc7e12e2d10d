"""PettingZoo's turn-based games under the contract for the host."""

import copy
import importlib
import math
import pkgutil
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium import spaces

from muzero.core import turns
from muzero.core.errors import UserError, cause_of, require_extra, unknown
from muzero.envs.builtin.board import stones_text
from muzero.envs.host.contract import EnvError, HostEnv, HostTask, TimeStep, mask_in

# PettingZoo does not say which games hide something, so these are known by name. A game of
# one's own says so in its metadata.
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


def _board(observation: Any) -> Any:
    """Less the mask. It serves for an observation and for its space."""
    is_split = isinstance(observation, Mapping) and set(observation) <= {
        "observation",
        "action_mask",
    }
    return observation["observation"] if is_split else observation


class Seen(NamedTuple):
    """An observation, with the number of the player who is to move."""

    observation: Any
    player: int


class PettingZooEnv(HostEnv):
    def __init__(self, env: Any, by_seat: bool = False, is_hidden: bool = False) -> None:
        self.env, self.by_seat, self.is_hidden = env, by_seat, is_hidden

    def _seen(self) -> TimeStep:
        player = self.env.agent_selection
        observation = self.env.observe(player)
        mask = self.env.infos[player].get("action_mask")
        seen = Seen(observation, self.env.possible_agents.index(player))
        found = TimeStep(seen, mask_in(observation) if mask is None else mask)
        if self.is_hidden:
            views = [
                Seen(self.env.observe(x), seat) if x != player and x in self.env.agents else None
                for seat, x in enumerate(self.env.possible_agents)
            ]
            found = found._replace(views=views)
        return found._replace(mover=seen.player) if self.by_seat else found

    def reset(self, seed: int) -> TimeStep:
        self.env.reset(seed=seed)
        return self._seen()

    def step(self, action: Any) -> TimeStep:
        env, mover = self.env, self.env.agent_selection
        owed = dict(env._cumulative_rewards)
        env.step(action)
        paid = {x: now != owed.get(x, 0) and now for x, now in env._cumulative_rewards.items()}
        if any(paid.values()) and not any(env.rewards.values()):
            raise EnvError(
                "a reward through last() that is not in `rewards`. PettingZoo's contract is to "
                "set `rewards` at each step, and call _accumulate_rewards()"
            )
        if self.by_seat:
            return self._for_all()
        if len(env.possible_agents) == 2 and abs(sum(env.rewards.values())) > 1e-6:
            raise EnvError(
                f"the rewards {env.rewards}, which are not zero-sum. If that is meant, put "
                "'general_sum': True in the game's metadata"
            )
        return self._seen()._replace(
            reward=env.rewards[mover],
            discount=turns.discount(mover, env.agent_selection, any(env.terminations.values())),
            truncated=any(env.truncations.values()),
        )

    def _for_all(self) -> TimeStep:
        """The game goes on without the players who are out."""
        env, rewards = self.env, [self.env.rewards.get(x, 0) for x in self.env.possible_agents]
        is_over, is_cut = all(env.terminations.values()), any(env.truncations.values())
        while not (is_over or is_cut) and env.terminations[env.agent_selection]:
            env.step(None)
        return self._seen()._replace(reward=rewards, discount=1 - is_over, truncated=is_cut)

    def picture(self) -> Any:
        return self.env.render()

    def text(self) -> str:
        seen, inner = self._seen(), self.env.unwrapped
        board, name = _board(seen.observation.observation), inner.metadata.get("name", "")
        if name.startswith(_OF_STONES):
            # Go's first plane holds the stones of the player who has just moved.
            shown = stones_text(board[..., 1::-1] if name.startswith("go_") else board)
        else:
            shown = str(board if self.is_hidden else getattr(inner, "board", board))
        moves = [] if seen.mask is None else np.flatnonzero(seen.mask).tolist()
        return shown + f"\nLegal moves: {' '.join(map(str, moves))}" * bool(moves)

    def close(self) -> None:
        self.env.close()


def _moves_at_once(env: Any) -> bool:
    """A game that declares it can be parallel has simultaneous moves if the second player sees
    nothing of the first one's move.
    """
    if not env.metadata.get("is_parallelizable") or len(env.possible_agents) < 2:
        return False
    if not hasattr(env.unwrapped, "agent_iter"):
        return True
    seen = set()
    for seed in range(8):
        env.reset(seed=0)
        (space := env.action_space(env.agent_selection)).seed(seed)
        mask = PettingZooEnv(env)._seen().mask
        env.step(space.sample() if mask is None else space.sample(np.asarray(mask, np.int8)))
        space = env.observation_space(env.agent_selection)
        seen.add(np.asarray(spaces.flatten(space, env.observe(env.agent_selection))).tobytes())
    return len(seen) == 1


class PettingZooTask(HostTask):
    def __init__(self, name: str, make: Callable[[bool], Any]) -> None:
        def in_turns(pictures: bool) -> Any:
            if hasattr(env := make(pictures), "agent_iter"):
                return env
            return require_extra("pettingzoo.utils", "pettingzoo").parallel_to_aec(env)

        with closing(in_turns(False)) as env:
            players, said = env.possible_agents, env.metadata
            self.general_sum = bool(said.get("general_sum"))
            is_hidden = said.get("name", "").startswith(_HIDDEN_INFORMATION) or _moves_at_once(env)
            self.hidden_information = bool(is_hidden or said.get("hidden_information"))
            seen: list[spaces.Space] = [_board(env.observation_space(p)) for p in players]
            actions = [env.action_space(player) for player in players]
        if any(x != kind[0] for kind in (seen, actions) for x in kind):
            raise UserError(f"the players of {name} have different spaces, and share one network")
        super().__init__(
            name, lambda pictures: self.live(in_turns(pictures)), seen[0], actions[0], len(players)
        )
        if len(players) > 1 and self._is_seen_alike():
            self.without_turn = copy.copy(self)
            self.shows_turn, self.observation_shape = True, (math.prod(self.observation_shape) + 1,)
            self.image = self.image and self.image._replace(is_whole=False)

    def _is_seen_alike(self) -> bool:
        """Whether two players get the same observation, through a few random moves."""
        with closing(self.open()) as episode:
            env, random = cast(PettingZooEnv, episode.live).env, np.random.default_rng(0)
            position = episode.reset(0)
            for _ in range(8):
                first, second = (self.encode(env.observe(x)) for x in env.possible_agents[:2])
                if not np.array_equal(first, second):
                    return False
                move = self.actions.any_legal(random, position.legal)
                if (outcome := episode.step(move)).over:
                    break
                position = outcome.position
        return True

    def bare(self, observation: Any) -> Any:
        return _board(observation.observation)

    def live(self, env: Any) -> HostEnv:
        return PettingZooEnv(env, bool(turns.seats(self)), self.hidden_information)

    def mover(self, env: Any) -> int | None:
        return env.possible_agents.index(env.agent_selection) if turns.seats(self) else None

    def encode(self, observation: Any) -> np.ndarray:
        """Without the player, an observation that shows the turn has NaN in its place."""
        seen, player = observation if isinstance(observation, Seen) else (observation, np.nan)
        board = super().encode(_board(seen))
        return np.append(board, np.float32(player)) if self.shows_turn else board

    def unbatch(self, observation: Any) -> list[Any] | None:
        if isinstance(observation, list) and observation and isinstance(observation[0], Mapping):
            return observation
        return None if isinstance(observation, Mapping) else super().unbatch(observation)
