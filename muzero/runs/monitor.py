"""Evaluations in the course of training: the first callback. They only feed the curves."""

import functools
import time

import numpy as np

from muzero.config.schema import MonitorSettings
from muzero.core.errors import UserError
from muzero.core.settings import SettingError
from muzero.core.types import offers
from muzero.evaluation.episodes import Player, play_episodes, usual_opening
from muzero.evaluation.grading import Judge, grade_cases
from muzero.evaluation.positions import Case
from muzero.planners.agent import Agent
from muzero.runs.callbacks import Metrics
from muzero.runs.planner_names import make_player
from muzero.runs.storage import arrays
from muzero.runs.storage.folder import RunFolder
from muzero.training.trainer import Trainer

# Small games are graded whole. Counting the positions of a large one would only waste time.
_MOST_ACTIONS_TO_COUNT = 9


class Monitor:
    def __init__(
        self, settings: MonitorSettings, trainer: Trainer, folder: RunFolder | None = None
    ) -> None:
        """`folder` gets the snapshots."""
        self.settings, self.trainer, self.task, self.folder = (
            settings,
            trainer,
            trainer.task,
            folder,
        )
        if settings.times and self.task.num_players == 2:
            try:
                self.opponent = make_player(settings.opponent, self.task)
            except UserError as error:
                raise SettingError("monitor.opponent", f"monitor.opponent: {error}") from None

    def is_due(self, env_steps: int) -> bool:
        times, iterations = self.settings.times, self.trainer.iterations
        done = env_steps // self.trainer.steps_per_iteration
        return done * times // iterations > (done - 1) * times // iterations

    def __call__(self, row: Metrics) -> dict[str, float]:
        if not self.is_due(row["env_steps"]):
            return {}
        started, agent = time.monotonic(), row.agent
        if self.settings.snapshots and self.folder:
            arrays.save(self.folder.snapshot(row["env_steps"]), agent.weights)
        if self.task.num_players == 2:
            found = self._against_opponent(agent) | self._against_solver(agent)
        else:
            returns = self.trainer.evaluate(agent.weights, self.settings.episodes)
            found = {"eval_return": float(returns.mean())}
        return found | {"eval_seconds": round(time.monotonic() - started, 3)}

    @functools.cached_property
    def _solved(self) -> tuple[Judge, list[Case]]:
        judge, count = Judge(self.task), self.settings.positions
        small = self.task.num_actions <= _MOST_ACTIONS_TO_COUNT
        # Without a transposition table few positions would be solved, and slowly.
        sampled = count * offers(judge.task.env, "key")
        return judge, (small and judge.all_cases(count)) or judge.sampled_cases(sampled)

    def _against_opponent(self, agent: Agent) -> dict[str, float]:
        if not self.settings.games:
            return {}
        player = Player("evaluation", agent)
        play_episodes(player, self.opponent, self.settings.games, 0, usual_opening(self.task))
        return {"score": float(np.mean(np.sign(player.returns) + 1) / 2)}

    def _against_solver(self, agent: Agent) -> dict[str, float]:
        env = self.task.simulator
        if not (self.settings.positions and env and env.deterministic and env.num_actions):
            return {}
        judge, cases = self._solved
        if not cases:
            return {}
        return {"mistake_rate": len(grade_cases(agent, judge, cases, 0)[1]) / len(cases)}
