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
from muzero.networks.heads import Heads
from muzero.networks.inputs import Inputs
from muzero.networks.memory import Recall, Sequences
from muzero.networks.model import Model
from muzero.networks.moments import ModelErrors, Moments, RewardSizes
from muzero.networks.support import Support
from muzero.networks.transitions import Call, State, Transition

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
    "memory_torso",
    "memory_cell",
)


class Weights(NamedTuple):
    """Everything that training changes in a network."""

    params: Any
    moments: Moments
    prepared: Any = None  # from `Network.prepare`, and never stored
    bonus: Any = None  # while exploring: (observations, actions) -> [B], and never stored


@dataclass(frozen=True)
class Network:
    model: Model
    inputs: Inputs
    distribution: Distribution
    support: Support
    heads: Heads
    transition: Transition | None = None  # none where search has the simulator
    learns_legality: bool = False
    largest_reward: float = 0.0  # in units, where those follow the rewards
    keeps_errors: bool = False
    recall: Recall | None = None  # with a learned memory. `inputs` are then what that recalls

    def __hash__(self) -> int:
        # jit needs a hash, and a user's model may have a field with none, such as a list.
        return hash((type(self.model), self.inputs, self.support))

    @property
    def actions(self) -> Actions:
        return self.distribution.actions

    @property
    def observed(self) -> Inputs:
        """What environments give, and the replay holds."""
        return self.recall.inputs if self.recall else self.inputs

    @property
    def has_dynamics(self) -> bool:
        return self.transition is not None

    @property
    def chance(self) -> ChanceCodes | None:
        return self.transition.chance if self.transition else None

    @property
    def learns_discount(self) -> bool:
        return bool(self.transition and self.transition.learns_discount)

    def support_of(self, weights: Weights) -> Support:
        if (sizes := weights.moments.rewards) is None:
            return self.support
        return replace(self.support, unit=sizes.unit(self.largest_reward))

    def _represent(self, call: Call, moments: Moments, observation: Array) -> State:
        seen, transposed = self.inputs.prepare(moments, observation)
        state = State(call(self.model, "represent", seen), transposed, step={})
        return self.transition.start(state, len(seen)) if self.transition else state

    def _dynamics(
        self, call: Call, state: State, action: Array, draws: Any, happened: Any
    ) -> tuple[State, Array]:
        assert self.transition is not None
        chosen = self.inputs.turn(self.actions.features(action), state.transposed)
        state, features = self.transition.step(call, state, chosen, draws, happened)
        transposed = jax.tree.map(jnp.logical_not, state.transposed)
        return state._replace(transposed=transposed), call(self.heads, "reward", features)

    def _features(self, call: Call, state: State) -> tuple[Array, Array]:
        """For the policy, and for the value."""
        features = call(self.model, "predict", state.latent)
        return features if isinstance(features, tuple) else (features, features)

    def _legality(self, call: Call, state: State) -> Array:
        logits = call(self.heads, "legality", self._features(call, state)[0])
        return self.inputs.turn(logits, state.transposed)

    def _predict(self, call: Call, state: State) -> tuple[Array, Array]:
        for_policy, for_value = self._features(call, state)
        # With features [B, A, n] of each action, the policy's head gives one number for each.
        raw = call(self.heads, "policy", for_policy).reshape(len(for_policy), -1)
        value = call(self.heads, "value", for_value)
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

        moments = Moments.empty(self.observed.shape)
        if self.recall:
            self.recall.step(call, moments, self.first_memory(1), moments.mean[None])
        state = self._represent(call, moments, jnp.zeros((1, *self.inputs.shape)))
        if self.has_dynamics:
            action = jnp.zeros((1, *self.actions.shape), self.actions.dtype)
            embedding = call(self.model, "embedding", state.latent)
            happened = Happened.of(self.observed.blank(1), embedding, *jnp.zeros((2, 1)))
            self._dynamics(call, state, action, None, happened)
        if self.learns_legality:
            self._legality(call, state)
        self._predict(call, state)
        call(self.model, "embedding", state.latent)
        if self.largest_reward:
            moments = moments._replace(rewards=RewardSizes(*jnp.zeros(3)))
        if self.keeps_errors:
            moments = moments._replace(errors=ModelErrors(*jnp.zeros(2)))
        return Weights(params, moments)

    def prepare(self, weights: Weights) -> Weights:
        """Work out once what depends on the weights alone. XLA would redo it in every simulation.

        That is whatever h puts in the Flax collection "prepared".
        """
        _, found = self.model.apply(
            {"params": weights.params}, self.inputs.blank(1), method="represent", mutable="prepared"
        )
        return weights._replace(prepared=found)

    def first_memory(self, batch: int) -> Any:
        return self.recall.memory.first(batch) if self.recall else ()

    def forgotten(self, carried: Any, is_new: Array) -> Any:
        return self.recall.forgotten(carried, is_new) if self.recall else ()

    def remember(self, weights: Weights, carried: Any, observation: Array) -> tuple[Any, Array]:
        """What a memory carries on, and what h is to be shown. With none, that is `observation`."""
        if self.recall is None:
            return (), observation
        return self.recall.step(_applying(weights), weights.moments, carried, observation)

    def recalled(self, weights: Weights, sequences: Sequences, reached: Any = None) -> Any:
        """`remember` along [T, S] steps: what h is shown at each, and at what each `reached`."""
        if self.recall is None:
            return sequences.observation, reached
        return self.recall.along(_applying(weights), weights.moments, sequences, reached)

    def represent(self, weights: Weights, observation: Array) -> State:
        state = self._represent(_applying(weights), weights.moments, observation)
        if weights.bonus is None or not (self.has_dynamics and self.actions.num_discrete):
            return state
        # The model learns the bonus of what was tried, so it cannot know that of an untried move.
        every = jnp.tile(jnp.arange(self.actions.num_discrete), (len(observation), 1))
        return state._replace(bonus=jax.vmap(weights.bonus, (None, 1), 1)(observation, every))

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

    def predict(self, weights: Weights, state: State) -> tuple[Array, Array]:
        """state -> (policy outputs [B, P], value logits [B, bins] or [B, N, bins])"""
        return self._predict(_applying(weights), state)

    def embedding(self, weights: Weights, state: State) -> Array:
        return _applying(weights)(self.model, "embedding", state.latent)

    def state_and_reward(
        self, weights: Weights, state: State, action: Array, draws: Any = None
    ) -> tuple[State, Array]:
        """`dynamics`, with the reward [B] as a number."""
        state, logits = self.dynamics(weights, state, action, draws)
        assert self.transition is not None
        state, reward = self.transition.reward(state, self.support_of(weights).decode(logits))
        if state.bonus is None:
            return state, reward
        reward += jnp.take_along_axis(state.bonus, action[:, None], 1)[:, 0]
        return state._replace(bonus=jnp.zeros_like(state.bonus)), reward

    def value_of(self, weights: Weights, logits: Array) -> Array:
        """[B], or by seat [B, P]: the number that `predict`'s value logits stand for."""
        if logits.ndim == 2:
            return self.support_of(weights).decode(logits)
        return self.heads.combine(self.members(weights, logits))

    def members(self, weights: Weights, logits: Array) -> Array:
        """[B, N] The values of an ensemble. A single value counts as N = 1."""
        # XLA's kernels for this are slower on three axes than on two.
        flat = self.support_of(weights).decode(logits.reshape(-1, logits.shape[-1]))
        return flat.reshape(len(logits), -1)

    def policy_and_value(self, weights: Weights, state: State) -> tuple[Array, Array]:
        """`predict`, with the value [B] as a number."""
        outputs, logits = self.predict(weights, state)
        return outputs, self.value_of(weights, logits)

    def __call__(self, weights: Weights, observation: Array) -> tuple[Array, Array]:
        """observation -> (policy outputs [B, P], value [B])"""
        return self.policy_and_value(weights, self.represent(weights, observation))


def _applying(weights: Weights) -> Call:
    variables = {"params": weights.params, **(weights.prepared or {})}
    return lambda module, method, *arguments: module.apply(variables, *arguments, method=method)


def over_steps(function: Callable[..., Any], weights: Any, inputs: Any) -> Any:
    """Apply a function of [B, ...] to [T, B, ...], as one batch."""
    leading = jax.tree.leaves(inputs)[0].shape[:2]
    outputs = function(weights, jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), inputs))
    return jax.tree.map(lambda x: x.reshape(*leading, *x.shape[1:]), outputs)


@dataclass(frozen=True)
class BoundNetwork:
    """A network with its weights, on batches of B. A state is a pytree of [B, ...]."""

    network: Network
    weights: Weights

    def represent(self, observation: Array) -> State:
        """h"""
        return self.network.represent(self.weights, observation)

    def dynamics(self, state: State, action: Array) -> tuple[State, Array]:
        """g: the next state, and the reward [B]."""
        return self.network.state_and_reward(self.weights, state, action)

    def predict(self, state: State) -> tuple[Array, Array]:
        """f: the policy's outputs [B, P], and the value [B]."""
        return self.network.policy_and_value(self.weights, state)
