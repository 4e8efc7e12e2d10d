"""NashConv: what the players could gain in all, if each alone changed to a best response."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, cast

import jax
import numpy as np

from muzero.core.chance import wide_hash
from muzero.core.env import Env, count_outcomes
from muzero.core.errors import UserError, require_extra
from muzero.core.types import Position, Task
from muzero.envs.adapters.openspiel import OpenSpielEnv, game_of
from muzero.envs.adapters.tabulated import MOST_STATES, count_states
from muzero.envs.host.cloned import ClonedEnv
from muzero.planners.agent import Agent
from muzero.planners.base import Planner

_MOST_IN_JAX = 200_000
_DEALS = 2**20


def _too_large(task: Task, most: int) -> UserError:
    return UserError(f"{task.name} has over {most:,} states, too many for NashConv. Use eval")


def _position(planner: Planner, state: Any) -> Position:
    """Of an OpenSpiel state, with the mover's earlier turns if the planner remembers them."""
    env = cast(ClonedEnv, planner.task.simulator)

    def seen(state: Any) -> Position:
        live = cast(OpenSpielEnv, env.make())
        live.state, live.player = state.clone(), state.current_player()
        adopted = env.adopt(live)
        return Position(adopted, env.observe(adopted), adopted.legal, mover=adopted.mover)

    if not (isinstance(planner, Agent) and planner.policy.remembers):
        return seen(state)
    past, last = state.get_game().new_initial_state(), cast(Any, None)
    for action in (*state.history(), None):
        is_seen = past.current_player() == state.current_player() or not env.hidden_information
        if is_seen and not past.is_chance_node():
            last = (last[0].then(last[1], seen(past)) if last else seen(past), action)
        if action is not None:
            past.apply_action(action)
    return last[0]


def openspiel_policy(agent: Planner) -> Any:
    """An agent of an OpenSpiel game as an OpenSpiel `Policy`, which its own tools can grade.

    Its `game` is the turn-based form, if moves are simultaneous.
    """
    if (game := game_of(agent.task.simulator)) is None:
        raise UserError(f"{agent.task.name} is not one of OpenSpiel's games")
    base: Any = require_extra("open_spiel.python.policy", "openspiel").Policy
    known: dict[Any, dict[int, float]] = {}

    class Policy(base):
        def action_probabilities(self, state: Any, player_id: Any = None) -> dict[int, float]:
            if (key := _situation(state)) not in known:
                known[key] = dict(_odds(state, *agent.policies([_position(agent, state)], 0)))
            return known[key]

    return Policy(game, list(range(game.num_players())))


def _situation(state: Any) -> str:
    recalls = state.get_game().get_type().provides_information_state_string
    return state.information_state_string() if recalls else state.history_str()


def _odds(state: Any, policy: np.ndarray) -> list[tuple[int, float]]:
    odds = np.asarray(policy, float)[moves := state.legal_actions()]
    return list(zip(moves, (odds / odds.sum()).tolist(), strict=True))


def _by_openspiel(planner: Planner, game: Any, seed: int) -> dict[str, Any]:
    if not game.get_type().provides_information_state_string:
        raise UserError(f"{planner.task.name} does not say what a player remembers. Use eval")
    if count_states(game) > 2 * MOST_STATES:
        raise _too_large(planner.task, 2 * MOST_STATES)
    situations, waiting = dict[str, Any](), [game.new_initial_state()]
    while waiting:
        if (state := waiting.pop()).current_player() >= 0:
            situations.setdefault(_situation(state), state)
        waiting += map(state.child, state.legal_actions())
    policies = planner.policies([_position(planner, x) for x in situations.values()], seed)
    table = {key: _odds(x, p) for (key, x), p in zip(situations.items(), policies, strict=True)}
    found = require_extra("pyspiel", "openspiel").nash_conv(game, table)
    return {"nash_conv": found, "situations": len(table)}


def _deals(env: Env) -> Iterator[tuple[Any, float]]:
    """`reset` does not list its outcomes, so their odds are counted in many draws."""
    keys = jax.random.split(jax.random.key(0), _DEALS)
    hashes = jax.jit(
        lambda: jax.lax.map(lambda k: wide_hash(env.reset(k)), keys, batch_size=4096)
    )()
    names = np.ascontiguousarray(hashes).view(np.uint64)
    _, firsts, counts = np.unique(names, return_index=True, return_counts=True)
    if len(firsts) > _DEALS // 1000:
        raise UserError(
            f"the game has over {_DEALS // 1000:,} deals, too many for NashConv. Use eval"
        )
    return zip(map(jax.jit(env.reset), keys[firsts]), counts / _DEALS, strict=True)


@functools.partial(jax.jit, static_argnums=0)
def _outcomes(env: Env, state: Any, action: Any) -> list[Any]:
    if env.deterministic:
        steps, odds = [env.step(state, action, jax.random.key(0))], np.ones(1)
    else:
        steps = [
            env.step_with_outcome(state, action, jax.numpy.int32(c))
            for c in range(count_outcomes(env))
        ]
        odds = cast(Any, env.outcome_probabilities(state, action))
    return [(Position.of(env, x.state), *x[1:], p) for x, p in zip(steps, odds, strict=True)]


def _by_sequences(planner: Planner, env: Env, seed: int) -> dict[str, Any]:
    """In sequence form (von Stengel, 1996). A situation is what a player saw and did so far."""
    players = range(env.num_players)
    # (the mover's last situation and action, its seat, its view) -> a position. Parents come first.
    situations: dict[Any, Position] = {}
    payments: dict[Any, Any] = defaultdict(float)  # by each seat's last situation and action
    numbers: dict[Any, int] = {}
    waiting: list[Any] = [
        (Position.of(env, x), odds, (None,) * len(players)) for x, odds in _deals(env)
    ]
    for _ in range(_MOST_IN_JAX):
        if not waiting:
            break
        position, odds, lasts = waiting.pop()
        seat = int(position.mover)
        situations.setdefault(key := (lasts[seat], seat, position.observation.tobytes()), position)
        for action in np.flatnonzero(position.legal).tolist():
            made = (
                *lasts[:seat],
                (numbers.setdefault(key, len(numbers)), action),
                *lasts[seat + 1 :],
            )
            found = jax.device_get(_outcomes(env, position.state, np.int32(action)))
            for reached, reward, discount, chance in (x for x in found if x[-1]):
                payments[made] += odds * chance * np.float64(reward)
                if discount and (position.time or 0) + 1 < env.max_steps:
                    waiting.append((position.then(action, reached), odds * chance, made))
    else:
        raise _too_large(planner.task, _MOST_IN_JAX)

    reach: dict[Any, float] = {None: 1.0}
    for key, policy in zip(situations, planner.policies([*situations.values()], seed), strict=True):
        reach |= {(numbers[key], a): reach[key[0]] * float(p) for a, p in enumerate(policy)}
    total = 0.0
    for seat in players:
        worth: dict[Any, float] = defaultdict(float)
        for made, paid in payments.items():
            worth[made[seat]] += paid[seat] * np.prod(
                [reach[made[p]] for p in players if p != seat]
            )
        total -= sum(reach[sequence] * value for sequence, value in worth.items())
        for key in (key for key in reversed(situations) if key[1] == seat):
            moves = np.flatnonzero(situations[key].legal).tolist()
            worth[key[0]] += max(worth[numbers[key], action] for action in moves)
        total += worth[None]
    return {"nash_conv": float(total), "situations": len(situations), "drawn_deals": _DEALS}


def nash_conv(planner: Planner, seed: int) -> dict[str, Any]:
    task, env = planner.task, planner.task.simulator
    if (game := game_of(env)) is not None:
        return _by_openspiel(planner, game, seed)
    if env is None or not (env.deterministic or count_outcomes(env)):
        raise UserError(
            f"NashConv needs a simulator whose steps have no chance, or list it, and {task.name} "
            "has none. Use eval"
        )
    return _by_sequences(planner, env, seed)
