"""Tests of a game-playing agent in the course of training. They only feed its curves."""

import functools

import numpy as np

from muzero.core.errors import UserError
from muzero.core.settings import SettingError
from muzero.core.types import Task, offers
from muzero.evaluation.episodes import Player, play_episodes, usual_opening
from muzero.evaluation.grading import Judge, grade_cases
from muzero.evaluation.positions import Case
from muzero.networks.network import Weights
from muzero.planners.agent import Agent
from muzero.planners.policy import Policy
from muzero.runs.config import MonitorSettings
from muzero.runs.planner_names import make_planner

# Small games are graded whole. Counting the positions of a large one would only waste time.
_MOST_ACTIONS_TO_COUNT = 9


class Monitor:
    def __init__(self, settings: MonitorSettings, task: Task, policy: Policy) -> None:
        self.settings, self.task, self.policy = settings, task, policy
        self.times = settings.times if task.num_players == 2 else 0
        if self.times:
            try:
                self.opponent = Player(settings.opponent, make_planner(settings.opponent, task))
            except UserError as error:
                raise SettingError("monitor.opponent", f"monitor.opponent: {error}") from None

    def is_due(self, iteration: int, iterations: int) -> bool:
        return iteration * self.times // iterations > (iteration - 1) * self.times // iterations

    @functools.cached_property
    def _solved(self) -> tuple[Judge, list[Case]]:
        judge, count = Judge(self.task), self.settings.positions
        small = self.task.num_actions <= _MOST_ACTIONS_TO_COUNT
        # Without a transposition table few positions would be solved, and slowly.
        sampled = count * offers(judge.task.env, "key")
        return judge, (small and judge.all_cases(count)) or judge.sampled_cases(sampled)

    def test(self, weights: Weights) -> dict[str, float]:
        """The share of the points taken from the opponent, and the share of mistakes."""
        agent, found, env = Agent(self.task, self.policy, weights), {}, self.task.simulator
        if self.settings.games:
            player = Player("test", agent)
            play_episodes(player, self.opponent, self.settings.games, 0, usual_opening(self.task))
            found["score"] = float(np.mean(np.sign(player.returns) + 1) / 2)
        if (
            self.settings.positions
            and env
            and env.deterministic
            and env.num_actions
            and self._solved[1]
        ):
            judge, cases = self._solved
            found["mistake_rate"] = len(grade_cases(agent, judge, cases, 0)[1]) / len(cases)
        return found
