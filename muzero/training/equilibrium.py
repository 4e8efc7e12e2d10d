"""Self-play that approaches an equilibrium in a game with hidden information.

It is magnetic mirror descent (Sokota et al., arXiv 2206.05825). Each iteration's own steps give

    logits′ = (ln π + η · (Q + β · ln π̄)) / (1 + η · (α + β)),

where π̄ is the policy of the averaged weights. Gumbel search makes the same step with α = β = 0.
Without them the players' policies chase each other in circles. The averaged weights are those that
are stored and played, and the learned ones are `LearnerState.target`.
"""

from dataclasses import dataclass, field
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from muzero.core import turns
from muzero.networks.network import AUXILIARY, Network, Weights, over_steps
from muzero.networks.torsos import ResidualMlp
from muzero.training import losses
from muzero.training.acting.actors import Move, Phase, Turn
from muzero.training.learner import Learner, LearnerState, Metrics
from muzero.training.losses import Loss
from muzero.training.replay.ring import Record, Replay
from muzero.training.settings.recipes import EquilibriumSettings
from muzero.training.unroll import Batch, Targets, Unroll

# Of the moves of the players who do not explore, so that every situation is met.
_TREMBLE = 0.02
# Below this, ln π is pushed back up. A bad move's logit would otherwise fall without end, and the
# network would spend itself on that.
_FLOOR = -5.5


def _log_policy(logits: Array, legal: Array) -> Array:
    return jax.nn.log_softmax(jnp.where(legal, logits, -1e4))


def _behaviour(policy: Array, legal: Array, explores: Array, share: float) -> Array:
    random = jnp.where(explores, share, _TREMBLE)[..., None]
    return (1 - random) * policy + random * legal / legal.sum(-1, keepdims=True)


@dataclass(frozen=True)
class MixedActor:
    """One player explores in each game, and only that player's policy learns from it. The others'
    random moves would change what a player should believe, and its own do not.
    """

    network: Network
    share: float

    def __call__(self, weights: Weights, key: Array, turn: Turn, phase: Phase) -> Move:
        position = turn.position
        logits, values = self.network(weights, position.observation)
        policy = jnp.exp(_log_policy(logits, position.legal))
        explores = position.mover == (turn.seed % values.shape[1]).astype(jnp.int32)
        odds = _behaviour(policy, position.legal, explores, self.share)
        return Move(jax.random.categorical(key, jnp.log(odds)), policy, values, explores)


class Critic(nn.Module):
    """Q [B, A, P] of each action for each player, from all players' views. Only training has it."""

    width: int
    blocks: int
    shape: tuple[int, int]

    @nn.compact
    def q(self, observation: Array, others: Array) -> Array:
        seen = jnp.concatenate([x.reshape(len(x), -1) for x in (observation, others)], 1)
        features = ResidualMlp(self.width, self.blocks)(seen)
        head = nn.DenseGeneral(self.shape, kernel_init=nn.initializers.zeros, name="q_head")
        return head(features)

    def __call__(self, unroll: Unroll) -> Array:
        observation, others, taken, wanted = (x[0] for x in unroll.extras["critic"])
        found = jnp.einsum("ba,bap->bp", taken, self.q(observation, others))
        return ((found - wanted) ** 2).mean()


def mirror_loss(unroll: Unroll) -> Array:
    """The squared error of the logits, up to a constant. It is linear in Q, so what the player
    cannot see averages out. A cross-entropy with a softmax of Q would not let it. Moves are
    weighed by how often they are tried, since the Q of a rare one is noisy.
    """
    odds = unroll.extras["odds"]
    error = jnp.where(unroll.targets.legal, unroll.policy_outputs - unroll.extras["logits"], 0)
    error -= (odds * error).sum(-1, keepdims=True)
    return unroll.mean((odds * error**2).sum(-1), unroll.extras["explores"])


@dataclass(frozen=True, eq=False, kw_only=True)
class EquilibriumLearner(Learner):
    """Its replay holds exactly one iteration."""

    pull: EquilibriumSettings
    critic: Critic = field(hash=False)
    iterations: int

    @property
    def terms(self) -> tuple[Loss, ...]:
        standard = losses.built_in_losses(self.settings, self.network, mirror_loss)
        return losses.with_own([*standard, Loss("critic", self.critic)], self.own_losses)

    @property
    def window(self) -> int:
        return 1

    def starting_from(self, weights: Weights) -> LearnerState:
        return super().starting_from(weights)._replace(target=weights.params)

    def exploring(self, state: LearnerState, progress: Any) -> Weights:
        return state.weights._replace(params=state.target)

    def empty_replay(self, envs: int, max_steps: int) -> Replay:
        return super().empty_replay(envs, max_steps)._replace(final_observations=None)

    def blank_batch(self, weights: Weights, key: Array, size: int) -> Batch:
        steps = jax.tree.map(lambda x: jnp.zeros((1, size, *x.shape), x.dtype), self.step)
        return self._batch(steps, steps.policy, steps.value, steps.value)

    def _batch(self, steps: Record, logits: Array, value: Array, q: Array) -> Batch:
        steps = steps._replace(observation=steps.observation.astype(float))
        known, taken = steps.explored | True, jax.nn.one_hot(steps.action, logits.shape[-1])
        none = (steps.action[:0], steps.reward[:0], known[:0])
        policy = jnp.exp(_log_policy(logits, steps.legal))
        targets = Targets(*none, value, known, policy, known, legal=steps.legal)
        critic = (steps.observation, steps.others, taken, q)
        extras = {"logits": logits, "explores": steps.explored, "critic": critic}
        extras["odds"] = _behaviour(steps.policy, steps.legal, known, self.pull.exploration)
        return Batch(steps.observation, jnp.zeros((0, known.shape[1], 0)), targets, extras=extras)

    def _returns(self, weights: Weights, steps: Record, odds: Array) -> tuple[Array, ...]:
        """By Retrace (Munos et al., 2016), in units of the rewards: V, Q of the move made, and the
        mover's Q of every move. `odds` [T, B] are those with which the moves were drawn.
        """
        own = {"params": weights.params[AUXILIARY]["critic"]}
        q = over_steps(
            lambda _, seen: self.critic.apply(own, *seen, method="q"),
            None,
            (steps.observation.astype(float), steps.others),
        )
        taken, unit = (
            jax.nn.one_hot(steps.action, q.shape[2]),
            self.network.support_of(weights).unit,
        )
        mean, chosen = (jnp.einsum("tba,tbap->tbp", x, q) for x in (steps.policy, taken))
        trace = self.targets.td_lambda * jnp.minimum(1, (taken * steps.policy).sum(-1) / odds)

        def earlier(later: Array, given: Any) -> tuple[Array, Any]:
            step, mean, chosen, trace = given
            later = jnp.where(step.truncated[:, None], step.next_value / unit, later)
            onward = self.gamma * step.discount[:, None]
            found = turns.backed_up(step.reward / unit, onward, turns.rotated(later, step.passes))
            value = mean + trace[:, None] * (found - chosen)
            return value, (value, found)

        # The last step only bootstraps the others.
        given = jax.tree.map(lambda x: x[:-1], (steps, mean, chosen, trace))
        values, found = lax.scan(earlier, mean[-1], given, reverse=True)[1]
        # The critic lags behind the policies, which would set them circling. Its error on the move
        # made corrects for that.
        surprise = (found - chosen[:-1])[..., 0] / odds[:-1]
        return values, found, q[:-1, ..., 0] + taken[:-1] * surprise[..., None]

    def targets_for(self, state: LearnerState, steps: Record, progress: Array) -> Batch:
        """[1, (T − 1) · B] From one iteration's steps."""
        s, live = self.pull, self.exploring(state, progress)
        odds = _behaviour(steps.policy, steps.legal, steps.explored, s.exploration)
        odds = jnp.take_along_axis(odds, steps.action[..., None], -1)[..., 0]
        values, found, q = self._returns(live, steps, odds)
        steps = jax.tree.map(lambda x: x[:-1], steps)
        now, slow = (
            _log_policy(over_steps(self.network, w, steps.observation)[0], steps.legal)
            for w in (live, state.weights)
        )
        entropy = s.entropy * (s.final_entropy / s.entropy) ** progress
        step = s.step * (s.final_step / s.step) ** progress
        q += jnp.where(steps.legal, nn.relu(_FLOOR - now), 0)
        logits = (now + step * (q + s.magnet * slow)) / (1 + step * (entropy + s.magnet))
        unit = self.network.support_of(live).unit
        parts = (steps, logits, values * unit, found)
        return self._batch(*jax.tree.map(lambda x: lax.collapse(x, 0, 2)[None], parts))

    def learn(
        self, state: LearnerState, replay: Replay, usable: Array, key: Array, clock: Array
    ) -> tuple[LearnerState, Metrics, None]:
        (rate, progress), updates = clock, self.settings.updates
        whole, size = self.targets_for(state, replay.steps, progress), self.settings.batch_size
        order = jax.random.permutation(self.devices.own_key(key), whole.observation.shape[1])

        def step(live: LearnerState, rows: Array) -> tuple[LearnerState, Metrics]:
            live, (metrics, _) = self.update(live, jax.tree.map(lambda x: x[:, rows], whole), rate)
            return live, metrics

        live = LearnerState(self.exploring(state, progress), state.optimizer)
        rows = jnp.resize(order, (updates, size // self.devices.count))
        live, metrics = lax.scan(step, live, rows)
        share = min(1, 1 / (self.pull.average * self.iterations))
        average = optax.incremental_update(live.weights.params, state.weights.params, share)
        moved = LearnerState(
            state.weights._replace(params=average), live.optimizer, live.weights.params
        )
        return moved, jax.tree.map(jnp.mean, metrics), None
