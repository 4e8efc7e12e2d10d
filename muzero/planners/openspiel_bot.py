"""OpenSpiel's own MCTS, in C++, as an opponent that owes nothing to this project's search."""

import numpy as np
from pydantic import Field

from muzero.core.errors import UserError, require_extra
from muzero.core.settings import Settings
from muzero.core.types import Position, Task
from muzero.envs.adapters.openspiel import OpenSpielEnv
from muzero.envs.host.cloned import ClonedEnv
from muzero.planners.base import Decision, Planner

_MOST_MEGABYTES = 1000


class MctsBotSettings(Settings):
    simulations: int = Field(default=1000, ge=2, le=50_000_000)
    """Simulations per move."""
    c: float = Field(default=2.0, ge=0)
    """The exploration constant."""
    rollouts: int = Field(default=1, ge=1, le=100_000)
    """Rollouts averaged at each leaf."""
    solver: bool = True
    """Carry proved results up the tree."""


class MctsBot(Planner):
    def __init__(self, task: Task, settings: MctsBotSettings) -> None:
        super().__init__(task)
        if not isinstance(task.simulator, ClonedEnv):
            raise UserError(f"mctsbot plays OpenSpiel's games, as openspiel:NAME, not {task.name}")
        live = task.simulator.make()
        if isinstance(live, OpenSpielEnv) and live.game.get_type().reward_model.name != "TERMINAL":
            raise UserError(
                f"mctsbot needs a game that pays only at its end, unlike {task.name}. Use uct"
            )
        self.env, self.settings = task.simulator, settings

    def plan(self, position: Position) -> Decision:
        pyspiel, s = require_extra("pyspiel", "openspiel"), self.settings
        live = self.env.live(position.state.record)
        assert isinstance(live, OpenSpielEnv)
        seeds = np.random.default_rng(self.next_key()).integers(2**31, size=2).tolist()
        evaluator = pyspiel.RandomRolloutEvaluator(s.rollouts, seeds[0])
        bot = pyspiel.MCTSBot(
            live.game, evaluator, s.c, s.simulations, _MOST_MEGABYTES, s.solver, seeds[1], False
        )
        return Decision(bot.step(live.state), None, s.simulations, {}, {})
