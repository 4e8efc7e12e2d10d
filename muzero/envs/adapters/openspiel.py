"""OpenSpiel's games under the contract for the host. Their states can be cloned."""

import importlib
import random
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from muzero.core.errors import UserError, require_extra, unknown
from muzero.core.progress import say
from muzero.envs.host.cloned import ClonedEnv, ListedClonedEnv
from muzero.envs.host.contract import Cloneable, TimeStep

# Every node of a tree holds the moves so far, so room for chess's 17,695 would be dear.
_LONGEST_GAME = 2000
_MOST_LISTED = 64


class OpenSpielEnv(Cloneable):
    state: Any

    def __init__(self, game: Any, lists_outcomes: bool = False) -> None:
        self.game, self.lists_outcomes = game, lists_outcomes
        self._shape, self._actions = game.observation_tensor_shape(), game.num_distinct_actions()

    def clone(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__ | {"state": self.state.clone()}
        return twin

    def _seen(self, reward: float = 0.0, mover: int = 0) -> TimeStep:
        """Planes go last. OpenSpiel seldom shows whose turn it is, so that is added."""
        state, mask = self.state, np.zeros(self._actions, bool)
        is_over = state.is_terminal()
        player = mover if is_over else state.current_player()
        numbers = state.observation_tensor(player)
        if len(self._shape) == 3:
            numbers += [player] * (self._shape[1] * self._shape[2])
            observation = np.array(numbers, np.float32).reshape(-1, *self._shape[1:])
            observation = observation.transpose(1, 2, 0)
        else:
            observation = np.array([*numbers, player], np.float32)
        mask[state.legal_actions()] = True
        return TimeStep(
            observation, mask, reward, 0.0 if is_over else 1.0 if player == mover else -1.0
        )

    def _sample_chance(self, seed: int) -> None:
        generator = random.Random(seed) if self.state.is_chance_node() else None
        while generator and self.state.is_chance_node():
            outcomes, odds = zip(*self.state.chance_outcomes(), strict=True)
            self.state.apply_action(generator.choices(outcomes, odds)[0])

    def reset(self, seed: int) -> TimeStep:
        self.state = self.game.new_initial_state()
        self._sample_chance(seed)
        return self._seen()

    def step(self, action: Any, draw: int = 0) -> TimeStep:
        state = self.state
        mover = state.current_player()
        before = state.player_return(mover)
        state.apply_action(action)
        if not self.lists_outcomes:
            self._sample_chance(draw)
        elif state.is_chance_node():
            # Exact search asks for every outcome, those of probability 0 too.
            possible = state.legal_actions()
            state.apply_action(draw if draw in possible else possible[0])
            if state.is_chance_node():
                raise UserError("chance moved twice running: add the option outcomes=false")
        return self._seen(state.player_return(mover) - before, mover)

    def odds(self, action: int) -> Mapping[int, float]:
        after = self.state.child(action)
        return dict(after.chance_outcomes()) if after.is_chance_node() else {0: 1.0}

    def playout(self, seed: int) -> float:
        if self.state.is_terminal():
            return 0.0
        state, player, share = self.state.clone(), self.state.current_player(), random.Random(seed)
        for _ in range(self.game.max_history_length()):
            if state.is_chance_node():
                state.apply_action(share.choices(*zip(*state.chance_outcomes(), strict=True))[0])
            elif moves := state.legal_actions():
                state.apply_action(moves[int(share.random() * len(moves))])
            else:
                break
        return float(state.player_return(player) - self.state.player_return(player))

    def identity(self) -> bytes:
        state = self.state
        player = state.current_player()
        return f"{player} {state} {state.observation_tensor(max(player, 0))}".encode()

    def text(self) -> str:
        moves = [f"{a}: {self.state.action_to_string(a)}" for a in self.state.legal_actions()]
        return str(self.state).rstrip() + f"\nMoves, by number. {'; '.join(moves)}" * bool(moves)


def _obstacle(game: Any) -> str | None:
    kind, players = game.get_type(), game.num_players()
    checks = (
        (kind.dynamics.name == "MEAN_FIELD", "is a mean-field game, with a whole population"),
        (kind.dynamics.name == "SIMULTANEOUS", "has simultaneous moves"),
        (kind.information.name != "PERFECT_INFORMATION", "has hidden information"),
        (players > 2, f"has {players} players; the limit is two"),
        (players == 2 and kind.utility.name != "ZERO_SUM", "is not zero-sum"),
        (kind.chance_mode.name == "SAMPLED_STOCHASTIC", "keeps its random numbers in its state"),
        (not kind.provides_observation_tensor, "has no observation tensor"),
    )
    return next((reason for applies, reason in checks if applies), None)


def _chance_moves_once(game: Any) -> bool:
    """Whether, in a few random games, chance never moves twice after a player's move."""
    generator = random.Random(0)
    for _ in range(10):
        state, in_a_row = game.new_initial_state(), -np.inf
        while not state.is_terminal() and state.move_number() < 300:
            in_a_row = in_a_row + 1 if state.is_chance_node() else 0
            if in_a_row > 1:
                return False
            state.apply_action(generator.choice(state.legal_actions()))
    return True


def openspiel_env(name: str, options: Mapping[str, Any]) -> ClonedEnv:
    """`options` are the game's parameters, and our `max_steps` and `outcomes`."""
    pyspiel, parameters = require_extra("pyspiel", "openspiel"), dict(options)
    if name not in pyspiel.registered_names():
        # OpenSpiel's Python games register themselves when they are imported.
        importlib.import_module("open_spiel.python.games")
    if name not in pyspiel.registered_names():
        raise unknown("OpenSpiel game", name, pyspiel.registered_names())
    limit, may_list = parameters.pop("max_steps", None), parameters.pop("outcomes", True)
    if not isinstance(may_list, bool) or not (limit is None or (type(limit) is int and limit > 0)):
        raise UserError("max_steps must be a whole number above 0, and outcomes true or false")
    kind = next(kind for kind in pyspiel.registered_games() if kind.short_name == name)
    if not (kind.default_loadable or parameters):
        needed = ", ".join(kind.parameter_specification)
        raise UserError(f"openspiel:{name} needs parameters, as options. It has: {needed}")
    try:
        game = pyspiel.load_game(f"{name}({','.join(f'{k}={v}' for k, v in parameters.items())})")
    except (RuntimeError, LookupError, ValueError) as error:
        raise UserError(f"cannot load openspiel:{name}: {' '.join(str(error).split())}") from None
    return env_of_game(game, limit, may_list)


def is_openspiel(env: Any) -> bool:
    return hasattr(env, "new_initial_state")


def env_of_game(game: Any, limit: int | None = None, may_list: bool = True) -> ClonedEnv:
    name = game.get_type().short_name
    if reason := _obstacle(game):
        raise UserError(f"openspiel:{name} {reason}, so these planners cannot play it")
    if limit is None and game.max_game_length() > _LONGEST_GAME:
        say(f"note: games of {name} are cut at {_LONGEST_GAME:,} moves. max_steps=N changes that")
    steps = limit or min(game.max_game_length(), _LONGEST_GAME)
    is_random, outcomes = game.get_type().chance_mode.name != "DETERMINISTIC", 0
    if is_random and may_list and game.max_chance_outcomes() <= _MOST_LISTED:
        outcomes = game.max_chance_outcomes() * _chance_moves_once(game)
    make = partial(ListedClonedEnv, outcomes) if outcomes else ClonedEnv
    live = partial(OpenSpielEnv, game, bool(outcomes))
    env = make(live, game.num_distinct_actions(), game.num_players(), steps, not is_random)
    if game.get_type().reward_model.name == "TERMINAL":
        env.best_return = game.max_utility()
    env.rules = "Type the number of a move."
    return env
