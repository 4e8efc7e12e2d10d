"""OpenSpiel's games under the contract for the host. Their states can be cloned."""

import importlib
import math
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from threading import get_ident
from typing import Any, Self

import numpy as np

from muzero.core import turns
from muzero.core.errors import UserError, require_extra, unknown
from muzero.core.progress import say
from muzero.envs.host.cloned import REDEAL, Cloneable, ClonedEnv, ListedClonedEnv

# Every node of a tree holds the moves so far, so room for chess's 17,695 would be dear.
_LONGEST_GAME = 2000
_MOST_LISTED = 64
CHANCE = -1  # as the player to move


class OpenSpielEnv(Cloneable):
    __slots__ = (
        "game",
        "lists_outcomes",
        "observers",
        "pays_at_end",
        "player",
        "shows_legal",
        "state",
    )

    def __init__(self, game: Any, lists_outcomes: bool = False, shows_legal: bool = False) -> None:
        self.game, self.lists_outcomes, self.shows_legal = game, lists_outcomes, shows_legal
        self.pays_at_end = game.get_type().reward_model.name == "TERMINAL"
        self.observers: dict[int, Any] = {}  # one for each thread, shared with the clones
        self.state: Any = None
        self.player = 0  # to move; at the end, the one who moved last

    def clone(self) -> Self:
        twin = object.__new__(type(self))
        twin.game, twin.lists_outcomes = self.game, self.lists_outcomes
        twin.pays_at_end, twin.shows_legal = self.pays_at_end, self.shows_legal
        twin.state, twin.player, twin.observers = self.state.clone(), self.player, self.observers
        return twin

    def moves(self) -> list[int]:
        return self.state.legal_actions()

    def _observer(self, recalls: bool = False) -> Any:
        """It fills an array of its own, which is ten times as fast as making a list."""
        if get_ident() not in self.observers:
            observation = importlib.import_module("open_spiel.python.observation")
            kind = observation.INFO_STATE_OBS_TYPE if recalls else None
            self.observers[get_ident()] = observation.make_observation(self.game, kind)
        return self.observers[get_ident()]

    def _turns(self, states: Sequence[Self]) -> np.ndarray:
        return np.array([live.player for live in states])[:, None]

    def observe(self, states: Sequence[Self]) -> np.ndarray:
        """Planes go last. OpenSpiel seldom shows whose turn it is, so that is added."""
        shape, observer = self.game.observation_tensor_shape(), self._observer()
        size, cells = math.prod(shape), math.prod(shape[1:]) if len(shape) == 3 else 1
        shown = self._turns(states)
        rows = np.empty((len(states), size + cells * shown.shape[1]), np.float32)
        for row, live in zip(rows[:, :size], states, strict=True):
            observer.set_from(live.state, live.player)
            row[:] = observer.tensor
        rows[:, size:] = shown.repeat(cells, 1)
        if self.shows_legal:
            masks = np.zeros((len(rows), self.game.num_distinct_actions()), np.float32)
            for mask, live in zip(masks, states, strict=True):
                mask[live.moves()] = 1
            return np.concatenate([rows[:, :size], shown, masks], 1)
        return (
            rows.reshape(len(rows), -1, *shape[1:]).transpose(0, 2, 3, 1)
            if len(shape) == 3
            else rows
        )

    def _sample_chance(self, seed: int) -> None:
        generator = random.Random(seed) if self.state.is_chance_node() else None
        while generator and self.state.is_chance_node():
            outcomes, odds = zip(*self.state.chance_outcomes(), strict=True)
            self.state.apply_action(generator.choices(outcomes, odds)[0])

    def reset(self, seed: int) -> None:
        self.state = self.game.new_initial_state()
        self._sample_chance(seed)
        self.player = max(self.state.current_player(), 0)

    def step(self, action: int, draw: int = 0) -> tuple[float, ...]:
        state, mover = self.state, self.player
        before = 0.0 if self.pays_at_end else state.player_return(mover)
        state.apply_action(action)
        if (player := state.current_player()) == CHANCE:
            self._follow_chance(draw)
            player = state.current_player()
        if player < 0:
            return state.player_return(mover) - before, 0.0
        self.player = player
        reward = 0.0 if self.pays_at_end else state.player_return(mover) - before
        return reward, turns.discount(mover, player)

    def _follow_chance(self, draw: int) -> None:
        if not self.lists_outcomes:
            return self._sample_chance(draw)
        # Exact search asks for every outcome, those of probability 0 too.
        possible = self.state.legal_actions()
        self.state.apply_action(draw if draw in possible else possible[0])
        if self.state.is_chance_node():
            raise UserError("chance moved twice running: add the option outcomes=false")

    def odds(self, action: int) -> Mapping[int, float]:
        after = self.state.child(action)
        return dict(after.chance_outcomes()) if after.is_chance_node() else {0: 1.0}

    def playout(self, seed: int) -> Any:
        return self._random_returns(seed)[self.player]

    def _random_returns(self, seed: int) -> np.ndarray:
        pyspiel, state = sys.modules["pyspiel"], self.state
        bot = pyspiel.make_uniform_random_bot
        bots = [bot(player, seed ^ (player + 1)) for player in range(self.game.num_players())]
        return np.subtract(pyspiel.evaluate_bots(state.clone(), bots, seed), state.returns())

    def playouts(self, seed: int) -> Callable[[Self], float]:
        pyspiel = sys.modules["pyspiel"]
        if not self.pays_at_end:
            generator = random.Random(seed)
            return lambda live: live.playout(generator.getrandbits(31))
        # Python cannot call OpenSpiel's quickest rollout, but a bot's first simulation is one.
        evaluator = pyspiel.RandomRolloutEvaluator(1, seed)
        search = pyspiel.MCTSBot(self.game, evaluator, 0, 1, 1, False, 0, False).mcts_search
        return lambda live: search(live.state).total_reward

    def identity(self) -> bytes:
        state = self.state
        player = state.current_player()
        return f"{player} {state} {state.observation_tensor(max(player, 0))}".encode()

    def _shown(self) -> str:
        return str(self.state)

    def text(self) -> str:
        moves = [f"{a}: {self.state.action_to_string(a)}" for a in self.state.legal_actions()]
        return self._shown().rstrip() + f"\nMoves, by number. {'; '.join(moves)}" * bool(moves)


class OpenSpielEnvBySeat(OpenSpielEnv):
    __slots__ = ()
    general_sum = True

    def _turns(self, states: Sequence[Self]) -> np.ndarray:
        return super()._turns(states) == np.arange(self.game.num_players())

    def step(self, action: int, draw: int = 0) -> tuple[float, ...]:
        state = self.state
        before = None if self.pays_at_end else state.returns()
        state.apply_action(action)
        if (player := state.current_player()) == CHANCE:
            self._follow_chance(draw)
            player = state.current_player()
        self.player = self.player if player < 0 else player
        rewards = state.returns() if before is None else np.subtract(state.returns(), before)
        return *rewards, player >= 0

    def playout(self, seed: int) -> Any:
        return self._random_returns(seed)


class HiddenOpenSpielEnv(OpenSpielEnvBySeat):
    """A view is the information state, which forgets nothing, or else the observation."""

    __slots__ = ()
    hidden_information = True

    def observe(self, states: Sequence[Self]) -> np.ndarray:
        observer = self._observer(self.game.get_type().provides_information_state_tensor)
        players, size = self.game.num_players(), observer.tensor.size
        seats = (np.array([live.player for live in states])[:, None] + np.arange(players)) % players
        views = np.empty((*seats.shape, size + players), np.float32)
        views[..., size:] = seats[..., None] == np.arange(players)
        rows = iter(views.reshape(seats.size, -1)[:, :size])
        for live, table in zip(states, seats.tolist(), strict=True):
            for seat in table:
                observer.set_from(live.state, seat)
                next(rows)[:] = observer.tensor
        return views

    def step(self, action: int, draw: int = 0) -> tuple[float, ...]:
        if action != REDEAL:
            return super().step(action, draw)
        sampler = sys.modules["pyspiel"].UniformProbabilitySampler(draw >> 1, 0.0, 1.0)
        self.state = self.state.resample_from_infostate(self.player, sampler)
        return *[0.0] * self.game.num_players(), 1.0

    def can_redeal(self) -> bool:
        try:
            self.clone().step(REDEAL)
        except RuntimeError:
            return False
        return True

    def identity(self) -> bytes:
        return self.state.history_str().encode()

    def _shown(self) -> str:
        if self.game.get_type().provides_information_state_string:
            return self.state.information_state_string(self.player)
        return self.state.observation_string(self.player)


def _obstacle(game: Any) -> str | None:
    kind = game.get_type()
    recalls = kind.provides_information_state_tensor and game.num_players() > 1
    recalls &= kind.information.name != "PERFECT_INFORMATION"
    checks = (
        (kind.dynamics.name == "MEAN_FIELD", "is a mean-field game, with a whole population"),
        (kind.chance_mode.name == "SAMPLED_STOCHASTIC", "keeps its random numbers in its state"),
        (not game.num_distinct_actions(), "does not number its actions"),
        (not (kind.provides_observation_tensor or recalls), "has no observation tensor"),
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
    """`options` are the game's parameters, and our `max_steps`, `outcomes` and `show_legal`."""
    pyspiel, parameters = require_extra("pyspiel", "openspiel"), dict(options)
    if name not in pyspiel.registered_names():
        # OpenSpiel's Python games register themselves when they are imported.
        importlib.import_module("open_spiel.python.games")
    if name not in pyspiel.registered_names():
        raise unknown("OpenSpiel game", name, pyspiel.registered_names())
    limit, may_list = parameters.pop("max_steps", None), parameters.pop("outcomes", True)
    if not (limit is None or (type(limit) is int and limit > 0)):
        raise UserError("max_steps must be a whole number above 0")
    if {type(may_list), type(shows_legal := parameters.pop("show_legal", False))} != {bool}:
        raise UserError("outcomes and show_legal must be true or false")
    kind = next(kind for kind in pyspiel.registered_games() if kind.short_name == name)
    if not (kind.default_loadable or parameters):
        needed = ", ".join(kind.parameter_specification)
        raise UserError(f"openspiel:{name} needs parameters, as options. It has: {needed}")
    try:
        game = pyspiel.load_game(f"{name}({','.join(f'{k}={v}' for k, v in parameters.items())})")
    except (RuntimeError, LookupError, ValueError) as error:
        raise UserError(f"cannot load openspiel:{name}: {' '.join(str(error).split())}") from None
    return env_of_game(game, limit, may_list, shows_legal)


def game_of(env: Any) -> Any:
    """OpenSpiel's own object behind a simulator, or None."""
    live = env.make() if isinstance(env, ClonedEnv) else None
    return live.game if isinstance(live, OpenSpielEnv) else None


def is_openspiel(env: Any) -> bool:
    return hasattr(env, "new_initial_state")


def env_of_game(
    game: Any, limit: int | None = None, may_list: bool = True, shows_legal: bool = False
) -> ClonedEnv:
    name = game.get_type().short_name
    if reason := _obstacle(game):
        raise UserError(f"openspiel:{name} {reason}, so these planners cannot play it")
    is_open, players = game.get_type().information.name == "PERFECT_INFORMATION", game.num_players()
    if game.get_type().dynamics.name == "SIMULTANEOUS":
        game, is_open = sys.modules["pyspiel"].convert_to_turn_based(game), is_open and players == 1
    kind = OpenSpielEnv
    if players > 1 and not is_open:
        kind = HiddenOpenSpielEnv
    elif players > 2 or (players == 2 and game.get_type().utility.name != "ZERO_SUM"):
        kind = OpenSpielEnvBySeat
    if limit is None and game.max_game_length() > _LONGEST_GAME:
        say(f"note: games of {name} are cut at {_LONGEST_GAME:,} moves. max_steps=N changes that")
    steps = limit or min(game.max_game_length(), _LONGEST_GAME)
    is_random, outcomes = game.get_type().chance_mode.name != "DETERMINISTIC", 0
    if kind.hidden_information:
        is_random = True  # as its redeals are
    elif is_random and may_list and game.max_chance_outcomes() <= _MOST_LISTED:
        outcomes = game.max_chance_outcomes() * _chance_moves_once(game)
    make = partial(ListedClonedEnv, outcomes) if outcomes else ClonedEnv
    live = partial(kind, game, bool(outcomes), shows_legal)
    env = make(live, game.num_distinct_actions(), players, steps, not is_random)
    if game.get_type().reward_model.name == "TERMINAL":
        env.best_return = max(game.max_utility(), -game.min_utility() * (players > 1))
    env.rules, env.hides_state = "Type the number of a move.", not is_open
    return env
