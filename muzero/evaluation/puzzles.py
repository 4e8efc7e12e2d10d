"""The share of puzzles that a planner solves, and by how much its solutions are too long."""

from contextlib import suppress
from typing import Any

import jax
import numpy as np

from muzero.core.progress import progress_bar
from muzero.core.types import Episode, Task
from muzero.envs.builtin.puzzles.puzzle import Puzzle, TooLarge
from muzero.envs.jax_task import JaxTask
from muzero.evaluation.episodes import Player, derived_seed


def held_out(task: Task) -> Task:
    """A puzzle's task, on the starts that it keeps out of training."""
    env = task.simulator
    if not isinstance(env, Puzzle) or env.held_out() is env:
        return task
    return JaxTask(task.name, env.held_out())


def _solves(episode: Episode, player: Player, seed: int) -> bool:
    position, seen = episode.position, set()
    player.prepare(position, derived_seed(seed, 1))
    # A predictable planner that is back where it has been will go in circles to the time limit.
    while (look := np.asarray(position.observation).tobytes()) not in seen:
        seen |= {look} if player.planner.is_predictable else set()
        outcome = episode.step(player.plan(position).action)
        if outcome.over:
            return outcome.reward > 0
        position = outcome.position
    return False


def solve_puzzles(player: Player, episodes: int | None, seed: int) -> dict[str, Any]:
    """A start from a fixed list is played at most once, since a repeat is no new trial."""
    task, solved, excess = player.planner.task, 0, []
    env = task.simulator
    assert isinstance(task, JaxTask) and isinstance(env, Puzzle)
    episodes = min(episodes or env.episodes_to_grade, len(env.listed) or 2**31)
    order, episode = np.random.default_rng(seed).permutation(len(env.listed)), task.open()
    with progress_bar(player.name, episodes) as bar:
        for number in range(episodes):
            start, before = derived_seed(seed, number), player.moves
            first = (
                episode.start_from(env.listed[order[number]])
                if env.listed
                else episode.reset(start)
            )
            if _solves(episode, player, start):
                solved += 1
                with suppress(TooLarge):
                    excess.append(player.moves - before - env.shortest(jax.device_get(first.state)))
            bar(number + 1, f"solved {solved}")
    from scipy.stats import binomtest  # It takes half a second, which other jobs need not pay.

    interval = binomtest(solved, episodes).proportion_ci(method="wilson")
    return {
        "episodes": episodes,
        "true_state": player.planner.sees_state,
        "solved": solved / episodes,
        "solved_interval": [float(interval.low), float(interval.high)],
        "excess_moves": float(np.mean(excess)) if excess else None,
        "excess_over": len(excess),
        **player.costs(),
    }
