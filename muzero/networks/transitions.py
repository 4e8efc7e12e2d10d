"""One step of a learned model, and the wrappers that add chance, a discount or a value prefix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.turns import DISCOUNTS, END
from muzero.core.types import Edge
from muzero.networks.chance import ChanceCodes
from muzero.networks.model import Model
from muzero.networks.prefix import Prefix, ValuePrefix, prefix_sums
from muzero.networks.support import Support

# (module, its method's name, arguments) -> result
Call = Callable[..., Any]
# Search stops at an end, or drops an illegal move, only where the model is this sure of it.
SURE = 0.9


class State(NamedTuple):
    latent: Any  # the model's own state
    transposed: Any = None  # [B] where the encoding turns the board for one player
    prefix: Prefix | None = None
    step: Any = None  # logits [B, ...] by name, about the step that led here
    bonus: Any = None  # [B, A] while exploring: each action's, which is 0 at imagined states


@dataclass(frozen=True)
class Transition:
    """The model's own g. A wrapper overrides the methods that it has something to add to."""

    model: Model

    @property
    def chance(self) -> ChanceCodes | None:
        return None

    @property
    def learns_discount(self) -> bool:
        return False

    def start(self, state: State, batch: int) -> State:
        """A real state, with what the wrappers carry from step to step."""
        return state

    def step(
        self, call: Call, state: State, action: Array, draws: Any, happened: Any
    ) -> tuple[State, Array]:
        """The next state, and the features of its reward."""
        latent, features = call(self.model, "dynamics", state.latent, action)
        return state._replace(latent=latent, step={}), features

    def reward(self, state: State, predicted: Array) -> tuple[State, Array]:
        """[B] The step's reward, from the number that the reward head gave."""
        return state, predicted

    def edge(self, edge: Edge, state: State, support: Support) -> Edge:
        """The step into `state`, as search is to see it."""
        return edge

    def for_training(self, first: State, targets: Any) -> tuple[State, Any]:
        """The first state of an unroll, and the `Targets` that suit this kind of step."""
        return first, targets


@dataclass(frozen=True)
class ByChance(Transition):
    """g by the action, and again by a code. Each time the other's place holds zeros."""

    codes: ChanceCodes

    @property
    def chance(self) -> ChanceCodes:
        return self.codes

    def start(self, state: State, batch: int) -> State:
        return state._replace(step=self.codes.blank(batch))

    def step(
        self, call: Call, state: State, action: Array, draws: Any, happened: Any
    ) -> tuple[State, Array]:
        only_action = jnp.hstack([action, jnp.zeros((len(action), self.codes.codes))])
        after, moved = super().step(call, state, only_action, None, None)
        judged = jax.tree.leaves(call(self.model, "predict", after.latent))[-1]
        draws = jnp.zeros(len(action), jnp.uint32) if draws is None else draws
        features = jnp.concatenate([judged, moved], -1)
        embedding = call(self.model, "embedding", after.latent)
        code, logits = call(self.codes, "__call__", features, embedding, draws, happened)
        only_code = jnp.hstack([jnp.zeros_like(action), code])
        state, drawn = super().step(call, after, only_code, None, None)
        return state._replace(step=logits), jnp.concatenate([moved, drawn], -1)

    def edge(self, edge: Edge, state: State, support: Support) -> Edge:
        expected = support.decode(state.step["afterstate"])
        return edge._replace(odds=jax.nn.softmax(state.step["chance"]), expected=expected)


@dataclass(frozen=True)
class _Wrapper(Transition):
    inner: Transition

    @property
    def chance(self) -> ChanceCodes | None:
        return self.inner.chance

    @property
    def learns_discount(self) -> bool:
        return self.inner.learns_discount

    def edge(self, edge: Edge, state: State, support: Support) -> Edge:
        return self.inner.edge(edge, state, support)


def expected_discount(state: State) -> Array:
    """[B] Of the step that led to an imagined state, without γ."""
    return jax.nn.softmax(state.step["discount"]) @ jnp.array(DISCOUNTS)


@dataclass(frozen=True)
class LearnedDiscount(_Wrapper):
    """Also predicts who moves next, or that the episode is over."""

    heads: nn.Module

    @property
    def learns_discount(self) -> bool:
        return True

    def start(self, state: State, batch: int) -> State:
        state = self.inner.start(state, batch)
        return state._replace(step=state.step | {"discount": jnp.zeros((batch, len(DISCOUNTS)))})

    def step(self, call: Call, state: State, *given: Any) -> tuple[State, Array]:
        state, features = self.inner.step(call, state, *given)
        logits = call(self.heads, "discount", features)
        return state._replace(step=state.step | {"discount": logits}), features

    def edge(self, edge: Edge, state: State, support: Support) -> Edge:
        ends = jax.nn.softmax(state.step["discount"])[:, DISCOUNTS.index(END)] > SURE
        discount = jnp.where(ends, 0, jnp.abs(edge.discount) * expected_discount(state))
        return self.inner.edge(edge._replace(discount=discount, terminal=ends), state, support)

    def for_training(self, first: State, targets: Any) -> tuple[State, Any]:
        # Search stops at an end, so the model need not learn what lies beyond it.
        known = targets.in_episode
        return first, targets._replace(value_known=known, reward_known=known[:-1])


@dataclass(frozen=True)
class LearnedTurns(LearnedDiscount):
    """By seat. Search passes the turn to the likeliest player."""

    players: int

    def start(self, state: State, batch: int) -> State:
        return state._replace(step={"discount": jnp.zeros((batch, self.players + 1))})

    def edge(self, edge: Edge, state: State, support: Support) -> Edge:
        odds = jax.nn.softmax(state.step["discount"])
        ends, passes = odds[:, -1] > SURE, odds[:, :-1].argmax(-1).astype(jnp.int32)
        discount = jnp.where(ends, 0, jnp.abs(edge.discount) * (1 - odds[:, -1]))
        return edge._replace(discount=discount, terminal=ends, passes=passes)


@dataclass(frozen=True)
class SummedRewards(_Wrapper):
    """EfficientZero's value prefix: the reward head gives the sum of the last few rewards."""

    prefix: ValuePrefix

    def start(self, state: State, batch: int) -> State:
        return self.inner.start(state, batch)._replace(prefix=self.prefix.start(batch))

    def step(self, call: Call, state: State, *given: Any) -> tuple[State, Array]:
        state, features = self.inner.step(call, state, *given)
        prefix, features = call(self.prefix, "__call__", state.prefix, features)
        return state._replace(prefix=prefix), features

    def reward(self, state: State, predicted: Array) -> tuple[State, Array]:
        assert state.prefix is not None
        earned = predicted - state.prefix.total
        return state._replace(prefix=state.prefix._replace(total=predicted)), earned

    def for_training(self, first: State, targets: Any) -> tuple[State, Any]:
        # Search starts the sum afresh at imagined states, so training must too. Otherwise the
        # state itself learns to carry the sum, and a reward is counted again after each restart.
        assert first.prefix is not None
        phase = jnp.arange(len(first.prefix.steps)) % self.prefix.steps
        first = first._replace(prefix=first.prefix._replace(steps=phase))
        summed = targets._replace(reward=prefix_sums(targets.reward, phase))
        return self.inner.for_training(first, summed)
