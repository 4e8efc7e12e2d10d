"""A model with its inputs and heads, as pure functions of the weights on a batch of B."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.actions import Actions
from muzero.core.distributions import Distribution
from muzero.networks.chance import ChanceCodes, Happened
from muzero.networks.heads import DISCOUNTS, Heads, Prefix, ValuePrefix
from muzero.networks.inputs import Inputs
from muzero.networks.model import Model
from muzero.networks.moments import Moments, RewardSizes
from muzero.networks.support import Support

# Among the parameters: those of loss terms, which only training needs.
AUXILIARY = "auxiliary"
RESERVED_NAMES = (
    AUXILIARY,
    "policy_head",
    "reward_head",
    "value_head",
    "summing",
    "discount_head",
    "legality_head",
    "chance_odds",
    "chance_value",
    "chance_encoder",
)


class Weights(NamedTuple):
    """Everything that training changes in a network."""

    params: Any
    moments: Moments
    prepared: Any = None  # from `Network.prepare`, and never stored


class State(NamedTuple):
    latent: Any  # the model's own state
    transposed: Any = None  # [B] where the encoding turns the board for one player
    prefix: Prefix | None = None
    step: Any = (
        None  # logits [B, ...] about the step that led here, by name: its discount, its chance
    )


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
    chance: ChanceCodes | None = None
    learns_discount: bool = False
    learns_legality: bool = False
    scales_rewards: bool = False
    features_by_action: bool = False

    def __hash__(self) -> int:
        # jit needs a hash, and a user's model may have a field with none, such as a list.
        return hash((type(self.model), self.inputs, self.support))

    @property
    def actions(self) -> Actions:
        return self.distribution.actions

    @property
    def _heads(self) -> Heads:
        return Heads(1 if self.features_by_action else self.distribution.size, self.support.bins)

    def support_of(self, weights: Weights) -> Support:
        sizes = weights.moments.rewards
        return self.support if sizes is None else replace(self.support, unit=sizes.unit)

    def _represent(self, call: _Call, moments: Moments, observation: Array) -> State:
        seen, transposed = self.inputs.prepare(moments, observation)
        prefix = self.prefix.start(len(seen)) if self.prefix else None
        step = self.chance.blank(len(seen)) if self.chance else {}
        if self.learns_discount:
            step["discount"] = jnp.zeros((len(seen), len(DISCOUNTS)))
        return State(call(self.model, "represent", seen), transposed, prefix, step)

    def _dynamics(
        self, call: _Call, state: State, action: Array, draws: Any, happened: Any
    ) -> tuple[State, Array]:
        chosen = self.inputs.turn(self.actions.features(action), state.transposed)
        step: dict[str, Array] = {}
        if self.chance:
            latent, features, step = self._by_chance(call, state.latent, chosen, draws, happened)
        else:
            latent, features = call(self.model, "dynamics", state.latent, chosen)
        if self.learns_discount:
            step["discount"] = call(self._heads, "discount", features)
        prefix = None
        if self.prefix:
            prefix, features = call(self.prefix, "__call__", state.prefix, features)
        transposed = jax.tree.map(jnp.logical_not, state.transposed)
        return State(latent, transposed, prefix, step), call(self._heads, "reward", features)

    def _by_chance(
        self, call: _Call, latent: Any, action: Array, draws: Any, happened: Any
    ) -> tuple[Any, Array, dict[str, Array]]:
        """g by the action, and again by a code. Each time the other's place holds zeros."""
        assert self.chance is not None
        only_action = jnp.pad(action, ((0, 0), (0, self.chance.codes)))
        after, moved = call(self.model, "dynamics", latent, only_action)
        judged = jax.tree.leaves(call(self.model, "predict", after))[-1]
        draws = jnp.zeros(len(action), jnp.uint32) if draws is None else draws
        features, embedding = (
            jnp.concatenate([judged, moved], -1),
            call(self.model, "embedding", after),
        )
        code, step = call(self.chance, "__call__", features, embedding, draws, happened)
        only_code = jnp.pad(code, ((0, 0), (action.shape[1], 0)))
        latent, drawn = call(self.model, "dynamics", after, only_code)
        return latent, jnp.concatenate([moved, drawn], -1), step

    def _legality(self, call: _Call, state: State) -> Array:
        logits = call(self._heads, "legality", call(self.model, "predict", state.latent))
        return self.inputs.turn(logits, state.transposed)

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
            action = jnp.zeros((1, *self.actions.shape), self.actions.dtype)
            embedding = call(self.model, "embedding", state.latent)
            happened = Happened.of(self.inputs.blank(1), embedding, *jnp.zeros((2, 1)))
            self._dynamics(call, state, action, None, happened)
        if self.learns_legality:
            self._legality(call, state)
        self._predict(call, state)
        call(self.model, "embedding", state.latent)
        if self.scales_rewards:
            moments = moments._replace(rewards=RewardSizes(*jnp.zeros(3)))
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

    def dynamics(
        self, weights: Weights, state: State, action: Array, draws: Any = None, happened: Any = None
    ) -> tuple[State, Array]:
        """(state, action) -> (next state, logits [B, bins] of the reward or the value prefix)

        With chance, `draws` [B] decide the outcome: one that fits `happened`, if that is given.
        """
        return self._dynamics(_applying(weights), state, action, draws, happened)

    def legality(self, weights: Weights, state: State) -> Array:
        """[B, A] The logit that each action is legal."""
        return self._legality(_applying(weights), state)

    def expected_discount(self, state: State) -> Array:
        """[B] Of the step that led to an imagined state, without γ."""
        return jax.nn.softmax(state.step["discount"]) @ jnp.array(DISCOUNTS)

    def predict(self, weights: Weights, state: State) -> tuple[Array, Array]:
        """state -> (policy outputs [B, P], value logits [B, bins])"""
        return self._predict(_applying(weights), state)

    def embedding(self, weights: Weights, state: State) -> Array:
        return _applying(weights)(self.model, "embedding", state.latent)

    def state_and_reward(
        self, weights: Weights, state: State, action: Array, draws: Any = None
    ) -> tuple[State, Array]:
        """`dynamics`, with the reward [B] as a number."""
        state, logits = self.dynamics(weights, state, action, draws)
        total = self.support_of(weights).decode(logits)
        if state.prefix is None:
            return state, total
        return state._replace(prefix=state.prefix._replace(total=total)), total - state.prefix.total

    def policy_and_value(self, weights: Weights, state: State) -> tuple[Array, Array]:
        """`predict`, with the value [B] as a number."""
        outputs, logits = self.predict(weights, state)
        return outputs, self.support_of(weights).decode(logits)

    def __call__(self, weights: Weights, observation: Array) -> tuple[Array, Array]:
        """observation -> (policy outputs [B, P], value [B])"""
        return self.policy_and_value(weights, self.represent(weights, observation))


def _applying(weights: Weights) -> _Call:
    variables = {"params": weights.params, **(weights.prepared or {})}
    return lambda module, method, *arguments: module.apply(variables, *arguments, method=method)


def over_steps(function: Callable[..., Any], weights: Any, inputs: Any) -> Any:
    """Apply a function of [B, ...] to [T, B, ...], as one batch."""
    leading = jax.tree.leaves(inputs)[0].shape[:2]
    outputs = function(weights, jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), inputs))
    return jax.tree.map(lambda x: x.reshape(*leading, *x.shape[1:]), outputs)
