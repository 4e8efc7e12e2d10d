"""Do copies of an environment do what it does? Each real step of a planner's episode tells."""

import zlib
from typing import Any

import numpy as np

from muzero.core.errors import UserError
from muzero.core.types import Outcome, Position
from muzero.envs.host.contract import HostEpisode
from muzero.envs.host.copying import Copier, leaving_no_trace


def look(position: Position) -> bytes:
    return np.asarray(position.observation).tobytes() + np.asarray(position.legal).tobytes()


def result(outcome: Outcome) -> tuple[Any, ...]:
    # What is shown after the end is never used.
    return outcome.over or look(outcome.position), outcome.reward, outcome.discount


def diverges(name: str, time: int) -> UserError:
    return UserError(
        f"{name} cannot be copied: after the same move with the same random numbers, a copy and "
        f"the original differ, at step {time:,} of an episode. Some of its state or its generator "
        "lies outside the object. Keep both in attributes, give it a __deepcopy__, or learn a model"
    )


def met_chance(name: str, time: int) -> UserError:
    return UserError(
        f"{name} has chance at step {time:,} of an episode, and this planner took its steps for "
        "certain. Give its class deterministic = False, and use a planner for chance, such as uct"
    )


def on_a_copy(episode: HostEpisode, action: Any, seed: int) -> tuple[Any, ...]:
    """The result of a move, if `seed` decided all its random numbers."""
    with leaving_no_trace(episode.live, seed):
        twin = episode.fork(Copier(episode.task.name, episode.live, seed).first)
        return result(twin.advance(action))


def compared_step(episode: HostEpisode, action: Any, copies: int = 1) -> tuple[Outcome, bool]:
    """Make a real move, as copies have just made it. Also whether it drew a random number."""
    expected = set()
    for _ in range(copies):
        with leaving_no_trace(episode.live):
            copier = Copier(episode.task.name, episode.live)
            expected.add(result(episode.fork(copier.first).advance(action)))
            has_drawn = copier.has_drawn()
    outcome = episode.advance(action)
    if expected != {result(outcome)}:
        raise diverges(episode.task.name, episode.position.time or 0)
    return outcome, has_drawn


def faithful_step(episode: HostEpisode, action: Any) -> Outcome:
    return compared_step(episode, action)[0]


def certain_step(episode: HostEpisode, action: Any) -> Outcome:
    """For a planner that knows no chance: other random numbers must give the same result too."""
    position = episode.position
    other = on_a_copy(episode, action, zlib.crc32(look(position), position.time or 0))
    if result(outcome := faithful_step(episode, action)) != other:
        raise met_chance(episode.task.name, episode.position.time or 0)
    return outcome
