"""What a network's search plans in: its own learned model, or the simulator."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.chance import ChanceModel, wide_hash
from muzero.core.env import Env
from muzero.core.types import Edge, Identity, Leaf, Position, SearchModel
from muzero.dynamics.rollout import policy_rollout
from muzero.dynamics.simulator import simulator_identity, simulator_model
from muzero.networks.model import Model
from muzero.networks.network import Network, State, Weights
from muzero.networks.transitions import SURE


class Dynamics(Protocol):
    """What search steps through. With no network, the weights are None."""

    @property
    def network(self) -> Any: ...

    @property
    def simulator(self) -> Env | None:
        """The environment whose state a position must hold, if any."""

    @property
    def identity(self) -> Identity | None:
        """How states are compared, if they can be."""

    def leaf(self, weights: Any, positions: Position) -> Leaf:
        """What is known of real positions."""

    def model(self, weights: Any) -> SearchModel: ...


@dataclass(frozen=True)
class LearnedDynamics:
    network: Network
    discount: float  # γ, negative for two players
    prior_temperature: float = 1.0
    simulator: None = None

    @property
    def identity(self) -> Identity | None:
        model = self.network.model
        if type(model).key is Model.key:
            return None
        return lambda state: jax.vmap(wide_hash)((model.key(state.latent), state.transposed))

    def _evaluate(self, weights: Weights, state: State) -> tuple[Array, Array]:
        outputs, value = self.network.policy_and_value(weights, state)
        return self.network.distribution.tempered(outputs, self.prior_temperature), value

    def leaf(self, weights: Weights, positions: Position) -> Leaf:
        state = self.network.represent(weights, positions.observation)
        return Leaf(state, *self._evaluate(weights, state), positions.legal)

    def model(self, weights: Weights) -> SearchModel:
        network, weights = self.network, self.network.prepare(weights)

        def step(key: Array, state: State, action: Array, *draws: Array) -> tuple[Edge, Leaf]:
            assert network.transition is not None
            state, reward = network.state_and_reward(weights, state, action, *draws)
            outputs, value = self._evaluate(weights, state)
            # Unless it has learned otherwise, no episode ends and every move is legal.
            edge = Edge(
                reward, jnp.full(len(reward), self.discount, float), jnp.zeros(len(reward), bool)
            )
            legal = jnp.ones(outputs.shape, bool)
            if network.learns_legality:
                logits = network.legality(weights, state)
                # The likeliest action always stays, so that search has one.
                least = jnp.minimum(math.log((1 - SURE) / SURE), logits.max(-1, keepdims=True))
                legal = logits >= least
            edge = network.transition.edge(edge, state, network.support_of(weights))
            return edge, Leaf(state, outputs, value, legal)

        chance = network.chance
        return ChanceModel(step, chance.codes, estimates=True) if chance else step


@dataclass(frozen=True)
class SimulatedDynamics:
    """A leaf is worth (1 − λ) · the network's value + λ · a rollout by its policy."""

    network: Network
    simulator: Env
    gamma: float
    prior_temperature: float = 1.0
    rollout_weight: float = 0.0
    clips: bool = False  # rewards to their signs, as the values were learned

    @property
    def identity(self) -> Identity:
        return simulator_identity(self.simulator)

    def _evaluate(self, weights: Weights, observation: Array) -> tuple[Array, Array]:
        outputs, value = self.network(weights, observation)
        return self.network.distribution.tempered(outputs, self.prior_temperature), value

    def leaf(self, weights: Weights, positions: Position) -> Leaf:
        evaluation = self._evaluate(weights, positions.observation)
        return Leaf(positions.state, *evaluation, positions.legal)

    def model(self, weights: Weights) -> SearchModel:
        env, mix = self.simulator, self.rollout_weight

        def observe(states: Any) -> Array:
            return jax.vmap(env.observe)(states).astype(jnp.float32)

        def logits(states: Any) -> Array:
            return self.network(weights, observe(states))[0]

        def evaluate(seeds: Array, states: Any, terminal: Array) -> tuple[Array, Array]:
            outputs, value = self._evaluate(weights, observe(states))
            if mix:
                outcome = policy_rollout(env, logits, seeds, states, terminal, self.gamma)
                value = (1 - mix) * value + mix * outcome
            return outputs, value

        true = simulator_model(env, evaluate, self.gamma, self.clips)
        if weights.bonus is None:
            return true
        plain: Any = true.step if isinstance(true, ChanceModel) else true

        def step(key: Array, states: Any, actions: Array, *draws: Array) -> tuple[Edge, Leaf]:
            # The values hold the bonus, so a search without it would shun every deep novel path.
            edge, leaf = plain(key, states, actions, *draws)
            return edge._replace(reward=edge.reward + weights.bonus(observe(states), actions)), leaf

        return true._replace(step=step) if isinstance(true, ChanceModel) else step
