"""Mistakes against exact play. Without chance, a mistake worsens the win, draw or loss."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from muzero.core.env import count_outcomes
from muzero.core.errors import UserError
from muzero.core.progress import progress_bar
from muzero.core.types import Position, Task
from muzero.envs.host.cloned import ClonedEnv
from muzero.envs.jax_task import JaxTask
from muzero.envs.simulators import require_zero_sum
from muzero.evaluation.chance_judge import ChanceJudge
from muzero.evaluation.episodes import derived_seed
from muzero.evaluation.positions import Case, Notation
from muzero.planners.alphabeta import AlphaBeta, AlphaBetaSettings
from muzero.planners.base import Planner, RandomPlanner
from muzero.search.exact.expectimax import identity_of

MOST_POSITIONS = 10_000
_SAMPLE_NODES = 50_000  # for each move of a sampled position
_BATCH = 128


class Judge:
    """Exact values of a game's positions, solved as they are asked for."""

    def __init__(self, task: Task) -> None:
        if not (isinstance(task, JaxTask) and task.num_players == 2 and task.env.deterministic):
            raise UserError(
                f"grading needs the simulator of a two-player game without chance, or one that "
                f"lists its outcomes, and {task.name} is neither"
            )
        self.task, self.solver = (
            task,
            AlphaBeta(task, AlphaBetaSettings(table_bits=22, oracle=True)),
        )
        self.notation = Notation(task)
        self.known: dict[tuple[bytes, Any], float | None] = {}

    def _identity(self, position: Position) -> bytes:
        env = self.task.env
        # Such a state holds its moves, so equal positions differ.
        state = identity_of(env, position.state) if isinstance(env, ClonedEnv) else position.state
        return b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(state))

    def after(self, position: Position, action: int) -> tuple[Position, float, float]:
        """The position reached, the reward and the discount."""
        reached, reward, discount = self.task.compiled_step(
            position.state, np.int32(action), np.uint32(0), np.int32(0)
        )
        return (
            position.then(action, jax.tree.map(np.asarray, reached)),
            float(reward),
            float(discount),
        )

    def value(self, position: Position, most_nodes: float = math.inf) -> float:
        """NaN if solving takes more than `most_nodes`."""
        if self.known.get(key := (self._identity(position), position.time)) is None:
            self.known[key] = self.solver.outcome(position, most_nodes)
        return math.nan if (value := self.known[key]) is None else value

    def move_value(self, position: Position, action: int, most_nodes: float = math.inf) -> float:
        reached, reward, discount = self.after(position, action)
        goes_on = discount and (reached.time or 0) < self.task.max_steps
        return reward + (discount * self.value(reached, most_nodes) if goes_on else 0)

    def value_lost(self, case: Case, action: int) -> float:
        """With a win as 1 and a loss as −1."""
        if case.scores is not None:
            return float(np.sign(np.nanmax(case.scores)) - np.sign(case.scores[action]))
        best = np.sign(self.value(case.position) if case.score is None else case.score)
        if best < 0:
            return 0.0
        return float(max(best - np.sign(self.move_value(case.position, action)), 0))

    def all_cases(self, limit: int) -> list[Case] | None:
        """Every unfinished position, or None if there are more than `limit`."""
        start = self.task.open().reset(0)
        found: list[tuple[list[int], Position]] = [([], start)]
        seen = {self._identity(start)}
        for moves, position in found:
            for action in np.flatnonzero(position.legal).tolist():
                reached, _, discount = self.after(position, action)
                if discount and (key := self._identity(reached)) not in seen:
                    seen.add(key)
                    found.append(([*moves, action], reached))
            if len(found) > limit:
                return None
        return [Case(self.notation.write(moves), position) for moves, position in found]

    def sampled_cases(self, count: int) -> list[Case]:
        """Up to `count` positions of random play that are quick to solve and allow a mistake."""
        cases: list[Case] = []
        for game in range(10 * count):
            line = list(self._random_game(derived_seed(game)))
            case = line[len(line) // 2 + game % (len(line) - len(line) // 2)]
            scores = np.full(self.task.num_actions, np.nan)
            for action in np.flatnonzero(case.position.legal).tolist():
                scores[action] = self.move_value(case.position, action, _SAMPLE_NODES)
                if np.isnan(scores[action]):
                    break
            else:
                if np.sign(np.nanmin(scores)) < np.sign(np.nanmax(scores)):
                    cases.append(case._replace(scores=scores))
            if len(cases) == count:
                break
        return cases

    def _random_game(self, seed: int) -> Iterator[Case]:
        chooser, episode = RandomPlanner(self.task), self.task.open()
        chooser.reset(seed)
        position, over = episode.reset(seed), False
        moves: list[int] = []
        while not over:
            yield Case(self.notation.write(moves), position)
            moves.append(chooser.plan(position).action)
            outcome = episode.step(moves[-1])
            position, over = outcome.position, outcome.over

    def worst_results(self, cases: Sequence[Case], actions: Sequence[int]) -> list[float]:
        """From each seat, the result of the given moves against the opponent's best replies.

        `cases` are those of `all_cases`.
        """
        numbers = {self._identity(case.position): i for i, case in enumerate(cases)}
        shape = len(cases), self.task.num_actions
        rewards, discounts, reached = np.full(shape, -np.inf), np.zeros(shape), np.zeros(shape, int)
        for i, case in enumerate(cases):
            for move in np.flatnonzero(case.position.legal).tolist():
                after, rewards[i, move], discounts[i, move] = self.after(case.position, move)
                reached[i, move] = numbers[self._identity(after)] if discounts[i, move] else 0
        # For the player to move: the planner, and its opponent. Positions may repeat, so each
        # sweep adds one move, up to the step limit.
        values = np.zeros((2, len(cases)))
        for _ in range(self.task.max_steps):
            onward = np.where(discounts > 0, values[:, reached], values[::-1][:, reached])
            own, other = rewards + discounts * onward
            before, values = values, np.stack([own[np.arange(len(cases)), actions], other.max(1)])
            if (before == values).all():
                break
        return [float(values[0, 0]) + 0, 0 - float(values[1, 0])]


def make_judge(task: Task) -> Judge | ChanceJudge:
    require_zero_sum(task, "counting mistakes")
    return ChanceJudge(task) if task.simulator and count_outcomes(task.simulator) else Judge(task)


def every_case(judge: Judge | ChanceJudge) -> list[Case]:
    if (cases := judge.all_cases(MOST_POSITIONS)) is None:
        raise UserError(
            f"{judge.task.name} has over {MOST_POSITIONS:,} positions, too many to grade them all. "
            "Give a file of positions with --positions"
        )
    return cases


def grade_cases(
    planner: Planner, judge: Judge | ChanceJudge, cases: Sequence[Case], seed: int
) -> tuple[list[int], list[dict[str, Any]]]:
    """The planner's move in each case, and those of them that are mistakes."""
    actions: list[int] = []
    mistakes = []
    with progress_bar("grade", len(cases)) as bar:
        for first in range(0, len(cases), _BATCH):
            batch = cases[first : first + _BATCH]
            choices = planner.choose([case.position for case in batch], derived_seed(seed, first))
            for case, action in zip(batch, choices, strict=True):
                actions.append(action)
                if lost := judge.value_lost(case, action):
                    played = judge.task.action_name(action)
                    mistakes.append({"moves": case.moves, "played": played, "value_lost": lost})
                bar(len(actions), f"{len(mistakes)} mistakes")
    return actions, mistakes
