"""The simulator with no network. There are no weights, and no prior."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.env import Env, offers
from muzero.core.types import Identity, Leaf, Position, SearchModel
from muzero.dynamics.rollout import no_return, rollout_evaluator
from muzero.dynamics.simulator import simulator_identity, simulator_model
from muzero.envs.host.cloned import Playouts
from muzero.envs.host.copied import CopiedEnv
from muzero.envs.wrappers import Timed, WithTimeLimit


@dataclass(frozen=True)
class HeuristicDynamics:
    """A leaf is worth the environment's `heuristic`, which is 0 unless it has one."""

    simulator: Env
    gamma: float
    network = None

    @property
    def identity(self) -> Identity:
        return simulator_identity(self.simulator)

    def leaf(self, weights: None, positions: Position) -> Leaf:
        value = no_return(self.simulator, len(positions.legal))
        return Leaf(positions.state, None, value, positions.legal)

    def model(self, weights: None) -> SearchModel:
        def evaluate(seeds: Array, states: Any, terminal: Array) -> tuple[None, Array]:
            values = jax.vmap(self.simulator.heuristic)(states)
            return None, jnp.where(terminal, 0, values).astype(float)

        return simulator_model(self.simulator, evaluate, self.gamma)


@dataclass(frozen=True)
class RolloutDynamics(HeuristicDynamics):
    """A leaf is worth the mean return of random play, which ends at the time limit."""

    rollouts: int
    horizon: int | None
    playouts: Playouts | None = None  # a quicker way to do the same

    @property
    def _env(self) -> Env:
        env = self.simulator
        ends_by_itself = offers(env, "playout") or isinstance(env, CopiedEnv)
        return env if ends_by_itself else WithTimeLimit(env)

    @property
    def identity(self) -> Identity:
        return simulator_identity(self._env)

    def leaf(self, weights: None, positions: Position) -> Leaf:
        if isinstance(self._env, WithTimeLimit):
            positions = positions._replace(state=Timed(positions.state, positions.time))
        elif self.playouts:
            positions = positions._replace(state=self.playouts.root(positions.state))
        return super().leaf(weights, positions)

    def model(self, weights: None) -> SearchModel:
        if self.playouts:
            return self.playouts.model
        evaluate = rollout_evaluator(self._env, self.rollouts, self.horizon, self.gamma)
        return simulator_model(self._env, evaluate, self.gamma)
