"""The one contract for environments that run in Python.

An adapter only translates. What it returns is checked and encoded here.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from muzero.core import turns
from muzero.core.actions import from_space
from muzero.core.env import Env
from muzero.core.errors import UserError, cause_of
from muzero.core.types import Outcome, Position
from muzero.envs.host.observations import Observations

# For environments without a time limit, where a poor policy might never finish.
DEFAULT_TIME_LIMIT = 10_000


class TimeStep(NamedTuple):
    """What follows a reset or a step, for the player to move."""

    observation: Any
    mask: Any = None  # of the legal actions; None for all
    reward: Any = 0.0  # as in `Step`
    discount: float = 1.0  # as in `Step`
    truncated: bool = False
    life_lost: bool = False  # training ends its returns here, though the episode goes on
    mover: int | None = None  # the seat to move, where each seat has a reward: see `Env.mover`
    views: Any = None  # with hidden information, optionally: each seat's observation, or None


class EnvError(Exception):
    """Something that an environment returned wrongly, worded to follow "returned"."""


class HostEnv(ABC):
    """An environment that runs in Python. One object plays one episode at a time. A subclass of
    your own also declares the attributes.
    """

    observation_space: Any = None
    """A Gymnasium space."""
    action_space: Any = None
    num_players: int = 1
    """With 3 or more, or with either of the next two, each `TimeStep` needs its `mover`."""
    general_sum: bool = False
    """True if the rewards of two players need not sum to 0."""
    hidden_information: bool = False
    """True if some players know what others do not."""
    max_steps: int = DEFAULT_TIME_LIMIT
    """Episodes are truncated after this many steps."""
    deterministic: bool | None = None
    """False if a step may have several outcomes. By default that is found by trying."""
    hides_state: bool | None = None
    """Whether it has state that no player is shown. By default that is looked for."""

    @abstractmethod
    def reset(self, seed: int) -> TimeStep: ...

    @abstractmethod
    def step(self, action: Any) -> TimeStep: ...

    def picture(self) -> Any:
        """[height, width, 3] uint8, or None."""
        return None

    def text(self) -> str:
        """The position as the mover knows it, for a person to play from."""
        return ""

    def close(self) -> None:  # noqa: B027
        """Release whatever it holds."""


class HostTask:
    """A task that is played on a `HostEnv`. `make(pictures)` gives a new one each time."""

    simulator: Env | None = None
    rules = ""
    general_sum = hidden_information = False
    shows_turn = False  # the observation's last number is the player to move
    # Makes each real move, once a planner relies on copies: see `fidelity.py`.
    real_step: Callable[["HostEpisode", Any], Outcome] | None = None
    without_turn: "HostTask"  # where it is: the same task, with the observation as it came

    def __init__(
        self,
        name: str,
        make: Callable[[bool], HostEnv],
        observation_space: Any,
        action_space: Any,
        num_players: int = 1,
        max_steps: int | None = None,
    ) -> None:
        self.name, self.make, self.num_players = name, make, num_players
        self.max_steps, self._has_own_limit = max_steps or DEFAULT_TIME_LIMIT, bool(max_steps)
        self.action_space, self.actions = action_space, from_space(action_space, name)
        self.num_actions = self.actions.num_discrete
        self.observations = Observations(observation_space, name)
        self.observation_shape, self.image = self.observations.shape, self.observations.image

    def open(self, pictures: bool = False) -> "HostEpisode":
        return HostEpisode(self, self.make(pictures))

    def bare(self, observation: Any) -> Any:
        """The part of a `TimeStep`'s observation that the observation space describes."""
        return observation

    def live(self, env: Any) -> HostEnv:
        """A user's own running environment, under the contract."""
        return env

    def mover(self, env: Any) -> int | None:
        """The seat to move in such an environment, if each has a reward."""
        if turns.seats(self):
            raise UserError(f"act() cannot tell whose turn it is in {self.name}. Use evaluate()")
        return None

    def action_name(self, action: Any) -> str:
        return str(self.decode(action)) if self.num_actions else self.actions.name(action)

    def encode(self, observation: Any) -> np.ndarray:
        return self.observations.encode(observation)

    def unbatch(self, observation: Any) -> list[Any] | None:
        return self.observations.unbatch(observation)

    def legal_from(self, observation: Any) -> np.ndarray:
        return self._legal(mask_in(observation))

    def decode(self, action: Any) -> Any:
        space = self.action_space
        if self.num_actions:
            return int(space.start) + int(action)
        if isinstance(space, spaces.Tuple | spaces.Dict):
            return _nested(space, iter(np.ravel(action).tolist()))
        action = np.array(action, space.dtype).reshape(space.shape)
        # A bound of another precision may round outwards in float32.
        if isinstance(space, spaces.Box):
            np.clip(action, space.low, space.high, out=action)
        return action

    def encode_action(self, action: Any, batch: tuple[int, ...]) -> np.ndarray:
        if isinstance(space := self.action_space, spaces.Tuple | spaces.Dict):
            is_list = batch and isinstance(action, list)
            action = (
                [_numbers(space, x, ()) for x in action]
                if is_list
                else _numbers(space, action, batch)
            )
        return self.actions.checked(action, batch, self.decode(0) if self.num_actions else 0)

    def _legal(self, mask: Any) -> np.ndarray:
        return np.ones(self.actions.mask_size, bool) if mask is None else self.actions.mask(mask)

    def checked(self, call: Callable[[], TimeStep], time: int, observes: bool = True) -> TimeStep:
        """What a reset (time 0) or a step gives, encoded, or an error that says when it failed."""
        when = f"at step {time:,} of an episode" if time else "at a reset"
        try:
            seen = call()
        except EnvError as error:
            raise UserError(f"{self.name} returned {error}, {when}") from None
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"{self.name} failed {when}: {cause_of(error)}") from error
        if not isinstance(seen, TimeStep):
            raise UserError(f"{self.name} returned {seen!r:.40} and no muzero.TimeStep, {when}")
        truncated = seen.truncated or (time >= self.max_steps and not self._has_own_limit)
        try:
            observation = self.encode(seen.observation) if observes else np.zeros(0)
            if not np.isfinite(observation).all():
                raise ValueError("a NaN or infinite observation")
            if seen.discount not in turns.discounts(self):
                raise ValueError(
                    f"the discount {seen.discount!r:.20}, with {self.num_players} player(s)"
                )
            legal = self._legal(None if truncated or not seen.discount else seen.mask)
            rest = (seen.discount, truncated, seen.life_lost)
            if not turns.seats(self):
                return TimeStep(observation, legal, _number(seen.reward), *rest)
            rewards, *table = self._by_seat(seen, time)
            return TimeStep(observation, legal, rewards, *rest, *table)
        except ValueError as error:
            raise UserError(f"{self.name} returned {error}, {when}") from None

    def _by_seat(self, seen: TimeStep, time: int) -> tuple[Any, ...]:
        """The rewards, the mover, and with hidden information the views of those after it."""
        players = self.num_players
        if seen.mover is None or seen.mover not in range(players):
            raise ValueError(f"the mover {seen.mover!r:.20}, with {players} players")
        if time and np.shape(seen.reward) != (players,):
            raise ValueError(f"the reward {seen.reward!r:.60}, and not one for each seat")
        rewards, others = tuple(map(_number, np.broadcast_to(seen.reward, players))), None
        if self.hidden_information:
            others = np.zeros((players - 1, *self.observation_shape), np.float32)
            for k, row in enumerate(others if seen.views else (), 1):
                if (view := seen.views[(seen.mover + k) % players]) is not None:
                    row[:] = self.encode(view)
        return rewards, int(seen.mover), others


def _nested(space: Any, numbers: Iterator[Any]) -> Any:
    """An action of a Tuple or Dict space, from its numbers in order."""
    if isinstance(space, spaces.Tuple):
        return tuple(_nested(part, numbers) for part in space)
    if isinstance(space, spaces.Dict):
        return {name: _nested(part, numbers) for name, part in space.items()}
    own = np.array([next(numbers) for _ in range(math.prod(space.shape))], space.dtype)
    own = own.reshape(space.shape)
    return (own.clip(space.low, space.high) if isinstance(space, spaces.Box) else own)[()]


def _numbers(space: Any, action: Any, batch: tuple[int, ...]) -> np.ndarray:
    """The inverse of `_nested`."""
    if not isinstance(space, spaces.Tuple | spaces.Dict):
        return np.reshape(action, (*batch, -1))
    names: Any = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
    return np.concatenate([_numbers(space[x], action[x], batch) for x in names], -1)


def own_task(name: str, first: HostEnv, make: Callable[[], HostEnv]) -> HostTask:
    """Of a user's `HostEnv`."""
    if first.observation_space is None or first.action_space is None:
        raise UserError(f"{name} needs an observation_space and an action_space")
    if not (first.num_players >= 1 and first.max_steps >= 1):
        raise UserError(f"{name} needs num_players and max_steps of at least 1")
    spaces = (first.observation_space, first.action_space)
    task = HostTask(name, lambda pictures: make(), *spaces, first.num_players)
    task.max_steps, task.general_sum = first.max_steps, first.general_sum
    task.hidden_information = first.hidden_information
    return task


def mask_in(observation: Any) -> Any:
    return observation.get("action_mask") if isinstance(observation, Mapping) else None


def _number(reward: Any) -> float:
    if not isinstance(reward, float):
        array = np.asarray(reward)
        if array.size != 1 or array.dtype.kind not in "fiub":
            raise ValueError(f"the reward {reward!r:.60}, which is not one number")
        reward = array.item()
    if not math.isfinite(reward):
        raise ValueError("a NaN or infinite reward")
    return float(reward)


class HostEpisode:
    position: Position
    raw: Any  # its observation, as the environment gave it

    def __init__(self, task: HostTask, live: HostEnv) -> None:
        self.task, self.live = task, live

    def reset(self, seed: int) -> Position:
        seen = self.task.checked(lambda: self._kept(self.live.reset(seed)), 0)
        self.position = self._position(seen)
        return self.position

    def _position(self, seen: TimeStep) -> Position:
        return Position(self.live, seen.observation, seen.mask, mover=seen.mover, others=seen.views)

    def _kept(self, seen: TimeStep) -> TimeStep:
        self.raw = self.task.bare(seen.observation) if isinstance(seen, TimeStep) else None
        return seen

    def fork(self, live: HostEnv) -> "HostEpisode":
        """The same episode from here on, played on a copy of its environment."""
        twin = HostEpisode(self.task, live)
        twin.position = self.position
        return twin

    def step(self, action: Any) -> Outcome:
        return (self.task.real_step or HostEpisode.advance)(self, action)

    def advance(self, action: Any) -> Outcome:
        time, decoded = (self.position.time or 0) + 1, self.task.decode(action)
        seen = self.task.checked(lambda: self._kept(self.live.step(decoded)), time)
        self.position = self.position.then(action, self._position(seen))
        return Outcome(self.position, seen.reward, seen.discount, seen.truncated, seen.life_lost)

    def picture(self) -> np.ndarray:
        try:
            frame = self.live.picture()
        except Exception as error:
            raise UserError(f"{self.task.name} cannot be drawn: {cause_of(error)}") from error
        if not isinstance(frame, np.ndarray):
            raise UserError(f"{self.task.name} cannot be drawn: it has no rgb_array render mode")
        return frame

    def text(self) -> str:
        return self.live.text()

    def close(self) -> None:
        self.live.close()
