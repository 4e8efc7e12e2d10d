"""Planners playing: alone, in a match, and in a round robin."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from muzero.core.errors import UserError
from muzero.core.progress import progress_bar
from muzero.core.turns import for_seat, next_seat
from muzero.core.types import Episode, Outcome, Position, Task
from muzero.planners.base import Decision, Planner, RandomPlanner

Turn = tuple[Position, Any, Outcome]  # with the action taken

# Random first moves, without which two deterministic players would repeat one game.
GAME_OPENING = 2


def usual_opening(task: Task) -> int:
    """No opening for one player, or in a game that it might use up."""
    return GAME_OPENING * (task.num_players == 2 and task.max_steps > 4 * GAME_OPENING)


@dataclass
class Player:
    """A planner, with what it has earned and spent."""

    name: str
    planner: Planner
    returns: list[float] = field(default_factory=list)
    seconds: float = 0.0
    moves: int = 0
    nodes: int = 0
    compiled: bool = False

    def prepare(self, position: Position, seed: int) -> None:
        if not self.compiled:
            self.planner.compile(position)
            self.compiled = True
        self.planner.reset(seed)

    def plan(self, position: Position) -> Decision:
        started = time.perf_counter()
        decision = self.planner.plan(position)
        self.seconds += time.perf_counter() - started
        self.moves += 1
        self.nodes += decision.nodes
        return decision

    def costs(self) -> dict[str, float]:
        moves = max(self.moves, 1)
        return {"nodes_per_move": self.nodes / moves, "ms_per_move": 1000 * self.seconds / moves}

    def record(self) -> dict[str, int]:
        signs = np.sign(self.returns)
        return {
            name: int((signs == sign).sum())
            for name, sign in (("wins", 1), ("draws", 0), ("losses", -1))
        }


def derived_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0] >> 1)


def random_opening(
    episode: Episode, chooser: RandomPlanner, seed: int, moves: int
) -> tuple[Position, int]:
    """Start an episode with random moves. Gives the position, and 1 if the turn has passed."""
    chooser.reset(seed)
    for _ in range(100):
        position, seat = episode.reset(seed), 0
        for _ in range(moves):
            outcome = episode.step(chooser.plan(position).action)
            position, seat = outcome.position, next_seat(seat, outcome.discount)
            if outcome.over:
                break
        else:
            return position, seat
    raise UserError(f"an opening of {moves} random moves always ends the episode. Shorten it")


def play_episode(
    episode: Episode,
    seats: Sequence[Player],
    seed: int,
    opening: int = 0,
    watch: Callable[[Episode], Any] = lambda _: None,
    turns: list[Turn] | None = None,
) -> float:
    """Play to the end, add each player's return to its list, and give the first seat's."""
    task = seats[0].planner.task
    position, seat = random_opening(episode, RandomPlanner(task), seed, opening)
    for number, player in enumerate(seats):
        player.prepare(position, derived_seed(seed, number + 1))
    total = 0.0
    watch(episode)
    while True:
        outcome = episode.step(action := seats[seat].plan(position).action)
        watch(episode)
        if turns is not None:
            turns.append((position, action, outcome))
        if not math.isfinite(outcome.reward):
            raise UserError(f"{task.name} returned a NaN or infinite reward")
        total += for_seat(outcome.reward, seat)
        if outcome.over:
            break
        position, seat = outcome.position, next_seat(seat, outcome.discount)
    for seat, player in enumerate(seats):
        player.returns.append(for_seat(total, 0, seat))
    return total


def play_episodes(
    player: Player,
    opponent: Player | None,
    episodes: int,
    seed: int,
    opening: int = 0,
    seat: str = "both",
    frames: list[np.ndarray] | None = None,
    shown: bool = True,
) -> None:
    """With `seat="both"` each opening is played from both sides.

    `frames` gets the first episode. `shown` is for the progress bar.
    """
    with (
        closing(player.planner.task.open(pictures=frames is not None)) as episode,
        progress_bar(player.name, episodes, shown) as bar,
    ):
        total = 0.0
        for i in range(episodes):
            seats, start = [player], i
            if opponent:
                second = i % 2 if seat == "both" else seat == "second"
                seats = [opponent, player] if second else [player, opponent]
                start = i // 2 if seat == "both" else i

            def watch(episode: Episode, filming: bool = i == 0) -> None:
                if frames is not None and filming:
                    frames.append(episode.picture())

            play_episode(episode, seats, derived_seed(seed, start), opening, watch)
            total += player.returns[-1]
            bar(i + 1, f"mean return {total / (i + 1):.3g}")


def round_robin(
    players: Sequence[Player],
    games: int,
    seed: int,
    opening: int,
    tell: Callable[[str], None] = lambda _: None,
) -> np.ndarray:
    """[openings, P, P] The points that each player took off each, from both seats of every opening.

    A pair's games do not depend on who else takes part.
    """
    points = np.zeros((-(-games // 2), len(players), len(players)))
    pairs = list(itertools.combinations(range(len(players)), 2))
    with progress_bar("matches", len(pairs)) as bar:
        for done, (a, b) in enumerate(pairs):
            bar(done)
            play_episodes(players[a], players[b], 2 * len(points), seed, opening)
            signs = np.sign(players[a].returns[-2 * len(points) :])
            points[:, a, b] = (signs + 1).reshape(-1, 2).sum(1) / 2
            points[:, b, a] = 2 - points[:, a, b]
            score = f"{points[:, a, b].sum():g} to {points[:, b, a].sum():g}"
            tell(f"{players[a].name} against {players[b].name}: {score}")
    return points
