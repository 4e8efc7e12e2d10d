"""A model with its inputs and heads, as pure functions of the weights on a batch of B."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.actions import Actions
from muzero.core.distributions import Distribution
from muzero.networks.heads import Heads, Prefix, ValuePrefix
from muzero.networks.inputs import Inputs
from muzero.networks.model import Model
from muzero.networks.moments import Moments
from muzero.networks.support import Support

# Among the parameters: those of loss terms, which only training needs.
AUXILIARY = "auxiliary"
RESERVED_NAMES = (AUXILIARY, "policy_head", "reward_head", "value_head", "summing")


class Weights(NamedTuple):
    """Everything that training changes in a network."""

    params: Any
    moments: Moments
    prepared: Any = None  # from `Network.prepare`, and never stored


class State(NamedTuple):
    latent: Any  # the model's own state
    transposed: Any = None  # [B] where the encoding turns the board for one player
    prefix: Prefix | None = None


# (module, its method's name, arguments) -> result
_Call = Callable[..., Any]


@dataclass(frozen=True)
class Network:
    model: Model
    inputs: Inputs
    distribution: Distribution
    support: Support
    has_dynamics: bool = True
    prefix: ValuePrefix | None = None

    def __hash__(self) -> int:
        # jit needs a hash, and a user's model may have a field with none, such as a list.
        return hash((type(self.model), self.inputs, self.support))

    @property
    def actions(self) -> Actions:
        return self.distribution.actions

    @property
    def _heads(self) -> Heads:
        return Heads(self.distribution.size, self.support.bins)

    def _represent(self, call: _Call, moments: Moments, observation: Array) -> State:
        seen, transposed = self.inputs.prepare(moments, observation)
        prefix = self.prefix.start(len(seen)) if self.prefix else None
        return State(call(self.model, "represent", seen), transposed, prefix)

    def _dynamics(self, call: _Call, state: State, action: Array) -> tuple[State, Array]:
        chosen = self.inputs.turn(self.actions.features(action), state.transposed)
        latent, features = call(self.model, "dynamics", state.latent, chosen)
        prefix = None
        if self.prefix:
            prefix, features = call(self.prefix, "__call__", state.prefix, features)
        transposed = jax.tree.map(jnp.logical_not, state.transposed)
        return State(latent, transposed, prefix), call(self._heads, "reward", features)

    def _predict(self, call: _Call, state: State) -> tuple[Array, Array]:
        raw, value = call(self._heads, "predict", call(self.model, "predict", state.latent))
        return self.inputs.turn(self.distribution.from_raw(raw), state.transposed), value

    def init(self, key: Array) -> Weights:
        """Runs every function that is in use, and gathers the parameters that each one makes."""
        params: dict[str, Any] = {}

        def call(module: nn.Module, method: str, *arguments: Any) -> Any:
            result, made = module.apply(
                {"params": params}, *arguments, method=method, rngs=key, mutable="params"
            )
            params.update(made["params"])
            return result

        moments = Moments.empty(self.inputs.shape)
        state = self._represent(call, moments, jnp.zeros((1, *self.inputs.shape)))
        if self.has_dynamics:
            self._dynamics(call, state, jnp.zeros((1, *self.actions.shape), self.actions.dtype))
        self._predict(call, state)
        call(self.model, "embedding", state.latent)
        return Weights(params, moments)

    def prepare(self, weights: Weights) -> Weights:
        """Work out once what depends on the weights alone. XLA would redo it in every simulation.

        That is whatever h puts in the Flax collection "prepared".
        """
        blank = self.inputs.blank(1)
        _, found = self.model.apply(
            {"params": weights.params}, blank, method="represent", mutable="prepared"
        )
        return weights._replace(prepared=found)

    def represent(self, weights: Weights, observation: Array) -> State:
        return self._represent(_applying(weights), weights.moments, observation)

    def dynamics(self, weights: Weights, state: State, action: Array) -> tuple[State, Array]:
        """(state, action) -> (next state, logits [B, bins] of the reward or the value prefix)"""
        return self._dynamics(_applying(weights), state, action)

    def predict(self, weights: Weights, state: State) -> tuple[Array, Array]:
        """state -> (policy outputs [B, P], value logits [B, bins])"""
        return self._predict(_applying(weights), state)

    def embedding(self, weights: Weights, state: State) -> Array:
        return _applying(weights)(self.model, "embedding", state.latent)

    def state_and_reward(
        self, weights: Weights, state: State, action: Array
    ) -> tuple[State, Array]:
        """`dynamics`, with the reward [B] as a number."""
        state, logits = self.dynamics(weights, state, action)
        total = self.support.decode(logits)
        if state.prefix is None:
            return state, total
        return state._replace(prefix=state.prefix._replace(total=total)), total - state.prefix.total

    def policy_and_value(self, weights: Weights, state: State) -> tuple[Array, Array]:
        """`predict`, with the value [B] as a number."""
        outputs, logits = self.predict(weights, state)
        return outputs, self.support.decode(logits)

    def __call__(self, weights: Weights, observation: Array) -> tuple[Array, Array]:
        """observation -> (policy outputs [B, P], value [B])"""
        return self.policy_and_value(weights, self.represent(weights, observation))


def _applying(weights: Weights) -> _Call:
    variables = {"params": weights.params, **(weights.prepared or {})}
    return lambda module, method, *arguments: module.apply(variables, *arguments, method=method)


def over_steps(function: Callable[..., Any], weights: Any, inputs: Any) -> Any:
    """Apply a function of [B, ...] to [T, B, ...], as one batch."""
    leading = jax.tree.leaves(inputs)[0].shape[:2]
    outputs = function(weights, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), inputs))
    return jax.tree.map(lambda x: x.reshape(*leading, *x.shape[1:]), outputs)
