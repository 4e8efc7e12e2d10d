"""MuZero's three functions: the contract that every model keeps, and the default model."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from muzero.networks.torsos import ResidualMlp


class Model(nn.Module):
    """h, g and f on a batch of B. Make the layers in `setup`. A state is any pytree of [B, ...].

    Linear heads for the reward, the policy and the value are put on the features that g and f give.
    """

    def represent(self, observation: Array) -> Any:
        """h: observations [B, ...], already normalised, or what a memory recalls -> state."""
        raise NotImplementedError("a model needs represent()")

    def dynamics(self, state: Any, action: Array) -> tuple[Any, Array]:
        """g: state and actions [B, F] -> the next state, and features [B, n] for the reward.

        Whole numbers of an action come one-hot, and real ones scaled to [−1, 1].
        """
        raise NotImplementedError("a model needs dynamics(), unless model = 'simulator'")

    def predict(self, state: Any) -> Array | tuple[Array, Array]:
        """f: state -> features [B, n] for policy and value, or a pair with one for each."""
        raise NotImplementedError("a model needs predict()")

    def embedding(self, state: Any) -> Array:
        """[B, n] The state as losses compare it. By default all of its real numbers."""
        real = [x for x in jax.tree.leaves(state) if jnp.issubdtype(x.dtype, jnp.floating)]
        return jnp.concatenate([x.reshape(len(x), -1) for x in real], -1)

    @nn.nowrap
    def key(self, state: Any) -> Any:
        """Optional: arrays [B, ...] that are equal for equal states. Graph search needs them."""
        raise NotImplementedError


def standardize(x: Array) -> Array:
    return jax.nn.standardize(x, epsilon=1e-5)


def with_action(state: Array, action: Array, action_size: int) -> Array:
    """Both side by side, scaled so that the action weighs about as much as the whole state."""
    return jnp.concatenate([state, action * ((state.shape[1] / action_size) ** 0.5 / 2)], -1)


class VectorModel(Model):
    """The state is one standardised vector, to which each step adds a change."""

    encoder: nn.Module
    width: int
    blocks: int
    latent: int
    action_size: int  # numbers in one action
    separate_policy: bool = False

    def setup(self) -> None:
        self.first_state = nn.Dense(self.latent)
        self.transition = ResidualMlp(self.width, self.blocks)
        self.state_change = nn.Dense(self.latent)
        self.predictor = ResidualMlp(self.width, self.blocks)
        self.actor = ResidualMlp(self.width, self.blocks)

    def represent(self, observation: Array) -> Array:
        features = self.encoder(observation).reshape(len(observation), -1)
        return standardize(self.first_state(features))

    def dynamics(self, state: Array, action: Array) -> tuple[Array, Array]:
        features = self.transition(with_action(state, action, self.action_size))
        return standardize(state + self.state_change(features)), features

    def predict(self, state: Array) -> Array | tuple[Array, Array]:
        if self.separate_policy:
            return self.actor(jax.lax.stop_gradient(state)), self.predictor(state)
        return self.predictor(state)


class TorsoModel(Model):
    """AlphaZero's: the simulator is g, so the state is the torso's features."""

    encoder: nn.Module

    def represent(self, observation: Array) -> Array:
        return self.encoder(observation).reshape(len(observation), -1)

    def predict(self, state: Array) -> Array:
        return state
