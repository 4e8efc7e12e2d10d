"""The model unrolled along K real actions: what every loss term is a function of."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from muzero.core.distributions import Distribution
from muzero.networks.chance import Happened
from muzero.networks.network import Network, State, Weights, over_steps
from muzero.networks.support import Support
from muzero.training.targets.lookahead import action_values
from muzero.training.targets.returns import Targets, prefix_sums


class Batch(NamedTuple):
    """Axis 1 of every field is the batch."""

    observation: Array  # [K + 1, B, ...]
    real_embedding: Array  # [K, B, n] of the observations that follow
    targets: Targets
    weight: Any = None  # [B] where positions were not drawn uniformly
    overestimated: Any = None  # [1, B] a search's value beyond the support went into the targets
    draws: Any = None  # [K, B] uint32, random numbers
    later_moves: Any = None  # [2, B, A]


@dataclass(frozen=True)
class Unroll:
    """B positions, each followed for K steps. Row 0 is real, and the later rows are imagined.

    With `model = "simulator"`, K is 0.
    """

    state: Any
    """[K + 1, B, ...] The model's own states."""
    embedding: Array
    """[K + 1, B, n] Their `Model.embedding`."""
    real_embedding: Array
    """[K, B, n] That of the real observations 1 to K. No gradient flows through it."""
    observation: Array
    """[K + 1, B, ...] The real observations, as the model is shown them."""
    policy_outputs: Array
    """[K + 1, B, P] Logits, where actions are discrete."""
    value_logits: Array
    """[K + 1, B, bins]"""
    reward_logits: Array
    """[K, B, bins]"""
    targets: Targets
    """What each row should predict. With a value prefix, `reward` holds the running sums."""
    support: Support
    """`encode` and `decode` go between numbers and bins."""
    distribution: Distribution
    """What the policy's outputs mean."""
    extras: dict[str, Array]
    """Logits of what else the model learns: `discount`, `chance`, `code` and `afterstate`
    [K, B, ...], and `legality` [K + 1, B, A]."""
    importance: Any = None
    """[B] The weights that correct for prioritised replay, if it is on."""
    key: Any = None
    """A random key, new at each update. Only with a learned model."""
    q: Callable[[Array], Array] | None = None
    """With `targets.lookahead`: actions [B, n, ...] -> [B, n], their Q at the real positions.
    Gradients reach the actions alone."""
    later_moves: Any = None
    """[2, B, A] Whether the player to move, and the other, play each discrete action in the next
    K + `targets.n_step` + 1 steps. Actions are numbered as the model sees the board."""
    schedule: Any = 1.0
    """[] The learning rate as a share of its first value, for terms that should fade with it."""

    def mean(self, losses: Array, counted: Array | None = None) -> Array:
        """[K + 1, B] or [K, B] -> []: the real row has weight 1, and each imagined one 1 / K.

        By default rows after the end of an episode count as 0. This is a plain mean over the batch,
        so the mean over devices equals the loss of the whole batch.
        """
        rows, batch = self.targets.in_episode.shape
        if losses.shape not in ((rows, batch), (rows - 1, batch)):
            raise ValueError(f"mean() takes [K + 1, B] or [K, B], not {list(losses.shape)}")
        losses = losses * (
            self.targets.in_episode[rows - len(losses) :] if counted is None else counted
        )
        if self.importance is not None:
            losses *= self.importance
        real, imagined = jnp.split(losses.mean(1), [len(losses) - (rows - 1)])
        return real.sum() + imagined.sum() / max(rows - 1, 1)


def _halved_gradient(x: Array) -> Any:
    return optax.scale_gradient(x, 0.5) if jnp.issubdtype(x.dtype, jnp.floating) else x


def _imagined(
    network: Network, weights: Weights, first: State, seen: Array, batch: Batch
) -> tuple[State, Array, Targets]:
    """The states [K + 1, B], the rewards' logits [K, B, bins], and the targets that suit them."""

    targets = batch.targets
    earned = targets.reward / network.support_of(weights).unit
    real = (seen[1:] - seen[:-1], batch.real_embedding, earned, targets.discount)
    happened = jax.vmap(Happened.of)(*real) if network.chance else None

    def step(state: State, given: tuple[Any, ...]) -> tuple[State, Any]:
        state, reward = network.dynamics(weights, state, *given)
        # Halving the gradient at each step keeps its total bounded, whatever K is.
        return state._replace(latent=jax.tree.map(_halved_gradient, state.latent)), (state, reward)

    if network.prefix and first.prefix:
        # Search starts the sum afresh at imagined states, so training must too. Otherwise the
        # state itself learns to carry the sum, and a reward is counted again after each restart.
        phase = jnp.arange(len(first.prefix.steps)) % network.prefix.steps
        first = first._replace(prefix=first.prefix._replace(steps=phase))
        targets = targets._replace(reward=prefix_sums(targets.reward, phase))
    if network.learns_discount:
        # Search stops at an end, so the model need not learn what lies beyond it.
        targets = targets._replace(
            value_known=targets.in_episode, reward_known=targets.in_episode[:-1]
        )
    _, (later, rewards) = lax.scan(step, first, (targets.action, batch.draws, happened))
    return jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), first, later), rewards, targets


def unroll(
    network: Network, weights: Weights, batch: Batch, discount: float | None = None
) -> Unroll:
    """`discount` is the lookahead's, if there is one."""
    first, targets = network.represent(weights, batch.observation[0]), batch.targets
    seen = over_steps(network.inputs.prepare, weights.moments, batch.observation)[0]
    if network.has_dynamics:
        states, rewards, targets = _imagined(network, weights, first, seen, batch)
    else:
        states = jax.tree.map(lambda x: x[None], first)
        rewards = jnp.zeros((*targets.reward.shape, network.support.bins))
    policy, value = over_steps(network.predict, weights, states)
    if not network.has_dynamics and targets.candidates is None:
        # The simulator masks illegal moves. A learned model has only its prior to avoid them by.
        policy = jnp.where(targets.legal[:1], policy, -1e9)
    extras = {name: logits[1:] for name, logits in states.step.items()}
    if network.learns_legality:
        extras["legality"] = over_steps(network.legality, weights, states)

    def q(actions: Array) -> Array:
        assert discount is not None
        return action_values(network, *lax.stop_gradient((weights, first)), actions, discount)

    turn = partial(network.inputs.turn, transposed=first.transposed)
    has_draws = network.has_dynamics and batch.draws is not None
    return Unroll(
        state=states.latent,
        embedding=over_steps(network.embedding, weights, states),
        real_embedding=lax.stop_gradient(batch.real_embedding),
        observation=seen,
        policy_outputs=policy,
        value_logits=value,
        reward_logits=rewards,
        targets=lax.stop_gradient(targets),
        support=network.support_of(weights),
        distribution=network.distribution,
        extras=extras,
        importance=batch.weight,
        key=jax.random.key(batch.draws[0, 0]) if has_draws else None,
        q=None if discount is None else q,
        later_moves=jax.tree.map(jax.vmap(turn), batch.later_moves),
    )
