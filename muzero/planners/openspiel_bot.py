"""OpenSpiel's own bots, in C++, as opponents that owe nothing to this project's search."""

from abc import abstractmethod
from typing import Any, cast

import numpy as np
from pydantic import Field

from muzero.core.errors import UserError, require_extra
from muzero.core.settings import Settings
from muzero.core.types import Position, Task
from muzero.envs.adapters.openspiel import OpenSpielEnv, game_of
from muzero.envs.host.cloned import ClonedEnv
from muzero.envs.simulators import require_worlds, to_plan_on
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
    oracle: bool = False
    """Plan even if that reads state which the observation hides."""


class IsmctsSettings(Settings):
    simulations: int = Field(default=1000, ge=2, le=50_000_000)
    """Simulations per move, each in a newly drawn world."""
    c: float = Field(default=1.0, ge=0)
    """The exploration constant, in half the range of the game's returns."""


class _Bot(Planner):
    def __init__(self, task: Task, settings: Any, name: str) -> None:
        super().__init__(task)
        self.game = game_of(task.simulator)
        if not isinstance(task.simulator, ClonedEnv):
            raise UserError(f"{name} plays OpenSpiel's games, as openspiel:NAME, not {task.name}")
        self.env, self.settings = task.simulator, settings
        if self.game.get_type().reward_model.name != "TERMINAL":
            raise UserError(
                f"{name} needs a game that pays only at its end, unlike {task.name}. Use uct"
            )

    @abstractmethod
    def bot(self, pyspiel: Any, *seeds: int) -> Any: ...

    def plan(self, position: Position) -> Decision:
        seeds = np.random.default_rng(self.next_key()).integers(2**31, size=2).tolist()
        live = cast(OpenSpielEnv, self.env.live(position.state.record))
        bot = self.bot(require_extra("pyspiel", "openspiel"), *seeds)
        return Decision(bot.step(live.state), None, self.settings.simulations, {}, {})


class MctsBot(_Bot):
    def __init__(self, task: Task, settings: MctsBotSettings) -> None:
        super().__init__(task, settings, "mctsbot")
        to_plan_on(task, settings.oracle)

    def bot(self, pyspiel: Any, *seeds: int) -> Any:
        s = self.settings
        evaluator = pyspiel.RandomRolloutEvaluator(s.rollouts, seeds[0])
        return pyspiel.MCTSBot(
            self.game, evaluator, s.c, s.simulations, _MOST_MEGABYTES, s.solver, seeds[1], False
        )


class Ismcts(_Bot):
    """Information-set MCTS (Cowling et al., 2012)."""

    sees_state = False

    def __init__(self, task: Task, settings: IsmctsSettings) -> None:
        super().__init__(task, settings, "ismcts")
        require_worlds(task)

    def bot(self, pyspiel: Any, *seeds: int) -> Any:
        s, game = self.settings, self.game
        return pyspiel.ISMCTSBot(
            seeds[0],
            pyspiel.RandomRolloutEvaluator(1, seeds[1]),
            s.c * (game.max_utility() - game.min_utility()) / 2,
            s.simulations,
            -1,  # no limit on the worlds
            pyspiel.ISMCTSFinalPolicyType.MAX_VISIT_COUNT,
            not game.get_type().provides_information_state_string,
            True,  # the legal moves may differ between worlds
        )
