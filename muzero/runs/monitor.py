"""Evaluations in the course of training: the first callback. They only feed the curves."""

import functools
import math
import time

import numpy as np

from muzero.config.schema import MonitorSettings
from muzero.core.env import offers
from muzero.core.errors import SettingError, about
from muzero.core.turns import seats
from muzero.envs.datasets import PREFIX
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
    def __init__(self, settings: MonitorSettings, trainer: Trainer) -> None:
        self.trainer, self.task, self.times = trainer, trainer.task, settings.times
        self.folder: RunFolder | None = None  # that gets the snapshots
        self.best = -math.inf  # of the evaluations so far
        self.snapshots = bool(self.times and settings.snapshots)
        env, is_game = self.task.simulator, self.times and self.task.num_players > 1
        self.episodes = self.times and not is_game and settings.episodes
        self.games = is_game and settings.games
        is_solvable = is_game and env and env.deterministic and env.num_actions and not seats(env)
        self.positions = settings.positions if is_solvable else 0
        if self.times and self.task.name.startswith(PREFIX):
            raise SettingError("monitor.times", "monitor.times needs an env to evaluate in")
        if self.games:
            name = settings.opponent
            with about("monitor.opponent"):
                self.opponent = make_player(name, self.task)

    def is_due(self, env_steps: int) -> bool:
        times, iterations = self.times, self.trainer.iterations
        done = env_steps // self.trainer.steps_per_iteration
        return done * times // iterations > (done - 1) * times // iterations

    def __call__(self, row: Metrics) -> dict[str, float]:
        if not self.is_due(row["env_steps"]):
            return {}
        started, agent = time.monotonic(), row.agent
        if self.snapshots and self.folder:
            arrays.save(self.folder.snapshot(row["env_steps"]), agent.weights)
        found = self.measure(agent)
        score = found.get("eval_return", found.get("score"))
        if score is not None and score >= self.best and self.folder:
            self.best = score
            arrays.save(self.folder.best, agent.weights)
        return found | {"eval_seconds": round(time.monotonic() - started, 3)}

    def measure(self, agent: Agent) -> dict[str, float]:
        if self.task.num_players > 1:
            return self._against_opponent(agent) | self._against_solver(agent)
        return {"eval_return": float(self.trainer.evaluate(agent.weights, self.episodes).mean())}

    @functools.cached_property
    def _solved(self) -> tuple[Judge, list[Case]]:
        judge, count = Judge(self.task), self.positions
        small = self.task.num_actions <= _MOST_ACTIONS_TO_COUNT
        # Without a transposition table few positions would be solved, and slowly.
        sampled = count * offers(judge.task.env, "key")
        return judge, (small and judge.all_cases(count)) or judge.sampled_cases(sampled)

    def _against_opponent(self, agent: Agent) -> dict[str, float]:
        if not self.games:
            return {}
        player = Player("evaluation", agent)
        play_episodes(player, self.opponent, self.games, 0, usual_opening(self.task))
        return {"score": float(np.mean(np.sign(player.margins) + 1) / 2)}

    def _against_solver(self, agent: Agent) -> dict[str, float]:
        if not self.positions:
            return {}
        judge, cases = self._solved
        if not cases:
            return {}
        return {"mistake_rate": len(grade_cases(agent, judge, cases, 0)[1]) / len(cases)}
