"""Planners playing: alone, in a match, and in a round robin."""

import itertools
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from muzero.core.errors import UserError
from muzero.core.progress import progress_bar, say
from muzero.core.types import Episode, Outcome, Position, Task
from muzero.planners.base import Decision, Planner, RandomPlanner, Resignation

Turn = tuple[Position, Any, Outcome]  # with the action taken

# Random first moves, without which two deterministic players would repeat one game.
GAME_OPENING = 2


def usual_opening(task: Task) -> int:
    """None for one player, for players who draw their moves, or in a very short game."""
    may_repeat = task.num_players > 1 and not task.hidden_information
    return GAME_OPENING * (may_repeat and task.max_steps > 4 * GAME_OPENING)


@dataclass
class Player:
    """A planner, with what it has earned and spent."""

    name: str
    planner: Planner
    returns: list[float] = field(default_factory=list)
    margins: list[float] = field(default_factory=list)  # over the mean of the other seats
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
        signs = np.sign(self.margins)
        return {
            name: int((signs == sign).sum())
            for name, sign in (("wins", 1), ("draws", 0), ("losses", -1))
        }


def derived_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0] >> 1)


def random_opening(
    episode: Episode, chooser: RandomPlanner, seed: int, moves: int
) -> tuple[Position, int]:
    """Start an episode with random moves. Gives the position, and the seat to move."""
    chooser.reset(seed)
    for _ in range(100):
        seat = int((position := episode.reset(seed)).mover or 0)
        for _ in range(moves):
            outcome = episode.step(chooser.plan(position).action)
            position, seat = outcome.position, outcome.next_seat(seat)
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
) -> np.ndarray:
    """Play to the end, and give each seat's return. A player notes the mean over its seats."""
    task = seats[0].planner.task
    position, seat = random_opening(episode, RandomPlanner(task), seed, opening)
    for number, player in enumerate(seats):
        player.prepare(position, derived_seed(seed, number + 1))
    total = np.zeros(task.num_players)
    watch(episode)
    while True:
        try:
            action = seats[seat].plan(position).action
        except Resignation:
            total += np.where(np.arange(len(total)) == seat, -1, 1)
            break
        outcome = episode.step(action)
        watch(episode)
        if turns is not None:
            turns.append((position, action, outcome))
        if not np.isfinite(outcome.reward).all():
            raise UserError(f"{task.name} returned a NaN or infinite reward")
        total += outcome.rewards(seat, len(total))
        if outcome.over:
            break
        position, seat = outcome.position, outcome.next_seat(seat)
    for player in {id(player): player for player in seats}.values():
        own = np.array([x is player for x in seats])
        player.returns.append(float(total[own].mean()))
        if not own.all():
            player.margins.append(player.returns[-1] - float(total[~own].mean()))
    return total


def seating(player: Player, opponent: Player | None, seat: int) -> list[Player]:
    places = range(player.planner.task.num_players)
    return [opponent if opponent and place != seat else player for place in places]


def play_episodes(
    player: Player,
    opponent: Player | None,
    episodes: int,
    seed: int,
    opening: int = 0,
    seat: str = "both",
    frames: list[np.ndarray] | None = None,
    shown: bool = True,
    keep: Callable[[Sequence[Player], list[Turn], np.ndarray], None] | None = None,
) -> None:
    """With `seat="both"` each opening is played from every seat. The opponent has the others.

    `frames` gets the first episode. `shown` is for the progress bar. `keep` gets each finished
    episode: its seats, turns and returns.
    """
    with (
        closing(player.planner.task.open(pictures=frames is not None)) as episode,
        progress_bar(player.name, episodes, shown) as bar,
    ):
        total, players = 0.0, player.planner.task.num_players
        for i in range(episodes):
            start, own = divmod(i, players) if seat == "both" else (i, seat == "second")
            seats = seating(player, opponent, own)

            def watch(episode: Episode, filming: bool = i == 0) -> None:
                if frames is not None and filming:
                    frames.append(episode.picture())

            turns: Any = [] if keep else None
            try:
                found = play_episode(
                    episode, seats, derived_seed(seed, start), opening, watch, turns
                )
            except UserError:
                if i and opponent:
                    record = "-".join(map(str, player.record().values()))
                    say(f"Until then, {player.name} had won, drawn and lost {record}")
                raise
            if keep:
                keep(seats, turns, found)
            total += player.returns[-1]
            bar(i + 1, f"mean return {total / (i + 1):.3g}")


def round_robin(
    players: Sequence[Player],
    games: int,
    seed: int,
    opening: int,
    tell: Callable[[str], None] = lambda _: None,
) -> np.ndarray:
    """[openings, P, P] The points that each player took off each, out of 2 for an opening.

    Each plays it from every seat, with the other in the rest, and wins with more than their mean.
    A pair's games do not depend on who else takes part.
    """
    seats = players[0].planner.task.num_players
    # With two seats, one player's games from both are the other's too.
    sides = 1 + (seats > 2)
    points = np.zeros((-(-games // (sides * seats)), len(players), len(players)))
    pairs = list(itertools.combinations(range(len(players)), 2))
    with progress_bar("matches", len(pairs)) as bar:
        for done, (a, b) in enumerate(pairs):
            bar(done)
            for alone, rest in ((a, b), (b, a))[:sides]:
                play_episodes(players[alone], players[rest], seats * len(points), seed, opening)
                signs = np.sign(players[a].margins[-seats * len(points) :])
                points[:, a, b] += (signs + 1).reshape(-1, seats).mean(1) / sides
            points[:, b, a] = 2 - points[:, a, b]
            score = f"{points[:, a, b].sum():g} to {points[:, b, a].sum():g}"
            tell(f"{players[a].name} against {players[b].name}: {score}")
    return points
