"""The share of puzzles that a planner solves, and by how much its solutions are too long."""

from contextlib import closing
from typing import Any

import jax
import numpy as np
from scipy.stats import binomtest

from muzero.core.progress import progress_bar
from muzero.core.types import Episode, Task
from muzero.envs.builtin.puzzles.puzzle import Puzzle
from muzero.envs.jax_task import JaxTask
from muzero.evaluation.episodes import Player, derived_seed


def held_out(task: Task) -> Task:
    """A puzzle's task, on the starts that it keeps out of training."""
    env = task.simulator
    if not isinstance(env, Puzzle) or env.held_out() is env:
        return task
    return JaxTask(task.name, env.held_out())


def _solves(episode: Episode, player: Player, seed: int) -> bool:
    position, seen = episode.reset(seed), set()
    player.prepare(position, derived_seed(seed, 1))
    # A predictable planner that is back where it has been will go in circles to the time limit.
    while (look := np.asarray(position.observation).tobytes()) not in seen:
        seen |= {look} if player.planner.is_predictable else set()
        outcome = episode.step(player.plan(position).action)
        if outcome.over:
            return outcome.reward > 0
        position = outcome.position
    return False


def solve_puzzles(player: Player, episodes: int, seed: int) -> dict[str, Any]:
    task, excess = player.planner.task, []
    env = task.simulator
    assert isinstance(env, Puzzle)
    with closing(task.open()) as episode, progress_bar(player.name, episodes) as bar:
        for number in range(episodes):
            start = derived_seed(seed, number)
            # First, so that a puzzle too large to grade is refused at once.
            shortest = env.shortest(jax.device_get(episode.reset(start).state))
            before = player.moves
            if _solves(episode, player, start):
                excess.append(player.moves - before - shortest)
            bar.update(number + 1, f"solved {len(excess)}")
    interval = binomtest(len(excess), episodes).proportion_ci(method="wilson")
    return {
        "solved": len(excess) / episodes,
        "solved_interval": [float(interval.low), float(interval.high)],
        "excess_moves": float(np.mean(excess)) if excess else None,
        **player.costs(),
    }
