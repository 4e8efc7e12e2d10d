"""The model unrolled along K real actions: what every loss term is a function of."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from muzero.core import turns
from muzero.core.distributions import Distribution
from muzero.networks.chance import Happened
from muzero.networks.memory import Sequences
from muzero.networks.network import Network, State, Weights, over_steps
from muzero.networks.support import Support
from muzero.networks.transitions import expected_discount


class Targets(NamedTuple):
    """Row k is unroll step k. Rows of `action` and `reward` lead into step k + 1."""

    action: Array  # [K, B, ...]
    reward: Array  # [K, B]
    reward_known: Array  # [K, B]
    value: Array  # [K + 1, B]
    value_known: Array  # [K + 1, B] false after a truncation
    policy: Array  # [K + 1, B, A]
    in_episode: Array  # [K + 1, B] false after either kind of end
    candidates: Any = None  # [K + 1, B, samples, D] what `policy` is over, if not all actions
    discount: Any = None  # [K, B] signed, γ included
    action_value: Any = None  # [K, B] reward + discount · the next value
    legal: Any = None  # [K + 1, B, A]
    passes: Any = None  # [K, B] by seat, where rewards and values end in an axis of players


class Batch(NamedTuple):
    """Axis 1 of every array is the batch."""

    observation: Array  # [K + 1, B, ...]
    real_embedding: Array  # [K, B, n] of the observations that follow
    targets: Targets
    weight: Any = None  # [B] where positions were not drawn uniformly
    overestimated: Any = None  # [1, B] a search's value beyond the support went into the targets
    draws: Any = None  # [K, B] uint32, random numbers
    later_moves: Any = None  # [2, B, A]
    sequences: Sequences | None = None  # with a learned memory: the B positions, as [T, S]
    extras: Any = None  # further arrays by name, for the loss terms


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
    """[K + 1, B, bins], or [K + 1, B, N, bins] for an ensemble."""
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
    """With a learned model: actions [B, n, ...] -> [B, n], their Q at the real positions.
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
        if losses.ndim == self.targets.value.ndim == 3:  # By seat, the players count equally.
            losses = losses.mean(-1)
        if losses.shape not in ((rows, batch), (rows - 1, batch)):
            raise ValueError(f"mean() takes [K + 1, B] or [K, B], not {list(losses.shape)}")
        losses = losses * (
            self.targets.in_episode[rows - len(losses) :] if counted is None else counted
        )
        if self.importance is not None:
            losses *= self.importance
        real, imagined = jnp.split(losses.mean(1), [len(losses) - (rows - 1)])
        return real.sum() + imagined.sum() / max(rows - 1, 1)


def action_values(
    network: Network, weights: Weights, state: State, actions: Array, discount: float
) -> Array:
    """[B, K] Q(s, a) = r + d · v(g(s, a)), for K actions at each state.

    `discount` is γ, negative for two players. A learned discount decides the sign itself.
    With chance, Q is the afterstate's value.
    """
    batch, count = actions.shape[:2]
    repeated = jax.tree.map(lambda x: jnp.repeat(x, count, 0), state)
    flat = actions.reshape(batch * count, *actions.shape[2:])
    reached, reward = network.state_and_reward(weights, repeated, flat)
    if network.chance:
        expected = network.support_of(weights).decode(reached.step["afterstate"])
        return expected.reshape(batch, count)
    d: Any = discount
    if network.learns_discount:
        d = abs(discount) * expected_discount(reached)
    value = network.policy_and_value(weights, reached)[1]
    return turns.backed_up(reward, d, value).reshape(batch, count)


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

    assert network.transition is not None
    first, targets = network.transition.for_training(first, targets)
    _, (later, rewards) = lax.scan(step, first, (targets.action, batch.draws, happened))
    return jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), first, later), rewards, targets


def unroll(network: Network, weights: Weights, batch: Batch, discount: float) -> Unroll:
    """`discount` is γ, negative for two players."""
    shown = batch.observation[0]
    if batch.sequences:
        shown = lax.collapse(network.recalled(weights, batch.sequences)[0], 0, 2)
    first, targets = network.represent(weights, shown), batch.targets
    seen = over_steps(network.observed.prepare, weights.moments, batch.observation)[0]
    if network.has_dynamics:
        states, rewards, targets = _imagined(network, weights, first, seen, batch)
    else:
        states = jax.tree.map(lambda x: x[None], first)
        rewards = jnp.zeros((*targets.reward.shape, network.support.bins))
    policy, value = over_steps(network.predict, weights, states)
    if not network.has_dynamics and targets.candidates is None:
        # The simulator masks illegal moves. A learned model has only its prior to avoid them by.
        policy = jnp.where(targets.legal[:1], policy, -1e9)
    extras = {name: logits[1:] for name, logits in states.step.items()} | (batch.extras or {})
    if network.learns_legality:
        extras["legality"] = over_steps(network.legality, weights, states)

    def q(actions: Array) -> Array:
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
        q=q if network.has_dynamics else None,
        later_moves=jax.tree.map(jax.vmap(turn), batch.later_moves),
    )
